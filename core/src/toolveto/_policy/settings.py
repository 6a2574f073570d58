"""Turning a policy's tables into attrs classes, strictly, with cattrs."""

from __future__ import annotations

import collections.abc
import contextlib
import functools
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextvars import ContextVar
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn

from toolveto._errors import did_you_mean
from toolveto._matching.paths import ValuePath
from toolveto._matching.pieces import as_number
from toolveto._matching.regex import Regex
from toolveto._matching.scope import Scope
from toolveto._policy.problems import Problems

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

TRUST_HINT = "If you have read the project's policy and trust it, run `toolveto trust` there."

converter = cattrs.Converter()


@attrs.define
class Environment:
    """What `{ env = "NAME" }` may read during one load, and what the load has used."""

    trusted: bool
    variables: Mapping[str, str]
    secrets: set[str] = attrs.Factory(set)
    files: set[Path] = attrs.Factory(set)

    def read(self, name: object) -> str:
        if not self.trusted:
            raise ValueError(f"an untrusted policy cannot read the environment. {TRUST_HINT}")
        value = self.variables.get(str(name))
        if not value:
            raise ValueError(f"the environment variable {name} is not set. Set it.")
        self.secrets.add(value)
        return value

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


def structure(value: Any, cls: type[T] | Any) -> T:
    """Check a value against a type and build it."""
    built: T = converter.structure(value, cls)
    return built


def fold(key: object) -> str:
    """A key without the differences that do not matter: letter case, `_` and `-`."""
    return str(key).lower().replace("_", "").replace("-", "")


def setting_names(cls: type) -> list[str]:
    """The keys that an attrs class takes."""
    return [field.alias for field in attrs.fields(cls) if field.init]


def respell(table: object, names: Iterable[str], problems: Problems) -> dict[str, Any]:
    """A table with each key that stands for one of `names` spelt that way."""
    if not isinstance(table, Mapping):
        raise TypeError(_wrong("a table", table))
    spelling = {fold(name): name for name in names}
    respelt: dict[str, Any] = {}
    written: dict[str, object] = {}
    for key, value in table.items():
        name = spelling.get(fold(key), str(key))
        if name in written:
            problems.add(f"{written[name]!r} and {key!r} are the same key. Keep one.")
        written[name] = key
        respelt[name] = value
    return respelt


def refuse_unknown(
    table: Mapping[str, Any], names: Iterable[str], problems: Problems, cls: type | None = None
) -> None:
    """Note each key that is not one of `names`, with the class's `key_hints` entry if any."""
    hints = {fold(key): hint for key, hint in getattr(cls, "key_hints", {}).items()}
    known = dict.fromkeys(names)
    for key in table:
        if key not in known:
            fix = hints.get(fold(key)) or f"{did_you_mean(key, known)}Known: {', '.join(known)}."
            problems.add(f"unknown key {key!r}. {fix}")


def _wrong(wanted: str, value: object) -> str:
    shown = "a table" if isinstance(value, Mapping) else repr(value)[:80]
    return f"must be {wanted}, not {shown}."


def _from_env(value: Any) -> str | None:
    environment = _environment.get()
    if environment and isinstance(value, Mapping) and [fold(key) for key in value] == ["env"]:
        return environment.read(*value.values())
    return None


def _scalar(wanted: str, accepts: tuple[type, ...], parse: Callable[[str], Any]) -> Hook:
    def hook(value: Any, _cls: Any) -> Any:
        if type(value) in accepts:
            return value
        if (text := _from_env(value)) is not None:
            with contextlib.suppress(ValueError, KeyError):
                return parse(text)
            raise ValueError(f"its environment variable must hold {wanted}.")
        raise TypeError(_wrong(wanted, value))

    return hook


_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_text = _scalar("text in quotes", (str,), str)


def _number(value: Any, _cls: Any) -> Decimal:
    number = as_number(_from_env(value) or value)
    if number is None:
        raise TypeError(_wrong("a number", value))
    return number


def _float(value: Any, cls: Any) -> float:
    if isinstance(value, str):
        raise TypeError(_wrong("a number without quotes", value))
    return float(_number(value, cls))


def _choice(value: Any, cls: Any) -> Any:
    choices = typing.get_args(cls)
    chosen = _from_env(value) or value
    if not any(type(chosen) is type(choice) and chosen == choice for choice in choices):
        names = [str(choice) for choice in choices]
        raise ValueError(f"{_wrong(' | '.join(names), value)} {did_you_mean(value, names)}".strip())
    return chosen


def _scope(value: Any, _cls: Any) -> Scope:
    return Scope(structure(value, tuple[str, ...]))


def _first_that_fits(value: Any, cls: Any) -> Any:
    options = [option for option in typing.get_args(cls) if option is not type(None)]
    if value is None and len(options) < len(typing.get_args(cls)):
        return None
    for option in options[:-1]:
        with contextlib.suppress(Exception):
            return structure(value, option)
    return structure(value, options[-1])


_COLLECTIONS: dict[Any, type] = {
    list: list,
    set: set,
    frozenset: frozenset,
    tuple: tuple,
    collections.abc.Sequence: tuple,
}


def _is_a(*origins: object) -> Callable[[Any], bool]:
    return lambda cls: typing.get_origin(cls) in origins


def _is_collection(cls: Any) -> bool:
    origin = typing.get_origin(cls) or cls
    is_fixed_tuple = origin is tuple and typing.get_args(cls)[1:] not in ((), (...,))
    return isinstance(origin, type) and origin in _COLLECTIONS and not is_fixed_tuple


def _one_or_many(value: Any, cls: Any) -> Any:
    item_type = (typing.get_args(cls) or (Any,))[0]
    build = _COLLECTIONS[typing.get_origin(cls) or cls]
    if not isinstance(value, (list, tuple)):
        return build([structure(value, item_type)])
    problems = Problems()
    built = []
    for position, item in enumerate(value):
        with problems.at(position):
            built.append(structure(item, item_type))
    problems.raise_if_any()
    return build(built)


def _class_hook(cls: type) -> Hook:
    names = setting_names(cls)

    @functools.cache
    def build() -> Hook:
        return make_dict_structure_fn(cls, converter, _cattrs_use_alias=True)

    def hook(value: Any, _cls: Any) -> Any:
        if isinstance(value, cls):
            return value
        problems = Problems()
        table = respell(value, names, problems)
        refuse_unknown(table, names, problems, cls)
        with problems.at():
            built = build()(table, cls)
        problems.raise_if_any()
        return built

    return hook


converter.register_structure_hook_factory(attrs.has, _class_hook)
converter.register_structure_hook_func(_is_collection, _one_or_many)
converter.register_structure_hook_func(_is_a(Literal), _choice)
converter.register_structure_hook_func(_is_a(typing.Union, types.UnionType), _first_that_fits)
converter.register_structure_hook_func(
    lambda cls: cls is Any, lambda value, _cls: _from_env(value) or value
)
converter.register_structure_hook(str, _text)
converter.register_structure_hook(int, _scalar("a whole number", (int,), int))
converter.register_structure_hook(
    bool, _scalar("true or false", (bool,), lambda text: _FLAGS[text.lower()])
)
converter.register_structure_hook(float, _float)
converter.register_structure_hook(Decimal, _number)
converter.register_structure_hook(Scope, _scope)
for _made_from_text in (Path, Regex, ValuePath):
    converter.register_structure_hook(_made_from_text, lambda value, cls: cls(_text(value, str)))
