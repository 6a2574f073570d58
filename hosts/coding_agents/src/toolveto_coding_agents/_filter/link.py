"""The filter's questions to the policy, and the three ways by which they reach it.

An agent's sandbox may forbid sockets, so a call has two named pipes to the resident process. They
carry nothing but texts, for the call and the policy that the hook chose.
"""

import marshal
import os
import select
import sys
import time

from toolveto_coding_agents import _client as client
from toolveto_coding_agents._filter.tickets import FOLDER_VARIABLE, SOCKET, Ticket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: The questions. Each comes with a context and a text.
REDACT, JUDGE, END, RESULT = b"r", b"j", b"e", b"m"
#: The answers: the text may pass, it is replaced by the answer's, or it is refused for that reason.
SAME, CHANGED, REFUSED = b"=", b"+", b"-"

QUESTIONS, ANSWERS = ".in", ".out"
#: A message starts with its kind, a number that its answer repeats, and the lengths of two texts.
HEADER_BYTES = 17
PATIENCE_SECONDS = 50.0


def pack(kind: bytes, number: bytes, context: bytes, text: bytes) -> bytes:
    return kind + number + len(context).to_bytes(4) + len(text).to_bytes(4) + context + text


def unpack_header(header: bytes) -> tuple[bytes, bytes, int, int]:
    return header[:1], header[1:9], int.from_bytes(header[9:13]), int.from_bytes(header[13:17])


class Link:
    """The way to the policy for one call. `line` stands in for a ticket's missing payload."""

    def __init__(self, ticket: Ticket, session: str = "", line: str = "") -> None:
        self._ticket = ticket
        self._call = ticket.payload, session, line
        self._pipes = _open_pipes(ticket)
        self._answer_here: Callable[[client.Request], client.Reply] | None = None

    def ask(self, kind: bytes, context: bytes, text: bytes) -> tuple[bytes, bytes]:
        """An answer's kind and text. Any failure is a refusal."""
        try:
            answer = self._through_pipes(kind, context, text)
            if answer is None:
                request = self._request(kind, context, text)
                words, outcome, _ = _through_socket(request) or self._in_this_process(request)
                answer = outcome.encode(), words.encode(errors="replace")
        except Exception as error:
            return REFUSED, f"toolveto could not check this: {error!r}".encode(errors="replace")
        return answer if answer[0] in (SAME, CHANGED) else (REFUSED, answer[1])

    def tell(self, kind: bytes, text: bytes) -> None:
        """Tell the resident process something that only matters while it has the call's pipes."""
        self._through_pipes(kind, b"", text)

    def close(self) -> None:
        for pipe in self._pipes or ():
            os.close(pipe)
        self._pipes = None

    def _through_pipes(
        self, kind: bytes, context: bytes, text: bytes
    ) -> tuple[bytes, bytes] | None:
        if self._pipes is None:
            return None
        questions, answers, _ = self._pipes
        number, deadline = os.urandom(8), time.monotonic() + PATIENCE_SECONDS
        try:
            write_all(questions, pack(kind, number, context, text), deadline)
            outcome, repeated, _, length = unpack_header(_read(answers, HEADER_BYTES, deadline))
            if repeated == number:  # Otherwise it is for an earlier filter, which was killed.
                return outcome, _read(answers, length, deadline)
        except (OSError, EOFError):
            pass
        self.close()
        return None

    def _request(self, kind: bytes, context: bytes, text: bytes) -> client.Request:
        ticket, question = self._ticket, marshal.dumps((*self._call, kind, context, text))
        argv, deadline = [*ticket.argv, client.FILTER], time.monotonic() + PATIENCE_SECONDS
        return argv, ticket.folder, dict(os.environ) | ticket.place, question, deadline

    def _in_this_process(self, request: client.Request) -> client.Reply:
        if FOLDER_VARIABLE in os.environ:
            raise ConnectionError("the program that holds the policy does not answer")
        if self._answer_here is None:
            # What a plugin prints must not be taken for the command's output.
            sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
            from toolveto_coding_agents._filter.answering import answerer_in_this_process

            self._answer_here = answerer_in_this_process()
        return self._answer_here(request)


def _open_pipes(ticket: Ticket) -> list[int] | None:
    """A call's pipes and the lock on them, unless they are out of reach or in use."""
    import fcntl  # Windows has none, and needs this module's messages.

    opened: list[int] = []
    try:
        if start := ticket.pipes:
            opened.append(os.open(start + QUESTIONS, os.O_WRONLY | os.O_NONBLOCK))
            opened.append(os.open(start + ANSWERS, os.O_RDONLY | os.O_NONBLOCK))
            opened.append(os.open(ticket.path, os.O_RDONLY))
            fcntl.flock(opened[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            return opened
    except OSError:
        for pipe in opened:
            os.close(pipe)
    return None


def _through_socket(request: client.Request) -> client.Reply | None:
    """The reply of a resident process that is running. One started here could be in a sandbox."""
    here = os.open(".", os.O_RDONLY)
    try:
        folder = os.environ.get(FOLDER_VARIABLE)
        name = os.path.join(folder, SOCKET) if folder else client.enter_socket_folder()
        connection = client.connect(name, PATIENCE_SECONDS)
    except OSError:
        return None
    finally:
        os.fchdir(here)
        os.close(here)
    try:
        body = marshal.dumps(request)
        connection.sendall(len(body).to_bytes(client.LENGTH_BYTES) + body)
        return client.receive(connection) if connection.recv(1) == client.ACCEPTED else None
    except (OSError, EOFError, ValueError):
        return None
    finally:
        connection.close()


def write_all(descriptor: int, data: bytes, deadline: float | None = None) -> None:
    """Write to a descriptor that may be non-blocking. Raises OSError."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            if not select.select([], [descriptor], [], _left(deadline))[1]:
                raise TimeoutError from None


def _read(descriptor: int, length: int, deadline: float) -> bytes:
    data = bytearray()
    while len(data) < length:
        if not select.select([descriptor], [], [], _left(deadline))[0]:
            raise TimeoutError
        if not (chunk := os.read(descriptor, min(length - len(data), 1 << 16))):
            raise EOFError
        data += chunk
    return bytes(data)


def _left(deadline: float | None) -> float | None:
    return deadline and max(deadline - time.monotonic(), 0)
