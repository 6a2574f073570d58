"""Cutting a stream of bytes into messages, however it arrives in chunks."""

import abc

from toolveto_common.mcp.messages import EDGE_BYTES, Malformed, Message, outline, parse
from toolveto_common.serving.limits import Limit
from toolveto_common.serving.workers import off_loop

_BOM = b"\xef\xbb\xbf"


class Oversized(Malformed):
    """A message past its limit, with the id that its start or its end shows."""

    def __init__(
        self, limit: int, start: bytes | bytearray = b"", end: bytes | bytearray = b""
    ) -> None:
        cause = f"is larger than the limit of {limit:,} bytes. Shorten it."
        super().__init__(cause, sent=outline(start, end))


#: A message that has not been parsed, or the refusal of one that was too long to keep.
Frame = bytes | bytearray | Oversized


async def read(frame: Frame, limit: Limit, *, exact: bool = True) -> Message | Malformed:
    """The message in a frame. A large one is parsed in a thread."""
    return await off_loop(frame, _read, frame, limit, exact)


def _read(frame: Frame, limit: Limit, exact: bool) -> Message | Malformed:
    if isinstance(frame, Oversized):
        return frame
    if limit.is_exceeded_by(frame):
        return Oversized(limit.content, frame, frame)
    try:
        return parse(frame, exact=exact)
    except Malformed as error:
        return error


class _Lines:
    """A splitter of bytes into lines. Of a line past the limit, it keeps only the two ends."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._start: bytearray | None = None

    def feed(self, chunk: bytes) -> list[bytearray | Oversized]:
        *ends, rest = chunk.split(b"\n")
        lines: list[bytearray | Oversized] = []
        for end in ends:
            self._add(end)
            start, line, self._start, self._line = self._start, self._line, None, bytearray()
            lines.append(line if start is None else Oversized(self._limit, start, line))
        self._add(rest)
        return lines

    def _add(self, part: bytes) -> None:
        self._line += part
        if self._start is None and len(self._line) > self._limit:
            self._start = self._line[: min(EDGE_BYTES, self._limit)]
        if self._start is not None:
            self._line = self._line[-EDGE_BYTES:]


class _Reader(abc.ABC):
    """A cutter of a stream into frames of limited size."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = _Lines(limit)

    @abc.abstractmethod
    def cut(self, chunk: bytes) -> list[Frame]:
        """The frames that this chunk completes."""

    def feed(self, chunk: bytes) -> list[Message | Malformed]:
        """The messages that this chunk completes, parsed on the calling thread."""
        return [_read(frame, Limit(self._limit), False) for frame in self.cut(chunk)]


class LineReader(_Reader):
    """stdio's framing: one message a line."""

    def cut(self, chunk: bytes) -> list[Frame]:
        return [line for line in self._lines.feed(chunk) if not _is_blank(line)]


def _is_blank(frame: Frame) -> bool:
    return not isinstance(frame, Oversized) and (not frame or frame.isspace())


class EventReader(_Reader):
    """HTTP's framing: one message in each server-sent event."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._after_return = False
        self._data: list[bytearray] = []
        self._size = 0
        self._fields: dict[bytes, bytes] = {}
        #: Where to resume, and how long to wait first.
        self.last_id: bytes | None = None
        self.retry_seconds = 1.0
        #: Whether the `endpoint` event has come, with which the legacy HTTP+SSE transport begins.
        self.is_legacy = False

    def cut(self, chunk: bytes) -> list[Frame]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        found = []
        for line in self._lines.feed(rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(line, Oversized):
                self._size = self._limit + 1
            elif line:
                self._note(line)
            elif (event := self._end_event()) is not None:
                found.append(event)
        return found

    def _note(self, line: bytearray) -> None:
        label, _, value = line.partition(b":")
        name = bytes(label).removeprefix(_BOM)
        value = value.removeprefix(b" ")
        if name == b"data":
            self._size += len(value) + 1
            if self._size <= self._limit:
                self._data.append(value)
        elif name in (b"id", b"event"):
            self._fields[name] = bytes(value)
        elif name == b"retry" and value.isdigit() and len(value) < 8:
            self.retry_seconds = int(value) / 1000

    def _end_event(self) -> Frame | None:
        data = b"\n".join(self._data) if self._size <= self._limit else Oversized(self._limit)
        fields, self._fields, self._data, self._size = self._fields, {}, [], 0
        self.last_id = fields.get(b"id", self.last_id)
        self.is_legacy |= fields.get(b"event") == b"endpoint"
        if (fields.get(b"event") or b"message") != b"message":
            return None
        return None if _is_blank(data) else data
