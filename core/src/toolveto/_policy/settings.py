"""Turning a policy's tables into attrs classes, strictly, with cattrs."""

import collections.abc
import contextlib
import functools
import math
import types
import typing
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn

from toolveto._kernel.errors import did_you_mean
from toolveto._matching.paths import ValuePath, as_number
from toolveto._matching.regex import Regex
from toolveto._matching.subject import Scope
from toolveto._policy.checking import Problems, must_be, refuse_unknown, respell, setting_names
from toolveto._policy.environment import (
    EnvText,
    as_secret_text,
    default_of,
    from_env,
    items_from_env,
    names_a_variable,
)
from toolveto._policy.values import Variable

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

converter = cattrs.Converter()


def structure(value: Any, cls: type[T] | Any) -> T:
    """Check a value against a type and build it."""
    built: T = converter.structure(value, cls)
    return built


def _scalar(wanted: str, accepts: tuple[type, ...], parse: Callable[[EnvText], Any]) -> Hook:
    def hook(value: Any, _cls: Any) -> Any:
        if type(value) in accepts or type(value := from_env(value)) in accepts:
            return value
        if isinstance(value, EnvText):
            with contextlib.suppress(ValueError, KeyError):
                return parse(value)
            raise value.must_hold(wanted)
        raise TypeError(must_be(wanted, value))

    return hook


_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_TEXTS = tuple[str, ...]
_TYPES_OF_DEFAULTS: dict[type, Any] = {bool: bool, int: int, float: float, list: list[Any]}
# In an item of any other type, a comma may be part of it, as in `a{1,3}` and `1,000`.
_SPLIT_AT_COMMAS = (str, Any, Path, ValuePath, Literal)
_text = _scalar("text in quotes", (str,), as_secret_text)


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, EnvText) else value


def _anything(value: Any, _cls: Any) -> Any:
    """A setting of no set type. A variable's text takes the type of its default, if it has one."""
    if names_a_variable(value) and type(default := default_of(value)) in _TYPES_OF_DEFAULTS:
        return structure(value, _TYPES_OF_DEFAULTS[type(default)])
    found = from_env(value)
    return as_secret_text(found) if isinstance(found, EnvText) else _with_variables(found)


def _with_variables(value: Any) -> Any:
    """A free table or list, with the variables that refs have put into it read."""
    if isinstance(value, Variable):
        return _anything(value, Any)
    if type(value) is dict:
        return {key: _with_variables(item) for key, item in value.items()}
    return list(map(_with_variables, value)) if type(value) is list else value


def _number(value: Any, _cls: Any) -> Decimal:
    number = as_number(_plain(value := from_env(value)))
    if isinstance(value, EnvText) and (number is None or not math.isfinite(number)):
        raise value.must_hold("a number")
    if number is None:
        raise TypeError(must_be("a number", value))
    return number


def _float(value: Any, cls: Any) -> float:
    if type(value) is str:
        raise TypeError(must_be("a number without quotes", value))
    return float(_number(value, cls))


def _choice(value: Any, cls: Any) -> Any:
    choices = typing.get_args(cls)
    chosen = _plain(value := from_env(value))
    if not any(type(chosen) is type(choice) and chosen == choice for choice in choices):
        names = [str(choice) for choice in choices]
        if isinstance(value, EnvText):
            raise value.must_hold(" | ".join(names))
        raise ValueError(
            f"{must_be(' | '.join(names), value)} {did_you_mean(value, names)}".strip()
        )
    return chosen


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


def _item_type(cls: Any) -> Any:
    return (typing.get_args(cls) or (Any,))[0]


def items_of(value: Any, cls: Any, *, keep_whole: bool = False) -> list[Any]:
    """The items that one entry stands for, in a setting of type `cls`. See `items_from_env`."""
    if isinstance(value, str) or not _is_collection(cls):
        return [value]
    at_commas = (typing.get_origin(item := _item_type(cls)) or item) in _SPLIT_AT_COMMAS
    return items_from_env(value, at_commas=at_commas, keep_whole=keep_whole)


def _one_or_many(cls: Any) -> Hook:
    item_type = _item_type(cls)
    build = _COLLECTIONS[typing.get_origin(cls) or cls]

    keeps_text = item_type in (str, Any)

    def hook(value: Any, _cls: Any) -> Any:
        if keeps_text and type(value) is str:
            return build((value,))
        if not isinstance(value, (list, tuple)):
            return build([structure(item, item_type) for item in items_of(value, cls)])
        problems = Problems()
        built = []
        for position, written in enumerate(value):
            if keeps_text and type(written) is str:
                built.append(written)
                continue
            with problems.at(position):
                built += [structure(item, item_type) for item in items_of(written, cls)]
        problems.raise_if_any()
        return build(built)

    return hook


def _class_hook(cls: type) -> Hook:
    names = setting_names(cls)
    known = frozenset(names)

    @functools.cache
    def build() -> Hook:
        return make_dict_structure_fn(cls, converter, _cattrs_use_alias=True)

    def hook(value: Any, _cls: Any) -> Any:
        if isinstance(value, cls):
            return value
        if type(value) is dict and known.issuperset(value):
            try:
                return build()(value, cls)
            except Exception as error:
                raise Problems.of(error) from None
        problems = Problems()
        table = respell(value, names, problems)
        refuse_unknown(table, names, problems, cls)
        with problems.at():
            built = build()(table, cls)
        problems.raise_if_any()
        return built

    return hook


def load_scope(value: Any, _cls: Any = None) -> Scope:
    return Scope(value if type(value) is str else structure(value, _TEXTS))


def load_path(value: Any, _cls: Any = None) -> ValuePath:
    return _shared_path(_text(value, str))


_shared_path = functools.lru_cache(maxsize=4096)(ValuePath)

converter.register_structure_hook_factory(attrs.has, _class_hook)
converter.register_structure_hook_factory(_is_collection, _one_or_many)
converter.register_structure_hook_func(_is_a(Literal), _choice)
converter.register_structure_hook_func(_is_a(typing.Union, types.UnionType), _first_that_fits)
converter.register_structure_hook_func(lambda cls: cls is Any, _anything)
converter.register_structure_hook(str, _text)
converter.register_structure_hook(int, _scalar("a whole number", (int,), int))
converter.register_structure_hook(
    bool, _scalar("true or false", (bool,), lambda text: _FLAGS[text.lower()])
)
converter.register_structure_hook(float, _float)
converter.register_structure_hook(Decimal, _number)
converter.register_structure_hook(Scope, load_scope)
converter.register_structure_hook(ValuePath, load_path)
for _made_from_text in (Path, Regex):
    converter.register_structure_hook(_made_from_text, lambda value, cls: cls(_text(value, str)))
