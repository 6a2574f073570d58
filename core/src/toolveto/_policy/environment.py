"""Settings that a policy reads from the environment, as `{ env = "NAME" }`."""

from __future__ import annotations

import contextlib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Set
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import attrs

from toolveto._policy.checking import Fault, fold
from toolveto._policy.sources import TRUST_HINT

_NOT_SET = "the environment variable {} is not set. Set it."
# A comma between braces belongs to a glob, as in `*.{pem,key}`.
_SEPARATOR = re.compile(r"[\r\n]|,(?![^{]*\})")
# A list that has lost a bracket, or has kept the quotes around its items.
_BROKEN_LIST = re.compile(r"""\s*\[\s*["']|\s*\[.*,.*\]\s*$|\s*["'].*,.*["']\]?\s*$""", re.DOTALL)


class EnvText(str):
    """Text from the environment, which the setting's type has yet to parse."""

    variable: str

    @staticmethod
    def of(text: str, variable: str) -> EnvText:
        found = EnvText(text)
        found.variable = variable
        return found

    def must_hold(self, wanted: str) -> ValueError:
        """The error for a variable of the wrong type. It does not quote the text."""
        return ValueError(f"its environment variable {self.variable} must hold {wanted}.")


@attrs.define
class Environment:
    """What `{ env = "NAME" }` may read while one layer loads, and what the layer has used."""

    trusted: bool
    variables: Mapping[str, str]
    files: set[Path]
    used: dict[str, str] = attrs.Factory(dict)
    #: Which of the time and the prompt its tests read.
    surroundings: set[str] = attrs.Factory(set)
    secrets: set[str] = attrs.Factory(set)
    secret_texts: set[str] = attrs.Factory(set)
    #: When a policy is only checked, for use elsewhere: the variables that it lacks here.
    unset: set[str] | None = None

    def read(self, table: Mapping[str, Any]) -> Any:
        """The variable that a table names, or else the table's default."""
        if not self.trusted:
            raise ValueError(f"an untrusted policy cannot read the environment. {TRUST_HINT}")
        keys = _folded(table)
        name = str(keys["env"])
        if text := self.variables.get(name):
            self.used[name] = text
            self.secrets.add(text)
            return EnvText.of(text, name)
        if "default" not in keys:
            if self.unset is not None:
                self.unset.add(name)
            raise ValueError(_NOT_SET.format(name))
        return from_env(keys["default"])

    def unexcused(self, faults: list[Fault]) -> list[Fault]:
        """The faults that count. In a check for use elsewhere, a variable may be unset."""
        excused = [_NOT_SET.format(name) for name in self.unset or ()]
        return [each for each in faults if not any(text in each.message for text in excused)]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _environment.set(self)
        try:
            yield
        finally:
            _environment.reset(token)


# Unset outside a load, so a value that comes from a call can never name a variable.
_environment: ContextVar[Environment | None] = ContextVar("environment", default=None)


def policy_files() -> Set[Path]:
    """The files that make up the policy being loaded, and those that its plugins write.

    For a plugin to call while it is being built. The set is complete when the load is.
    """
    environment = _environment.get()
    return environment.files if environment else frozenset()


def policy_environ() -> Mapping[str, str]:
    """The variables of the policy being loaded, which a resident host takes from its client."""
    environment = _environment.get()
    return environment.variables if environment else os.environ


def policy_is_trusted() -> bool:
    """Whether the policy being loaded is trusted. For a plugin to call while it is being built."""
    environment = _environment.get()
    return environment.trusted if environment else True


def note_surrounding(name: str) -> None:
    """Note that the layer being loaded reads the time or the prompt."""
    if environment := _environment.get():
        environment.surroundings.add(name)


def names_a_variable(value: Any) -> bool:
    """Whether a value is `{ env = "NAME" }`, with or without a default."""
    is_small_table = type(value) is not str and isinstance(value, Mapping) and len(value) <= 2
    return is_small_table and sorted(map(fold, value)) in (["env"], ["default", "env"])


def variables_in(value: Any) -> Iterator[str]:
    """The name of each variable that is read anywhere in a value."""
    if names_a_variable(value):
        yield str(_folded(value)["env"])
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from variables_in(item)


def reads_environment(value: Any) -> bool:
    """Whether `{ env = "NAME" }` is anywhere in a value."""
    return next(variables_in(value), None) is not None


def from_env(value: Any) -> Any:
    """A variable's EnvText or its default, if the value names one. Otherwise the value."""
    if isinstance(value, str) or not (environment := _environment.get()):
        return value
    return environment.read(value) if names_a_variable(value) else value


def as_secret_text(text: EnvText) -> str:
    """The text for a setting that takes any. It may be a credential, so calls are masked of it."""
    if environment := _environment.get():
        environment.secret_texts.add(str(text))
    return str(text)


def default_of(table: Mapping[str, Any]) -> Any:
    """The default in a table that names a variable, or None."""
    return _folded(table).get("default")


def items_from_env(value: Any, *, at_commas: bool = True, keep_whole: bool = False) -> list[Any]:
    """The items that a value stands for in a list. Only a variable can stand for several.

    It may hold a list as TOML or JSON writes one, or items between commas. Text with a comma may
    also be one item, so `keep_whole` adds that, unless a default shows which is meant.
    """
    found = from_env(value)
    if found is value or not isinstance(found, EnvText):
        return [*found] if found is not value and isinstance(found, (list, tuple)) else [found]
    default = default_of(value)
    if default is not None and not isinstance(default, (list, tuple)):
        return [found]
    items = _parse_list(found.strip())
    if items is None and at_commas and (default is not None or _SEPARATOR.search(found)):
        items = [item for each in _SEPARATOR.split(found) if (item := each.strip())]
        if _BROKEN_LIST.match(found) or (default is not None and found[0] in "\"'"):
            raise found.must_hold('a list as a, b or as ["a", "b"], but holds a broken one')
        items += [found] * (keep_whole and default is None)
    if items is None:
        return [found]
    if environment := _environment.get():
        environment.secrets.update(items)
    return [EnvText.of(item, found.variable) for item in items]


def _parse_list(text: str) -> list[str] | None:
    # With neither quotes nor a comma, `[123]` is a regex or a glob.
    if not text.startswith("[") or (text != "[]" and not {*text} & {*"\"',"}):
        return None
    try:
        items = tomllib.loads(f"items = {text}", parse_float=str)["items"]
    except (ValueError, RecursionError):
        return None
    if any(item == "" or isinstance(item, (list, dict)) for item in items):
        raise ValueError("its environment variable holds an empty or nested item. Remove that.")
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in items]


def _folded(table: Mapping[str, Any]) -> dict[str, Any]:
    return {fold(key): value for key, value in table.items()}
