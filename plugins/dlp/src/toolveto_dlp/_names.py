"""The names of keys: reading them, and keeping redacted ones apart."""

import functools
import re
from collections.abc import Hashable, Iterable

#: The keys beside `value` that say what the value is, as in a list of variables or headers.
NAMING_KEYS = ("name", "key", "Name", "Key")
VALUE_KEYS = ("value", "Value")

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[ .-]")
_QUOTED = re.compile(r"'([^']*)'")


@functools.lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def levels(name: str) -> list[str]:
    """The names within one that is a printed tuple, such as `('dob', 'min')`, or else itself."""
    return (name[:1] == "(" and name[-1] == ")" and _QUOTED.findall(name)) or [name]


class Numbering:
    """Keeps apart the keys of one table, or the members of one set, that redaction made equal."""

    def __init__(self, untouched: Iterable[Hashable]) -> None:
        self._taken = set(untouched)
        self._last: dict[Hashable, int] = {}

    def suffix(self, name: Hashable) -> str:
        """Nothing for the first of a name, then "#2", "#3" and so on, to add to its text."""
        if name not in self._taken:
            self._taken.add(name)
            return ""
        number = self._last.get(name, 1) + 1
        while f"{name}#{number}" in self._taken:
            number += 1
        self._last[name] = number
        self._taken.add(f"{name}#{number}")
        return f"#{number}"
