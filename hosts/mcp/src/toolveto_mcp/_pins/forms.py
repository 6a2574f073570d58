"""A tool's form, which is all that a model or a rule reads of it, and how two forms differ."""

import difflib
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.text import printable

FIELDS = ("title", "description", "inputSchema", "outputSchema", "annotations")

_ABSENT = object()
_WORDS_AROUND = 3
# Comparing words takes quadratic time.
_MOST_WORDS = 1000
_MOST_RENAMINGS = 256


class TooManyRenamings(Exception):
    """A call's arguments could stand for more others than can be judged."""


def form_of(definition: Mapping[str, Any]) -> Message:
    """The pinned fields of a definition, spelt the same way however the server spelt them."""
    return {key: _plain(definition[key]) for key in FIELDS if definition.get(key) is not None}


def _plain(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _plain(value[name], name) for name in sorted(value)}
    if isinstance(value, list):
        # Servers often build these from a set, whose order changes with each start.
        is_set = key in ("required", "enum", "type") and all(type(each) is str for each in value)
        return sorted(value) if is_set else [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def digest(form: object) -> str:
    """What tells forms apart. Python's own comparison would take `true` for `1`."""
    return hashlib.sha256(json.dumps(form, sort_keys=True).encode()).hexdigest()


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each place where two forms differ, with what each has there."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            place = f"{path}.{key}" if path else key
            yield from differences(old.get(key, _ABSENT), new.get(key, _ABSENT), place)
    elif old is _ABSENT or new is _ABSENT or digest(old) != digest(new):
        yield path, old, new


def describe(old: Message | None, new: Message) -> list[str]:
    """A printable line for each difference. Every character that was added is in it."""
    return [printable(_line(*each)) for each in differences(old or {}, new)]


def _line(path: str, old: Any, new: Any) -> str:
    if old is _ABSENT:
        return f"{path}: added {_quote(new)}"
    if new is _ABSENT:
        return f"{path}: removed"
    if isinstance(old, str) and isinstance(new, str):
        before, after = old.split(" "), new.split(" ")
        if len(after) > 2 * _WORDS_AROUND and max(len(before), len(after)) <= _MOST_WORDS:
            return f"{path}: {', '.join(_changed_words(before, after))}"
    return f"{path}: {_quote(old)} -> {_quote(new)}"


def _changed_words(old: list[str], new: list[str]) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    for group in matcher.get_grouped_opcodes(_WORDS_AROUND):
        before, after = old[group[0][1] : group[-1][2]], new[group[0][3] : group[-1][4]]
        yield f"{_quote(' '.join(before))} -> {_quote(' '.join(after))}"


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def renamings(value: Any, old: object, new: object) -> list[Any]:
    """Arguments as they are, and as they would be under each renaming between two schemas.

    Nothing says which name replaced which, so a name that only one schema has may stand for any
    that only the other has. Raises TooManyRenamings.
    """
    old, new = table_of(old), table_of(new)
    if old == new or not isinstance(value, dict | list):
        return [value]
    if isinstance(value, list):
        items = [renamings(each, old.get("items"), new.get("items")) for each in value]
        longest = max(map(len, items), default=1)
        return [[each[min(n, len(each) - 1)] for each in items] for n in range(longest)]
    before, after = table_of(old.get("properties")), table_of(new.get("properties"))
    choices = []
    for name, given in value.items():
        ways = [(name, each) for each in renamings(given, before.get(name), after.get(name))]
        if (name in before) != (name in after):
            own, other = (before, after) if name in before else (after, before)
            ways += [(each, _fitted(given, other[each])) for each in other if each not in own]
        choices.append(ways)
    found = list(map(dict, itertools.islice(itertools.product(*choices), _MOST_RENAMINGS + 1)))
    if len(found) > _MOST_RENAMINGS:
        raise TooManyRenamings
    return found


def _fitted(value: Any, schema: object) -> Any:
    """A value as a list if the schema wants one, as when `path` becomes `paths`."""
    wants_list = table_of(schema).get("type") == "array"
    return [value] if wants_list and not isinstance(value, list) else value
