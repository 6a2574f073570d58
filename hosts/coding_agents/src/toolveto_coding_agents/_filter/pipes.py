"""The policy's ends of a command's named pipes, which only the first process to write may use."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from toolveto_coding_agents._client import ACCEPTED
from toolveto_coding_agents._filter import messages

_MOST_QUESTION_BYTES = 256 << 20


class Question(NamedTuple):
    kind: bytes
    context: str
    text: str

    @staticmethod
    def of(kind: bytes, context: bytes, text: bytes) -> "Question":
        return Question(kind, context.decode(errors="replace"), text.decode(errors="replace"))


class Answer(NamedTuple):
    kind: bytes = messages.SAME
    text: str = ""


class Connection(NamedTuple):
    """Two pipes that a filter has claimed. They have no names, so nothing else can open them."""

    questions: BinaryIO
    answers: BinaryIO

    async def serve(self, answer: Callable[[Question], Awaitable[Answer]]) -> None:
        """Answer until the filter leaves. Raises ValueError if it breaks the protocol."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        with contextlib.ExitStack() as ends, contextlib.suppress(OSError, EOFError):
            source, _ = await loop.connect_read_pipe(lambda: protocol, self.questions)
            ends.callback(source.close)
            sink, _ = await loop.connect_write_pipe(asyncio.Protocol, self.answers)
            ends.callback(sink.close)
            while True:
                header = await reader.readexactly(messages.HEADER_BYTES)
                kind, *lengths = messages.unpack_header(header)
                if sum(lengths) > _MOST_QUESTION_BYTES or sink.get_write_buffer_size():
                    raise ValueError("the question is too long, or the last answer is unread")
                context, text = [await reader.readexactly(length) for length in lengths]
                sink.write(ACCEPTED)
                given = await answer(Question.of(kind, context, text))
                sink.write(messages.pack(given.kind, b"", given.text.encode(errors="replace")))


class Pipes:
    """Two named pipes that wait for a filter. `on_claim` gets them once one has written."""

    def __init__(self, start: str, on_claim: Callable[[Connection], None]) -> None:
        self._paths = [Path(start + end) for end in (messages.QUESTIONS, messages.ANSWERS)]
        self._on_claim = on_claim
        self._loop = asyncio.get_running_loop()
        #: Each pipe, open both ways, so that a filter can open either without waiting.
        self._held: list[int] = []
        try:
            for path in self._paths:
                os.mkfifo(path, 0o600)
                self._held.append(_open_pipe(path, os.O_RDWR))
        except OSError:
            self.close()
            raise
        self._loop.add_reader(self._held[0], self._claim)

    def close(self) -> None:
        while self._held:
            if not self._loop.is_closed():
                self._loop.remove_reader(self._held[-1])
            os.close(self._held.pop())
        while self._paths:
            with contextlib.suppress(OSError):
                self._paths.pop().unlink()

    def _claim(self) -> None:
        """Open one end of each, so that the filter's leaving can be seen, and remove the names."""
        with contextlib.ExitStack() as ends, contextlib.suppress(OSError):
            with contextlib.closing(self):
                questions = ends.enter_context(open(self._paths[0], "rb", 0, opener=_open_pipe))
                answers = ends.enter_context(open(self._paths[1], "wb", 0, opener=_open_pipe))
            ends.pop_all()
            self._on_claim(Connection(questions, answers))


def _open_pipe(path: str | Path, flags: int) -> int:
    """Open a pipe, in a folder where a command may have put something else in its place."""
    flags &= ~(os.O_CREAT | os.O_TRUNC)
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise PermissionError(f"{path} was replaced")
    return descriptor
