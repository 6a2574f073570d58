"""A call as tests read it: cut into pieces once, however many rules look."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import attrs

from toolveto._kernel.calls import Call, Result
from toolveto._matching.ops import Splitter
from toolveto._matching.paths import ValuePath
from toolveto._matching.pieces import Opaque, items

CALL_FIELDS = (
    "tool",
    "args",
    "session",
    "user",
    "agent",
    "id",
    "cwd",
    "root",
    "context",
    "aliases",
)


@attrs.frozen(eq=False)
class Reading:
    """A path and a way to split what is there. Tests with the same key share their pieces."""

    origin: Literal["args", "call", "result"]
    path: ValuePath
    splitter: Splitter | None = None
    keep_lists: bool = False
    key: Hashable = attrs.field(init=False)
    #: The argument's name, in the commonest case: a path of one key.
    plain_name: str | None = attrs.field(init=False)

    @key.default
    def _identify(self) -> Hashable:
        return self.origin, self.path.text, self.splitter, self.keep_lists

    @plain_name.default
    def _find_plain_name(self) -> str | None:
        name, *deeper = self.path.steps
        is_plain = self.origin == "args" and not (deeper or "*" in name)
        return name if is_plain else None


#: Rules that read the same thing share one Reading, which keeps a large policy in cache.
shared_reading = functools.lru_cache(maxsize=4096)(Reading)


class Subject:
    """The call, and after the tool has run its result, with the pieces read so far."""

    __slots__ = ("cache", "call", "result")

    def __init__(self, call: Call, result: Result | None = None) -> None:
        self.call = call
        self.result = result
        self.cache: dict[Hashable, Any] = {}

    def pieces(self, reading: Reading) -> Sequence[Any]:
        """The pieces at a path. Some may be Opaque."""
        text = None if reading.plain_name is None else self.call.args.get(reading.plain_name)
        if type(text) is str and reading.splitter is None:
            return (text,)
        pieces: Sequence[Any] | None = self.cache.get(reading.key)
        if pieces is None:
            if type(text) is str and reading.splitter:
                pieces = list(reading.splitter(text, self.call))
            else:
                pieces = self._split(reading)
            self.cache[reading.key] = pieces
        return pieces

    def _split(self, reading: Reading) -> list[Any]:
        found = reading.path.find(self._data(reading.origin), mark_absent=True)
        if reading.keep_lists:
            return found
        if reading.splitter is None:
            return list(items(found))
        pieces: list[Any] = []
        for value in found:
            # A splitter may know better than the kernel what a list means, as with an argv.
            is_whole = getattr(reading.splitter, "takes_lists", False)
            for item in (value,) if is_whole else items(value):
                pieces += [item] if isinstance(item, Opaque) else reading.splitter(item, self.call)
        return pieces

    def _data(self, origin: str) -> Any:
        if origin == "args":
            return self.call.args
        if origin == "result":
            return None if self.result is None else self.result.data
        fields = ((name, getattr(self.call, name)) for name in CALL_FIELDS)
        return {name: value for name, value in fields if value is not None}
