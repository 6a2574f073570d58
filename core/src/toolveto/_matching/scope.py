"""Which tools a rule governs."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from toolveto._kernel.calls import Call


def _to_patterns(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


@attrs.frozen
class Scope:
    """Tool names, in which `*` stands for any text."""

    patterns: tuple[str, ...] = attrs.field(default=(), converter=_to_patterns)

    def __attrs_post_init__(self) -> None:
        for pattern in self.patterns:
            if not pattern.strip():
                raise ValueError('is empty, so it matches no tool. Name a tool, or use "*".')
            if pattern != pattern.strip():
                raise ValueError(f"{pattern!r} has spaces around it. Remove them.")
            if "|" in pattern or "," in pattern:
                raise ValueError(f"{pattern!r} is read as one name. Give several as a list.")

    def includes(self, call: Call) -> bool:
        """Whether the call's tool, by its name or an alias, is in scope."""
        names = (call.tool, *call.aliases)
        return any(name_fits(name, pattern) for pattern in self.patterns for name in names)

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __str__(self) -> str:
        return " or ".join(self.patterns)


def name_fits(name: str, pattern: str) -> bool:
    """Match one name against one pattern, without backtracking."""
    if "*" not in pattern:
        return name == pattern
    head, *middle, tail = pattern.split("*")
    at, end = len(head), len(name) - len(tail)
    if at > end or not name.startswith(head) or not name.endswith(tail):
        return False
    for part in middle:
        at = name.find(part, at, end)
        if at < 0:
            return False
        at += len(part)
    return True


EVERY_TOOL = Scope("*")
