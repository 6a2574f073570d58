"""What a policy holds, once it is checked and its includes are merged."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import attrs

from toolveto._kernel.verdicts import Revision, Verdict
from toolveto._matching.selector import Selector
from toolveto._policy.rules import Declarations, Rule
from toolveto._policy.values import Value

PolicyT = TypeVar("PolicyT", bound="Content")

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# A digest is public, so trying guesses at a variable against it is made slow.
_STRETCHING_ROUNDS = 20_000

#: The source of a policy that nobody wrote, such as that of a fork which only adds handlers.
NO_SOURCE = "<empty>"


@attrs.frozen(eq=False)
class Floor:
    """One file's `[[floor]]` entries. Together they must cover a call."""

    source: str
    selectors: tuple[Selector, ...] = attrs.field(repr=False)
    #: The entries, with their refs filled in.
    tables: tuple[Mapping[str, Any], ...]


@attrs.frozen(eq=False)
class Part:
    """The store, approver or source that a policy picks."""

    name: str
    plugin: Any = attrs.field(repr=False)
    #: The folder of the file that picked it.
    folder: Path
    settings: str = attrs.field(default="", repr=False)
    #: No file names this store, but a rule or an approver needs it.
    is_implied: bool = False

    @property
    def declared(self) -> Declarations:
        return Declarations.of(self.plugin)

    @property
    def identity(self) -> tuple[object, ...]:
        """What is equal for two parts that would open the same thing."""
        files = (self.folder / Path(path).expanduser() for path in self.declared.files)
        return self.name, self.settings, frozenset(path.resolve() for path in files)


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

    #: Its `name`, or else its source.
    name: str = NO_SOURCE
    revision: str | None = None
    #: The file, pack or URL that it came from.
    source: str = NO_SOURCE
    #: Every layer under this one, the lowest first. The other fields are this layer's own.
    bases: tuple[Any, ...] = attrs.field(default=(), repr=False)
    rules: tuple[Rule, ...] = attrs.field(default=(), repr=False)
    floors: tuple[Floor, ...] = ()
    default: Verdict = "allow"
    #: Every file and pack that was read, this one first.
    files: tuple[str, ...] = ()
    #: Its `[values]`, and those of what it includes, by name.
    values: Mapping[str, Value] = attrs.field(factory=dict, repr=False)
    #: The id of each included rule that was left out, and the file that disabled it.
    disabled: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    trusted: bool = True
    #: What holds for all the layers so far: `state`, `approver`, `timeout_seconds` and so on.
    root_settings: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: This file's own content, with its keys respelt. Environment variables are still names.
    document: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    #: The root settings of the files that it includes, as written.
    included_settings: tuple[Mapping[str, Any], ...] = attrs.field(default=(), repr=False)
    #: Which of `time` and `prompt` its tests read.
    surroundings: frozenset[str] = attrs.field(default=frozenset(), repr=False)
    #: The environment variables that it read.
    variables: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    #: The values that it and its bases read from the environment, which are never shown.
    secrets: frozenset[str] = attrs.field(default=frozenset(), repr=False)
    #: Those of them that were read as text. They may be credentials, so calls are masked of them.
    secret_texts: frozenset[str] = attrs.field(default=frozenset(), repr=False)
    #: The store that a rule needs, for a root guard that is given no other.
    default_store: Part | None = attrs.field(default=None, repr=False)
    #: Set if it was loaded with a `baseline`. `rules` and `floors` then hold those of both texts.
    edit: Edit[Any] | None = attrs.field(default=None, repr=False)

    @property
    def layers(self) -> tuple[Self, ...]:
        """Its bases, and then itself."""
        return (*self.bases, self)

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 of what is in force, bases and variables too. Tests and layout do not count."""
        rules = [
            (rule.table, rule.on_opaque, *(each.table for each in rule.selector.exceptions))
            for rule in self.rules
        ]
        floors = [floor.tables for floor in self.floors]
        header = {k: v for k, v in self.document.items() if k not in ("rules", "tests")}
        others = [*self.bases, *([self.edit.baseline] if self.edit else [])]
        parts = [self.default, header, rules, floors, *(each.digest for each in others)]
        parts += self.included_settings
        digest = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).digest()
        if self.variables:
            variables = json.dumps(self.variables, sort_keys=True).encode()
            digest = hashlib.pbkdf2_hmac("sha256", variables, digest, _STRETCHING_ROUNDS)
        return digest.hex()

    @property
    def label(self) -> Revision:
        """Its name, revision and digest."""
        return Revision(self.hide(self.name), self.revision, self.digest)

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
