"""Which scope patterns can name the same call, given that a call may have aliases."""

import functools
import re
from collections.abc import Collection, Iterator
from typing import Generic, TypeVar

from toolveto import Call, Scope
from toolveto_common import portable

T = TypeVar("T")

_SEPARATORS = re.compile(r"[:_/-]+")


@functools.lru_cache(maxsize=65536)
def contains(wide: str, narrow: str) -> bool:
    """Whether `wide` matches every name that `narrow` does."""
    if "*" not in wide:
        return wide == narrow
    # Only a wildcard of `wide` can match one of `narrow`, read as a plain character.
    return Scope(wide).includes(Call(narrow))


def overlaps(one: str, other: str) -> bool:
    """Whether some name matches both."""
    if "*" not in one or "*" not in other:
        return contains(one, other) or contains(other, one)
    (head, tail), (other_head, other_tail) = _ends(one), _ends(other)
    heads_agree = head.startswith(other_head) or other_head.startswith(head)
    return heads_agree and (tail.endswith(other_tail) or other_tail.endswith(tail))


def may_meet(pattern: str, permitted: str) -> bool:
    """Whether a host could send a call that one pattern selects and the other lets through."""
    return (
        overlaps(pattern, permitted)
        or (_is_portable(pattern) and _is_a_hosts(permitted))
        or (_is_a_hosts(pattern) and _is_portable(permitted))
        or _may_be_alias(pattern, of=permitted)
        # The MCP proxy grants nothing to a tool for being called `bash` or `read`.
        or (permitted not in portable.TOOLS and _may_be_alias(permitted, of=pattern))
    )


def is_built_in(pattern: str) -> bool:
    """Whether it matches a coding agent's own tool, which no list of schemas need have."""
    return _is_portable(pattern) or _is_a_hosts(pattern)


@functools.lru_cache(maxsize=65536)
def _is_portable(pattern: str) -> bool:
    return bool(names_matching(pattern, portable.TOOLS))


@functools.lru_cache(maxsize=65536)
def _is_a_hosts(pattern: str) -> bool:
    """Whether it matches a coding agent's own name for a tool, which may be an alias."""
    return bool(names_matching(pattern, portable.by_own_name()))


def names_matching(pattern: str, names: Collection[str]) -> list[str]:
    if "*" not in pattern:
        return [pattern] if pattern in names else []
    head, tail = _ends(pattern)
    near = (name for name in names if name.startswith(head) and name.endswith(tail))
    return [name for name in near if contains(pattern, name)]


def _may_be_alias(alias: str, *, of: str) -> bool:
    """Whether `of` may go by a name, as `server:tool` does by `tool` or `mcp__server__tool`."""
    if ":" not in of and "*" not in of:
        return False
    if ":" in alias and not alias.startswith("MCP:"):
        # A host that sends `a_b_c` does not say where the server's name ends.
        return overlaps(_SEPARATORS.sub("_", alias), _SEPARATORS.sub("_", of))
    return overlaps(alias, "*" + of.rpartition(":")[2].rpartition("*")[2])


def _ends(pattern: str) -> tuple[str, str]:
    return pattern.partition("*")[0], pattern.rpartition("*")[2]


class PatternIndex(Generic[T]):
    """One value for each pattern, found by a name or a narrower pattern without a scan."""

    def __init__(self) -> None:
        self._by_ends: dict[tuple[str, str], dict[str, T]] = {}
        self._lengths: dict[tuple[int, int], None] = {}

    def setdefault(self, pattern: str, value: T) -> T:
        head, tail = _ends(pattern)
        if "*" in pattern:
            self._lengths[len(head), len(tail)] = None
        return self._by_ends.setdefault((head, tail), {}).setdefault(pattern, value)

    def containing(self, narrow: str) -> Iterator[T]:
        ends = [(narrow[:head], narrow[len(narrow) - tail :]) for head, tail in self._lengths]
        for key in dict.fromkeys([(narrow, narrow), *ends]):
            for pattern, value in self._by_ends.get(key, {}).items():
                if contains(pattern, narrow):
                    yield value
