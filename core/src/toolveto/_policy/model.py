"""What a policy holds, once it is checked and its includes are merged."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import attrs

from toolveto._kernel.verdicts import Verdict
from toolveto._matching.selector import Selector
from toolveto._policy.rules import Declarations, Rule

PolicyT = TypeVar("PolicyT", bound="Content")

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@attrs.frozen(eq=False)
class Floor:
    """One file's `[[floor]]` entries. Together they must cover a call."""

    source: str
    selectors: tuple[Selector, ...] = attrs.field(repr=False)
    #: The entries as written.
    tables: tuple[Mapping[str, Any], ...]


@attrs.frozen(eq=False)
class Part:
    """The store or approver that a policy picks."""

    name: str
    plugin: Any = attrs.field(repr=False)
    #: The folder of the file that picked it.
    folder: Path

    @property
    def declared(self) -> Declarations:
        return Declarations.of(self.plugin)


@attrs.frozen(eq=False)
class Edit(Generic[PolicyT]):
    """The two texts of a policy that has been edited since it was trusted. A call must pass both.

    A rule that the edit left alone is the same object in each.
    """

    baseline: PolicyT
    #: The files as they are now, without what needs trust.
    written: PolicyT
    #: A phrase for each part of the edit that is not in force.
    waiting: tuple[str, ...]


@attrs.frozen(eq=False, kw_only=True)
class Content:
    """The fields of a Policy. The loader fills them in, and `Policy` adds the ways to load one."""

    name: str = "<empty>"
    rules: tuple[Rule, ...] = attrs.field(default=(), repr=False)
    floors: tuple[Floor, ...] = ()
    default: Verdict = "allow"
    #: Every file and pack that was read, this one first.
    files: tuple[str, ...] = ()
    trusted: bool = True
    #: What only a root guard can set, by key: `state`, `approver`, `timeout_seconds` and so on.
    root_settings: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: This file's own content, with its keys respelt. Environment variables are still names.
    document: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: The values read from the environment, which are never shown.
    secrets: frozenset[str] = attrs.field(default=frozenset(), repr=False)
    #: Those of them that were read as text. They may be credentials, so calls are masked of them.
    secret_texts: frozenset[str] = attrs.field(default=frozenset(), repr=False)
    #: The store that a rule needs, for a root guard that is given no other.
    default_store: Part | None = attrs.field(default=None, repr=False)
    #: Set if it was loaded with a `baseline`. `rules` and `floors` then hold those of both texts.
    edit: Edit[Any] | None = attrs.field(default=None, repr=False)

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 of what is in force, includes and all. Tests and layout do not count."""
        rules = [(rule.table, rule.on_opaque) for rule in self.rules]
        floors = [floor.tables for floor in self.floors]
        header = {k: v for k, v in self.document.items() if k not in ("rules", "tests")}
        baseline = [self.edit.baseline.digest] if self.edit else []
        parts = [self.default, header, rules, floors, *baseline]
        content = json.dumps(parts, sort_keys=True, default=str)
        return hashlib.sha256(content.encode()).hexdigest()

    def hide(self, text: str) -> str:
        """Text without the values that this policy read from the environment."""
        return "[env]" if text in self.secrets else hide(text, self.secrets)


def hide(text: str, secrets: Iterable[str]) -> str:
    """Text without the values that came from the environment."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(repr(secret), "[env]")
        if len(secret) <= 3 or secret not in text:
            continue
        if _NUMBER.fullmatch(secret):  # Part of a longer number is another number.
            text = re.sub(rf"(?<!\d)(?<!\d\.){re.escape(secret)}(?!\.?\d)", "[env]", text)
        else:
            text = text.replace(secret, "[env]")
    return text
