"""Patterns that are compiled when first used.

The checks have over a hundred, of which one text needs few, and a short process should not pay for
the rest.
"""

import re
from typing import Any, cast


class LazyPattern:
    """A stand-in for a compiled pattern, which keeps each attribute that it has looked up."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying asks for these before there is a pattern.
            raise AttributeError(name)
        found = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """What `re.compile` gives, for calls of its methods. `re`'s own functions do not take it."""
    return cast("re.Pattern[str]", LazyPattern(pattern, flags))
