"""A whole policy, checked and with its includes merged."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from toolveto._errors import Fault, PolicyError
from toolveto._matching.selector import Selector
from toolveto._policy.files import PolicyText, Reader
from toolveto._policy.rules import Rule
from toolveto._verdicts import Verdict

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


@attrs.frozen(eq=False)
class Edit:
    """The two texts of a policy that has been edited since it was trusted. A call must pass both.

    A rule that the edit left alone is the same object in each.
    """

    baseline: Policy
    #: The files as they are now, without what needs trust.
    written: Policy
    #: A phrase for each part of the edit that is not in force.
    waiting: tuple[str, ...]


@attrs.frozen(eq=False, kw_only=True)
class Policy:
    """Rules that have passed every check. Loading one opens no store, log or connection."""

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
    edit: Edit | None = attrs.field(default=None, repr=False)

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

    @staticmethod
    def from_file(
        path: str | os.PathLike[str],
        *,
        trusted: bool = True,
        environ: Mapping[str, str] = os.environ,
        read: Reader = PolicyText.read,
        baseline: Reader | None = None,
        protect: Iterable[Path] = (),
    ) -> Policy:
        """Load a TOML or JSON file, or a pack such as `toolveto:coding-agent`.

        Raises PolicyError with every fault. An untrusted policy can only tighten. `environ`
        is where `{ env = "NAME" }` looks, and `protect` adds to `policy_files()`.

        `read` gives the text of each file but a pack's. With `baseline`, the texts that it gives
        are the policy, and those from `read` are an untrusted edit, which can only tighten it.
        """
        from toolveto._policy.edits import load_edited
        from toolveto._policy.loader import Loader

        loader = Loader(trusted, environ, baseline or read, set(protect))
        if baseline:
            return load_edited(os.fspath(path), loader, read)
        return loader.load_file(os.fspath(path))

    @staticmethod
    def from_dict(
        data: Mapping[str, Any],
        *,
        folder: str | os.PathLike[str] = ".",
        name: str = "<dict>",
        trusted: bool = True,
    ) -> Policy:
        """Load a policy's data. Relative paths in it start at `folder`; faults cite `name`."""
        from toolveto._policy.loader import Loader

        return Loader(trusted, os.environ, PolicyText.read, set()).load_data(
            data, name, Path(folder).absolute()
        )

    def hide(self, text: str) -> str:
        """Text without the values that this policy read from the environment."""
        return "[env]" if text in self.secrets else hide(text, self.secrets)

    def to_toml(self) -> str:
        """This file's own content as TOML. Includes stay includes. Raises PolicyError."""
        from toolveto._policy.writer import to_toml

        try:
            return to_toml(self.document)
        except ValueError as error:
            raise PolicyError([Fault(self.name, "", str(error))]) from None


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
