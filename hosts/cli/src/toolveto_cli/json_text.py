"""Reading JSON that has one meaning, and writing JSON that any reader accepts."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

__all__ = ["JsonError", "NotJson", "describe_type", "dump", "dump_readable", "parse"]


class JsonError(ValueError):
    """The message goes after the name of what was read, and has the cause and the fix."""


class NotJson(JsonError):
    """The text does not have JSON's syntax."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of two values counts, so the tool might not see what was judged.
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise JsonError(f"has the key {key[:80]!r} twice in one object. Keep one.")
    return table


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode
# ASCII only, so that it holds no control character and suits any encoding.
_encode = json.JSONEncoder(allow_nan=False, default=str).encode

#: JSON for a person. It may hold any character, so it is not yet printable.
dump_readable = json.JSONEncoder(ensure_ascii=False, default=str).encode


def parse(text: str) -> Any:
    """Raises JsonError, which never quotes a value, since none has been masked yet."""
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise NotJson(f"is not valid JSON ({cause} at character {error.pos + 1}).") from None
    except RecursionError:
        raise JsonError("is nested deeper than the limit of 100 levels. Flatten it.") from None
    except JsonError:
        raise
    except ValueError:
        raise JsonError("has a number with too many digits. Put it in quotes.") from None


def dump(value: Any) -> str:
    """One line of strict JSON. NaN and the infinities, which JSON lacks, become text."""
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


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
