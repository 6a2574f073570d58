"""RE2 patterns, which match in linear time."""

from collections.abc import Sequence
from typing import Any

import attrs
import re2

from toolveto._kernel.frozen import MIB

# At RE2's default budget a set of 1,000 patterns thrashes its cache. This is a cap, not a cost.
_SET_MEMORY = 256 * MIB
_SET_SIZE = 2048


def _options(max_mem: int = 8 * MIB) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = max_mem
    return options


def _utf8(text: str) -> bytes:
    # The bindings refuse a str with a lone surrogate, which JSON can carry.
    return text.encode("utf-8", "surrogatepass")


@attrs.frozen
class Regex:
    """A regular expression in a policy."""

    pattern: str
    _compiled: Any = attrs.field(init=False, repr=False, eq=False)

    @_compiled.default
    def _compile(self) -> Any:
        try:
            return re2.compile(_utf8(self.pattern), _options())
        except re2.error as error:
            cause = error.args[0]
            cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
            raise ValueError(
                f"{self.pattern!r} is not a valid regex ({cause}). "
                "Use RE2 syntax, which has no look-around or back-references."
            ) from None

    def search(self, text: str) -> bool:
        """Whether the pattern matches anywhere in the text."""
        return self._compiled.search(_utf8(text)) is not None

    def match(self, text: str) -> bool:
        """Whether the pattern matches at the start of the text."""
        return self._compiled.match(_utf8(text)) is not None


class RegexSet:
    """Many patterns, each with a label, that are searched for in one pass."""

    def __init__(self, patterns: Sequence[tuple[str, int]]) -> None:
        self._shards: list[tuple[Any, list[int]]] = []
        self._uncompiled: list[int] = []
        for start in range(0, len(patterns), _SET_SIZE):
            self._add_shard(patterns[start : start + _SET_SIZE])

    def search(self, text: str) -> list[int]:
        """The label of every pattern that matches, and of any that could not be tried."""
        found = self._uncompiled.copy()
        data = _utf8(text)
        for shard, labels in self._shards:
            hits = shard.Match(data)
            if hits is None:
                found += labels
                continue
            for hit in hits:
                if hit:
                    found.append(labels[hit - 1])
        return found

    def _add_shard(self, patterns: Sequence[tuple[str, int]]) -> None:
        shard = re2.Set.SearchSet(_options(_SET_MEMORY))
        labels = [label for _, label in patterns]
        try:
            # RE2 reports running out of memory as "no match". A pattern that always matches
            # tells the two apart.
            shard.Add(b"$")
            for pattern, _ in patterns:
                shard.Add(_utf8(pattern))
            shard.Compile()
        except re2.error:
            self._uncompiled += labels
        else:
            self._shards.append((shard, labels))


def escape(text: str) -> str:
    """A pattern that matches exactly this text."""
    return "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def glob_to_regex(glob: str) -> str:
    """A pattern for a whole text, where `*` is any text, `?` one character and `[a-z]` a choice."""
    parts = []
    at = 0
    while at < len(glob):
        char = glob[at]
        at += 1
        first = at + glob.startswith(("!", "^"), at)
        if char == "[" and (end := glob.find("]", first + 1)) > 0:
            choice = "".join(c if c == "-" else escape(c) for c in glob[first:end])
            parts.append(f"[{'^' * (first > at)}{choice}]")
            at = end + 1
        else:
            parts.append({"*": ".*", "?": "."}.get(char) or escape(char))
    return rf"(?s)\A{''.join(parts)}\z"
