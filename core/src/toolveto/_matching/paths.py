"""Dotted paths into nested data."""

from __future__ import annotations

import functools
import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs

from toolveto._kernel.calls import MAX_RESULT_BYTES
from toolveto._kernel.frozen import MAX_DEPTH, TooBig, require_within
from toolveto._kernel.records import COLLECTIONS, SCALARS, record_fields
from toolveto._matching.pieces import ABSENT, Opaque, as_text, items

_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")
_STARTS_AS_JSON = re.compile(r"[\s\ufeff]*[\[{]")
_JSONPATH_SYNTAX = re.compile(r"^\$(\.|$)|\[(\*|\d+)\]")


@attrs.frozen
class ValuePath:
    """Keys joined by dots. `*` is any item or key, `**` any depth, and `\\.` a dot in a key."""

    text: str
    steps: tuple[str, ...] = attrs.field(init=False, repr=False, eq=False)

    @steps.default
    def _parse(self) -> tuple[str, ...]:
        return _steps_of(self.text)

    def find(self, data: Any, *, mark_absent: bool = False) -> list[Any]:
        """Every value at the path, with an Opaque for each place that it could not look into."""
        found = [data]
        # Until a wildcard, the path says that a string holds JSON. After one, it only might.
        wildcard = None
        for position, step in enumerate(self.steps, 1):
            if step == "**":
                found = list(_descend(found, leaves_only=position == len(self.steps)))
            else:
                nothing = (ABSENT,) if mark_absent and wildcard == "*" else ()
                found = [c for each in found for c in _step(each, step, not wildcard) or nothing]
            if step in ("*", "**") and wildcard != "**":
                wildcard = step
        return found

    def pieces(self, data: Any) -> list[Any]:
        """As `find`, with each list replaced by its items."""
        return list(items(self.find(data)))

    def __str__(self) -> str:
        return self.text


@functools.lru_cache(maxsize=1024)
def _steps_of(text: str) -> tuple[str, ...]:
    steps = tuple(step.replace("\\.", ".") for step in _UNESCAPED_DOT.split(text))
    malformed = any(
        not step or step != step.strip() or ("*" in step and step not in ("*", "**"))
        for step in steps
    )
    if malformed or _JSONPATH_SYNTAX.search(text):
        raise ValueError(f"{text!r} is not a path. Join whole keys with dots, as in items.*.price.")
    return steps


def _step(value: Any, step: str, expects_json: bool) -> Collection[Any]:
    inside = _open(value)
    if inside is None:
        is_broken = expects_json and isinstance(value, str) and _STARTS_AS_JSON.match(value)
        return (Opaque("it is not valid JSON", value),) if is_broken else ()
    if isinstance(inside, Opaque):
        return (inside,)
    if isinstance(inside, Mapping):
        if step == "*":
            return inside.values()
        return (inside[step],) if step in inside else ()
    if step == "*":
        return inside
    return inside[int(step) : int(step) + 1] if step.isdecimal() else ()


def _descend(values: list[Any], *, leaves_only: bool) -> Iterator[Any]:
    pending = values[::-1]
    while pending:
        value = pending.pop()
        inside = _open(value)
        if isinstance(inside, Opaque):
            yield inside
        if inside is None or isinstance(value, str):
            yield value
        elif not leaves_only and not isinstance(inside, Opaque):
            yield inside
        if inside is not None and not isinstance(inside, Opaque):
            pending += reversed(list(inside.values()) if isinstance(inside, Mapping) else inside)


def _open(value: Any) -> Mapping[Any, Any] | list[Any] | Opaque | None:
    """What a path can go on into. None for a value with nothing inside."""
    if isinstance(value, (dict, list, Opaque, Mapping)):
        return value
    if isinstance(value, str):
        return _parse_json(value) if _STARTS_AS_JSON.match(value) else None
    if type(value) in SCALARS:
        return None
    if isinstance(value, COLLECTIONS):
        named = getattr(value, "_asdict", None)
        return named() if named else list(value)
    if (text := as_text(next(items(value)))) is not None:
        return _open(text)
    fields = record_fields(value)
    if fields is None:
        return Opaque("a path cannot go into it", f"a {type(value).__name__} object")
    return fields


class _RepeatedKey(Exception):
    """Parsers disagree about which value counts."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise _RepeatedKey
    return table


def _parse_json(text: str) -> Any:
    try:
        data = json.loads(text.lstrip("\ufeff"), strict=False, object_pairs_hook=_unique_keys)
        if text.count("[") + text.count("{") > MAX_DEPTH:
            require_within(data, MAX_RESULT_BYTES)
    except json.JSONDecodeError:
        return None
    except _RepeatedKey:
        return Opaque("its JSON repeats a key", text)
    except (RecursionError, TooBig):
        if text.count("]") + text.count("}") < MAX_DEPTH:  # It never closes, so it is no JSON.
            return None
        why = f"its JSON is nested deeper than the limit of {MAX_DEPTH} levels"
        return Opaque(why, text, past_limit=True)
    except ValueError:
        why = f"its JSON holds a number over the limit of {sys.get_int_max_str_digits():,} digits"
        return Opaque(why, text, past_limit=True)
    return data
