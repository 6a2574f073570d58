"""A whole policy, and the ways to load and save one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from toolveto._policy.edits import load_edited
from toolveto._policy.files import PolicyText, Reader
from toolveto._policy.loader import Loader
from toolveto._policy.model import Content, Edit
from toolveto._policy.problems import Fault, PolicyError
from toolveto._policy.writer import to_toml


@attrs.frozen(eq=False, kw_only=True)
class Policy(Content):
    """Rules that have passed every check. Loading one opens no store, log or connection."""

    edit: Edit[Policy] | None = attrs.field(default=None, repr=False)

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
        loader = Loader(Policy(), trusted, environ, baseline or read, set(protect))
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
        return Loader(Policy(), trusted, os.environ, PolicyText.read, set()).load_data(
            data, name, Path(folder).absolute()
        )

    def to_toml(self) -> str:
        """This file's own content as TOML. Includes stay includes. Raises PolicyError."""
        try:
            return to_toml(self.document)
        except ValueError as error:
            raise PolicyError([Fault(self.name, "", str(error))]) from None
