"""Finding values by a dotted path, and cutting them into the pieces that ops judge."""

import datetime
import enum
import functools
import json
import os
import re
import sys
import uuid
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

import attrs

from toolveto._kernel.calls import MAX_RESULT_BYTES
from toolveto._kernel.frozen import (
    COLLECTIONS,
    MAX_DEPTH,
    SCALARS,
    TooBig,
    record_fields,
    require_within,
)

_STARTS_AS_NUMBER = re.compile(r"[\s_+.-]*[\diI]").match
_LONG_EXPONENT = re.compile(r"\s*+[-+]?(?:\d++\.?\d*+|\.\d++)[eE][-+]?\d++\s*+", re.ASCII)


@attrs.frozen
class Opaque:
    """A piece that cannot be read, or an op's answer that it cannot tell."""

    #: Completes "it cannot be read, because ...".
    why: str
    #: The piece as it was written. An op's answer can leave it out.
    text: str = ""
    #: The op gave up at a limit. The call is then denied, so that padding hides nothing.
    past_limit: bool = attrs.field(default=False, kw_only=True)
    #: A sentence that tells the agent how to make the piece readable.
    fix: str = attrs.field(default="Write it out plainly.", kw_only=True)

    def __str__(self) -> str:
        return self.text


#: Stands for an item under `*` that lacks the rest of a path. It matches nothing, so it cannot
#: be permitted for the sake of its neighbours.
ABSENT = Opaque("it is absent", "(absent from an item)")


def items(value: Any) -> Iterator[Any]:
    """The items of a list, however deeply nested; any other value is its own only item."""
    if type(value) in SCALARS:
        yield value
    elif isinstance(value, COLLECTIONS):
        for item in value:
            yield from items(item)
    else:
        yield _as_sent(value)


def _as_sent(value: Any) -> Any:
    """What a Python value would be had it come as JSON, so that one policy fits every host."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    return str(value) if isinstance(value, uuid.UUID) else value


def as_text(piece: Any) -> str | None:
    """Text as it is, and a number or a boolean as JSON spells it. None for anything else."""
    if isinstance(piece, str):
        return piece
    if isinstance(piece, bool):
        return "true" if piece else "false"
    return str(piece) if isinstance(piece, (int, float, Decimal)) else None


def as_number(piece: Any) -> Decimal | None:
    """The exact value of a number, or of text that spells one. None for anything else, and NaN."""
    if isinstance(piece, bool) or not isinstance(piece, (str, int, float, Decimal)):
        return None
    if type(piece) is str and not _STARTS_AS_NUMBER(piece):  # Decimal is slow to refuse text.
        return None
    try:
        number = Decimal(str(piece) if isinstance(piece, float) else piece)
    except InvalidOperation:
        # Decimal refuses an exponent of 19 digits, which tools read as infinity or zero.
        return Decimal(float(piece)) if _LONG_EXPONENT.fullmatch(str(piece)) else None
    return None if number.is_nan() else number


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

    @property
    def meanings(self) -> "tuple[ValuePath, ...]":
        """For a path into the arguments: itself, and itself without a leading `args.`.

        People write that as they would in a `call_path`, and a tool may have such an argument too.
        """
        shorter = self.text.removeprefix("args.")
        return (self,) if shorter == self.text else (self, ValuePath(shorter))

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
    """JSON gives one key twice, and parsers disagree about which value counts."""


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
