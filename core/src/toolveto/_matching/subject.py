"""What selectors read of a call: its tool's names, and its values cut into pieces."""

import functools
import time
from collections.abc import Hashable, Iterable, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal

import attrs

from toolveto._kernel.calls import Call, Result
from toolveto._matching.ops import Splitter
from toolveto._matching.paths import Opaque, ValuePath, items

#: The fields of a call that a test may read.
CALL_FIELDS = tuple(name for name in attrs.fields_dict(Call) if name != "excess")
#: What else a `call_path` may read. The guard knows these, and the call does not.
SURROUNDINGS = ("time", "prompt")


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


@attrs.frozen(eq=False)
class Reading:
    """A path and a way to split what is there. Tests with the same key share their pieces."""

    origin: Literal["args", "call", "result", "this_call"]
    path: ValuePath
    splitter: Splitter | None = None
    keep_lists: bool = False
    key: Hashable = attrs.field(init=False)
    #: The argument's name, in the commonest case: a path of one key.
    plain_name: str | None = attrs.field(init=False)
    #: Whether it reads the user's words, which are never quoted.
    is_prompt: bool = attrs.field(init=False)

    @is_prompt.default
    def _find_if_prompt(self) -> bool:
        return self.origin in ("call", "this_call") and self.path.text == "prompt"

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


class Abridged(str):
    """The user's words without the oldest. A restricting test might have matched those."""

    __slots__ = ()


class Subject:
    """The call, and after the tool has run its result, with the pieces read so far."""

    __slots__ = ("cache", "call", "result")

    def __init__(self, call: Call, result: Result | None = None) -> None:
        self.call = call
        self.result = result
        self.cache: dict[Hashable, Any] = {}

    def now(self) -> float:
        """The time, in seconds since the epoch."""
        outer = in_hook_for.get()
        return outer.now() if outer else time.time()

    def prompt(self) -> str | Opaque | None:
        """What the user has said in the call's session."""
        outer = in_hook_for.get()
        return outer.prompt() if outer else None

    def find(self, reading: Reading) -> list[Any]:
        """The values at a path, before they are cut into pieces."""
        name = reading.path.text
        if name not in SURROUNDINGS or reading.origin in ("args", "result"):
            return reading.path.find(self._data(reading.origin), mark_absent=True)
        if name == "time":
            return [datetime.fromtimestamp(self.now(), UTC).isoformat(timespec="seconds")]
        return list(filter(None, [self.prompt()]))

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
        found = self.find(reading)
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


#: While a rule's hook runs: the guard's own subject, which a kind's selectors ask for the time
#: and the prompt. It is set only under a policy that reads one of them.
in_hook_for: ContextVar[Subject | None] = ContextVar("in_hook_for", default=None)


@attrs.frozen
class CallPath:
    """A path into a call, as in a test's `call_path`. A kind's field may have this type."""

    path: ValuePath

    def find(self, call: Call) -> list[Any]:
        """Every value at the path, with an Opaque for each place that it could not look into."""
        return Subject(call).find(shared_reading("call", self.path))

    def pieces(self, call: Call) -> list[Any]:
        """As `find`, with each list replaced by its items."""
        return list(items(self.find(call)))

    def __str__(self) -> str:
        return self.path.text
