"""Cutting a stream of bytes into messages, however it arrives in chunks."""

from toolveto_mcp.protocol.messages import Malformed, Message, parse

_BOM = b"\xef\xbb\xbf"


class Oversized(Malformed):
    def __init__(self, limit: int) -> None:
        super().__init__(f"is larger than the limit of {limit:,} bytes.")


class _Lines:
    """Gives None for a line past the limit, which it does not keep."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | None]:
        *ends, rest = chunk.split(b"\n")
        lines = []
        for end in ends:
            self._add(end)
            lines.append(b"".join(self._parts) if self._size <= self._limit else None)
            self._parts, self._size = [], 0
        self._add(rest)
        return lines

    def _add(self, part: bytes) -> None:
        self._size += len(part)
        if self._size > self._limit:
            self._parts.clear()
        elif part:
            self._parts.append(part)


def _read(raw: bytes | None, limit: int) -> Message | Malformed:
    try:
        return Oversized(limit) if raw is None else parse(raw)
    except Malformed as error:
        return error


class LineReader:
    """stdio's framing: one message a line."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = _Lines(limit)

    def feed(self, chunk: bytes) -> list[Message | Malformed]:
        lines = self._lines.feed(chunk)
        return [_read(line, self._limit) for line in lines if line is None or line.strip()]


class EventReader:
    """HTTP's framing: one message in each server-sent event."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = _Lines(limit)
        self._after_return = False
        self._data: list[bytes] = []
        self._size = 0
        self._fields: dict[bytes, bytes] = {}
        #: Where to resume, and how long to wait first.
        self.last_id: bytes | None = None
        self.retry_seconds = 1.0

    def feed(self, chunk: bytes) -> list[Message | Malformed]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        found = []
        for line in self._lines.feed(rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if line is None:
                self._size = self._limit + 1
            elif line:
                self._note(line)
            elif (event := self._end_event()) is not None:
                found.append(event)
        return found

    def _note(self, line: bytes) -> None:
        name, _, value = line.removeprefix(_BOM).partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._size += len(value) + 1
            if self._size <= self._limit:
                self._data.append(value)
        elif name in (b"id", b"event"):
            self._fields[name] = value
        elif name == b"retry" and value.isdigit() and len(value) < 8:
            self.retry_seconds = int(value) / 1000

    def _end_event(self) -> Message | Malformed | None:
        data = b"\n".join(self._data) if self._size <= self._limit else None
        fields, self._fields, self._data, self._size = self._fields, {}, [], 0
        self.last_id = fields.get(b"id", self.last_id)
        if (fields.get(b"event") or b"message") != b"message":
            return None
        return _read(data, self._limit) if data is None or data.strip() else None
