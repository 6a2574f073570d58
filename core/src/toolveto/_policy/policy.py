"""A whole policy, and the ways to load and save one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from toolveto._policy.checking import Fault, PolicyError
from toolveto._policy.model import Content, Edit
from toolveto._policy.sources import Document, Reader
from toolveto._policy.stack import PolicyFile, Stack
from toolveto._policy.watching import Watch

_BLOCKS = ("rules", "exceptions", "floor", "tests")


@attrs.frozen(eq=False, kw_only=True)
class Policy(Content):
    """Rules that have passed every check. Loading one opens no store or log."""

    bases: tuple[Policy, ...] = attrs.field(default=(), repr=False)
    edit: Edit[Policy] | None = attrs.field(default=None, repr=False)

    @staticmethod
    def from_file(
        path: str | os.PathLike[str],
        *,
        trusted: bool = True,
        environ: Mapping[str, str] = os.environ,
        read: Reader | None = None,
        baseline: Reader | None = None,
        protect: Iterable[Path] = (),
    ) -> Policy:
        """Load a TOML or JSON file, or a pack such as `toolveto:coding-agent`.

        Raises PolicyError with every fault. An untrusted policy can only tighten. `environ`
        is where `{ env = "NAME" }` looks, and `protect` adds to `policy_files()`.

        `read` gives the text of each file but a pack's. With `baseline`, the texts that it gives
        are the policy, and those from `read` are an untrusted edit, which can only tighten it.
        """
        file = PolicyFile(path, trusted=trusted, read=read, baseline=baseline)
        return Policy.from_files([file], environ=environ, protect=protect)

    @staticmethod
    def from_files(
        files: Iterable[str | os.PathLike[str] | PolicyFile],
        *,
        environ: Mapping[str, str] = os.environ,
        protect: Iterable[Path] = (),
        watch: Watch | None = None,
    ) -> Policy:
        """Load files as layers, each of which can only tighten those before it.

        `watch` notes what is read, so that it can tell when the policy has changed.
        """
        layers = [each if isinstance(each, PolicyFile) else PolicyFile(each) for each in files]
        return Stack(Policy(), environ, protect, watch or Watch(waits=False)).load_files(layers)

    @staticmethod
    def check_file(
        path: str | os.PathLike[str], *, read: Reader | None = None
    ) -> tuple[str | None, set[str]]:
        """Check a policy that will run elsewhere, where other variables are set.

        Returns its `name`, if it has one, and the variables that are not set here, whose
        settings could not be checked. Raises PolicyError for any other fault.
        """
        unset: set[str] = set()
        stack = Stack(Policy(), os.environ, (), Watch(waits=False), unset)
        policy = stack.load_files([PolicyFile(path, read=read)])
        return (None if policy.name == policy.source else policy.name), unset

    @staticmethod
    def from_dict(
        data: Mapping[str, Any],
        *,
        folder: str | os.PathLike[str] = ".",
        name: str = "<dict>",
        trusted: bool = True,
        watch: Watch | None = None,
    ) -> Policy:
        """Load a policy's data. Relative paths in it start at `folder`; faults cite `name`."""
        stack = Stack(Policy(), os.environ, (), watch or Watch(waits=False))
        return stack.load_data(Document(data, name, Path(folder).absolute()), trusted)

    def to_toml(self) -> str:
        """This file's own content as TOML. Includes stay includes. Raises PolicyError."""
        try:
            return _to_toml(self.document)
        except ValueError as error:
            raise PolicyError([Fault(self.source, "", str(error))]) from None


def _to_toml(document: Mapping[str, Any]) -> str:
    """The document as a person would write it: a block for each rule, and a line for each test."""
    head = {key: value for key, value in document.items() if key not in _BLOCKS}
    if not any(document.get(key) for key in ("rules", "floor", "default", "include", "extends")):
        head["rules"] = []  # A file that says nothing would be refused.
    parts = [tomli_w.dumps(_without_nulls({"version": 1, **head}))]
    for block in _BLOCKS:
        for table in _without_nulls(document.get(block, [])):
            parts.append("\n".join([f"[[{block}]]", *map(_pair, table.items()), ""]))
    return "\n".join(parts)


# tomli-w spells keys and values. Left to itself, it would give each matcher a section.
def _pair(item: tuple[str, Any]) -> str:
    key = tomli_w.dumps({item[0]: 0}).removesuffix(" = 0\n")
    return f"{key} = {_inline(item[1])}"


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(map(_pair, value.items()))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if value is None:
        raise ValueError("has null in a list, which TOML cannot hold. Remove it.")
    return list(map(_without_nulls, value)) if isinstance(value, (list, tuple)) else value
