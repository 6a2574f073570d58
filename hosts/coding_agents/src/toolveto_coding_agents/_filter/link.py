"""The three ways by which the filter's questions reach the policy.

An agent's sandbox may forbid sockets, so a command has two named pipes to the resident process.
Failing those there is that process's socket, and failing that the filter loads the policy itself.
Inside `toolveto run`, the pipes and the socket are its supervisor's, and there is no third way.
"""

import os
import select
import sys
import time

from toolveto_coding_agents import _client as client
from toolveto_coding_agents._filter import messages
from toolveto_coding_agents._filter.messages import CHANGED, CLAIM, PATIENCE_SECONDS, REFUSED, SAME
from toolveto_coding_agents._filter.tickets import FOLDER_VARIABLE, Ticket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: A process that has not taken a question by then is stuck, and is passed over.
_TAKING_SECONDS = 3.0
_RETRY_SECONDS = 0.002


class Link:
    """The way to the policy for one call. `line` is what the filter runs, if it is a command."""

    def __init__(self, ticket: Ticket, line: str = "") -> None:
        self._ticket, self._line = ticket, line
        self._pipes: list[int] = []
        self._answer_here: Callable[[client.Request], client.Reply] | None = None
        if ticket.pipes:
            try:
                self._claim_pipes()
            except OSError:
                self._close_pipes()

    def ask(self, kind: bytes, context: bytes, text: bytes) -> tuple[bytes, bytes]:
        """An answer's kind and text. Any failure is a refusal."""
        try:
            answer = self.through_pipes(kind, context, text) or self._otherwise(kind, context, text)
        except Exception as error:
            return REFUSED, f"toolveto could not check this: {error}".encode(errors="replace")
        return answer if answer[0] in (SAME, CHANGED) else (REFUSED, answer[1])

    def through_pipes(self, kind: bytes, context: bytes, text: bytes) -> tuple[bytes, bytes] | None:
        """The answer over the pipes. None if there are none, or they have stopped working."""
        if not self._pipes:
            return None
        (questions, answers), now = self._pipes, time.monotonic()
        try:
            write_all(questions, messages.pack(kind, context, text), now + _TAKING_SECONDS)
            _read(answers, len(client.ACCEPTED), now + _TAKING_SECONDS)
            header = _read(answers, messages.HEADER_BYTES, now + PATIENCE_SECONDS)
            outcome, _, length = messages.unpack_header(header)
            return outcome, _read(answers, length, now + PATIENCE_SECONDS)
        except (OSError, EOFError, ValueError):
            self._close_pipes()
            return None

    def _claim_pipes(self) -> None:
        """Open the pipes, whose names are then removed, before the command can get at them."""
        deadline = time.monotonic() + _TAKING_SECONDS
        with open(self._ticket.path, "rb") as lock:
            while not _is_locked_now(lock.fileno()):  # A skill's commands share a ticket.
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(_RETRY_SECONDS)
            for end, mode in ((messages.QUESTIONS, os.O_WRONLY), (messages.ANSWERS, os.O_RDONLY)):
                self._pipes.append(os.open(self._ticket.pipes + end, mode | os.O_NONBLOCK))
            self.through_pipes(CLAIM, b"", os.fsencode(self._line))

    def _close_pipes(self) -> None:
        while self._pipes:
            os.close(self._pipes.pop())

    def _otherwise(self, kind: bytes, context: bytes, text: bytes) -> tuple[bytes, bytes]:
        ticket, deadline = self._ticket, time.monotonic() + PATIENCE_SECONDS
        question = client.pack(ticket.summary(), self._line, kind, context, text)
        body = messages.VERSION.to_bytes() + question
        environ = dict(os.environ) | ticket.policy_variables
        request = [*ticket.argv, client.FILTER], ticket.folder, environ, body, deadline
        reply = None
        if client.is_supervised() and FOLDER_VARIABLE not in os.environ:
            reply = client.from_supervisor(request)
        elif not self._answer_here:
            reply = _through_socket(ticket.socket, request)
        answer = (reply or self._in_this_process(request))[0].encode(errors="replace")
        return answer[:1], answer[1:]

    def _in_this_process(self, request: client.Request) -> client.Reply:
        if FOLDER_VARIABLE in os.environ:
            raise ConnectionError("the program that holds the policy does not answer")
        if self._answer_here is None:
            # What a plugin prints must not be taken for the command's output.
            sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
            os.environ.update(self._ticket.policy_variables)
            if sys.flags.no_site:
                import site

                site.main()
            from toolveto_coding_agents._service import answerer_in_a_sandbox

            self._answer_here = answerer_in_a_sandbox()
        return self._answer_here(request)


def _is_locked_now(descriptor: int) -> bool:
    import fcntl  # Windows has none.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _through_socket(path: str, request: client.Request) -> client.Reply | None:
    """The reply of a resident process that is running. One started here could be in a sandbox."""
    here = os.open(".", os.O_RDONLY)
    try:
        connection = client.connect(client.enter_socket_folder(path), _TAKING_SECONDS)
        return client.exchange(connection, request, PATIENCE_SECONDS)
    except (OSError, EOFError, ValueError):
        return None
    finally:
        os.fchdir(here)
        os.close(here)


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
