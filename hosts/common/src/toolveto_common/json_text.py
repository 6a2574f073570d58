"""Reading JSON that has one meaning, and writing JSON that any reader accepts.

The standard library's C code keeps the interpreter's lock until it returns, even in a worker
thread. So large JSON is read and written in short steps, between which a server's loop can run.
"""

from __future__ import annotations

import functools
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any

from toolveto import LongDecimal

# Any step on this much text, or on this many values, takes a few milliseconds at most.
_LIGHT_CHARACTERS = 32 * 1024
_CHARACTERS_PER_VALUE = 16
_ITEMS_PER_STEP = 128
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|(//[^\r\n]*|/\*.*?\*/)', re.DOTALL)
_STRING_OR_TRAILING_COMMA = re.compile(r'"(?:[^"\\]|\\.)*+"?|(,)(?=\s*[]}])', re.DOTALL)
_PLAIN_SCALARS = frozenset({int, float, bool, type(None)})


class JsonError(ValueError):
    """JSON cannot be used. The message follows its source's name, with the cause and the fix."""


class NotJson(JsonError):
    """The text does not have JSON's syntax."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of two values counts, so the tool might not see what was judged.
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise JsonError(f"has the key {key[:80]!r} twice in one object. Keep one.")
    return table


@functools.cache
def _decoder(exact: bool, in_steps: bool) -> json.JSONDecoder:
    def in_python(convert: Callable[[str], Any]) -> Callable[[str], Any]:
        # Other threads get their turn only when the parser calls a Python function.
        return (lambda digits: convert(digits)) if in_steps else convert

    return json.JSONDecoder(
        object_pairs_hook=_without_repeats,
        parse_int=in_python(int),
        parse_float=_exact_number if exact else in_python(float),
    )


def parse(text: str, *, exact: bool = False) -> Any:
    """The value in the text. With `exact`, a number that would be rounded is a LongDecimal.

    Raises JsonError, which never quotes a value, since none has been masked yet.
    """
    try:
        return _decoder(exact, len(text) > _LIGHT_CHARACTERS).decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise NotJson(f"is not valid JSON ({cause} at character {error.pos + 1}).") from None
    except RecursionError:
        raise JsonError("is nested deeper than the limit of 100 levels. Flatten it.") from None
    except JsonError:
        raise
    except (ValueError, ArithmeticError):
        raise JsonError("has a number with too many digits. Put it in quotes.") from None


def is_finite(value: Any) -> bool:
    """Whether parsed JSON is free of NaN and the infinities."""
    if isinstance(value, (dict, list)):
        return all(map(is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def is_light(value: Any) -> bool:
    """Whether JSON, raw or parsed, is small and has no LongDecimal. It never reads far."""
    room, pending = _LIGHT_CHARACTERS, [value]
    for item in pending:
        if type(item) in _PLAIN_SCALARS:
            continue
        if isinstance(item, (str, bytes, bytearray)):
            room -= len(item)
        elif isinstance(item, (dict, list, tuple)):
            room -= _CHARACTERS_PER_VALUE * len(item)
            if room < 0:
                return False
            pending += item
            if isinstance(item, dict):
                pending += item.values()
        elif type(item) is LongDecimal:
            return False
    return room >= 0


# The output is ASCII, so that it holds no control character and suits any encoding.
_encode_ascii = json.JSONEncoder(allow_nan=False, default=str).encode
_encode_readable = json.JSONEncoder(ensure_ascii=False, default=str).encode


def dump(value: Any) -> str:
    """One line of strict JSON. NaN and the infinities, which JSON lacks, become text."""
    return _in_steps(value, _encode_strictly)


def dump_readable(value: Any) -> str:
    """JSON for a person. It may hold any character, so it is not yet printable."""
    return _in_steps(value, _encode_readable)


def _in_steps(value: Any, encode: Callable[[Any], str]) -> str:
    """What `encode` would give, though it gets only a light part or one text at a time."""
    if type(value) is LongDecimal:
        return value.digits
    if not isinstance(value, (dict, list, tuple)) or is_light(value):
        return encode(value)
    is_table, parts = isinstance(value, dict), []
    items = iter(value.items() if isinstance(value, dict) else value)
    while batch := list(islice(items, _ITEMS_PER_STEP)):
        if is_light(batch):
            parts.append(encode(dict(batch) if is_table else batch)[1:-1])
            continue
        for item in batch:
            label = encode({item[0]: None})[1:].removesuffix("null}") if is_table else ""
            parts.append(label + _in_steps(item[1] if is_table else item, encode))
    return f"{{{', '.join(parts)}}}" if is_table else f"[{', '.join(parts)}]"


def _encode_strictly(value: Any) -> str:
    try:
        return _encode_ascii(value)
    except ValueError:
        return _encode_ascii(_finite(value))


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def describe_type(value: object) -> str:
    """What JSON calls a value."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    names: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
    return names.get(type(value), "a number")


def _exact_number(digits: str) -> float:
    """The number with these digits: a plain float, unless that would round it."""
    number = float(digits)
    is_short = len(digits) <= sys.float_info.dig and "e" not in digits and "E" not in digits
    is_exact = is_short or repr(number) == digits or Decimal(digits) == Decimal(repr(number))
    return number if is_exact else LongDecimal(digits)


def blank_comments(text: str) -> str:
    """JSON with spaces for its comments, so that positions agree."""
    return _blanked(_STRING_OR_COMMENT, text)


def blank_trailing_commas(text: str) -> str:
    """JSON that has no comments, with a space for each comma after a last member."""
    return _blanked(_STRING_OR_TRAILING_COMMA, text)


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """The text with spaces for each match of the pattern's first group."""
    return pattern.sub(lambda found: " " * len(found[0]) if found[1] else found[0], text)
