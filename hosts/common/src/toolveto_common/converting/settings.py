"""The values in an agent's settings files, each of which knows where it was written."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import attrs

from toolveto_common.errors import InputError
from toolveto_common.files import read_text

_T = TypeVar("_T")
_NOUNS = {dict: "a table of keys", list: "a list", str: "text in quotes", bool: "true or false"}


def short_name(file: Path) -> str:
    """A file's path from the current folder or from `~`, so that it gives away no login name."""
    file = file.absolute()
    for folder, start in ((Path.cwd(), ""), (Path.home(), "~")):
        if file.is_relative_to(folder):
            return Path(start, file.relative_to(folder)).as_posix()
    return file.as_posix()


@attrs.frozen
class Setting:
    """A value in a file. One of the wrong type raises InputError, since it may be a lost rule."""

    file: Path
    #: None if it is not set.
    value: Any = attrs.field(repr=False)
    key: str = ""

    @staticmethod
    def from_toml(file: Path) -> Setting:
        try:
            return Setting(file, tomllib.loads(read_text(file)))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{file}: is not valid TOML ({error}). Correct the syntax there."
            ) from None

    @property
    def place(self) -> str:
        return f"{short_name(self.file)}: {self.key}"

    @property
    def is_set(self) -> bool:
        return self.value is not None

    def at(self, *keys: str) -> Setting:
        found = self
        for key in keys:
            value = found._as(dict, {}).get(key)
            found = Setting(self.file, value, f"{found.key}.{key}".removeprefix("."))
        return found

    def members(self) -> dict[str, Setting]:
        return {key: self.at(key) for key in self._as(dict, {})}

    def items(self) -> list[Setting]:
        """A list's items, counted from 1 as a person would count them."""
        values = enumerate(self._as(list, []), 1)
        return [Setting(self.file, value, f"{self.key} #{number}") for number, value in values]

    def text(self) -> str:
        return self._as(str, "")

    def texts(self) -> list[str]:
        """One text, or a list of them."""
        return [self.value] if isinstance(self.value, str) else [i.text() for i in self.items()]

    def flag(self) -> bool | None:
        return self._as(bool, False) if self.is_set else None

    def choice(self, *choices: str) -> str:
        """One of these words, or "" if it is not set."""
        if self.is_set and self.value not in choices:
            self.refuse(f"must be one of: {', '.join(choices)}. Correct it.")
        return self.text()

    def refuse(self, message: str) -> NoReturn:
        raise InputError(f"{self.place}: {message}")

    def _as(self, kind: type[_T], unset: _T) -> _T:
        if self.value is None:
            return unset
        if not isinstance(self.value, kind):
            self.refuse(f"must be {_NOUNS[kind]}. Correct it.")
        return self.value


def each_set(files: Iterable[Setting], *keys: str) -> list[Setting]:
    """A setting in every file that has it. A restriction counts wherever it is written."""
    return [found for file in files if (found := file.at(*keys)).is_set]


def last_set(files: Iterable[Setting], *keys: str) -> Setting:
    """A setting in the last file that has it. A permission counts only if nothing replaces it."""
    return [Setting(Path(), None), *each_set(files, *keys)][-1]
