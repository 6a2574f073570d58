"""Tickets, by which the hook before a call tells the filter what it is about to run.

A ticket is a file in the state folder, which a sandboxed command can read but not write. It may be
left there for a day, so it holds none of the call's arguments.
"""

import marshal
import os
from _blake2 import blake2b  # `hashlib` loads OpenSSL, which is slow.

from toolveto_coding_agents._client import SUPERVISOR_FOLDER, is_supervised, pack, state_folder
from toolveto_coding_agents._filter.messages import REDACT, RESULT, require_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: Names the folder of a program whose own guard answers the filter, on a socket there.
FOLDER_VARIABLE, SOCKET = "TOOLVETO_FILTER_FOLDER", "filter.sock"

_VERSION = 1
_OPENING_CHARACTERS = 8
#: A text's length, its first characters and its digest, by which it is found in a longer one.
Trace = tuple[int, str, str]


class Ticket:
    """What the filter needs to know of one call. The defaults are for one that no hook has seen."""

    def __init__(
        self,
        argv: list[str],
        folder: str,
        call: "dict[str, Any]",
        questions: bytes = REDACT + RESULT,
        line_contains: Trace | None = None,
        pipes: str = "",
        socket: str = "",
        policy_variables: dict[str, str] | None = None,
        displaced: dict[str, str] | None = None,
        finishes_call: bool = False,
    ) -> None:
        #: The hook's arguments, folder and variables, with which any process finds the same policy.
        self.argv, self.folder, self.policy_variables = argv, folder, policy_variables or {}
        #: The fields of the call's `Event` that say whose it is and where it runs.
        self.call = call
        #: The kinds of question that the filter is to ask, and that will be answered.
        self.questions = questions
        self.line_contains = line_contains
        #: The start of the names of the call's pipes, and the socket of the process that made them.
        self.pipes, self.socket = pipes, socket
        #: The agent's own values of variables that the filter's settings displace.
        self.displaced = displaced or {}
        #: A result that the filter sends is recorded as the call's, and not only redacted.
        self.finishes_call = finishes_call
        #: The file that holds it, if any.
        self.path = ""

    def to_bytes(self) -> bytes:
        """The version, and then the constructor's arguments. A change to those is a new version."""
        call = self.argv, self.folder, self.call, self.questions, self.line_contains
        rest = self.pipes, self.socket, self.policy_variables, self.displaced, self.finishes_call
        return _VERSION.to_bytes() + marshal.dumps((*call, *rest), 4)

    def summary(self) -> bytes:
        """What a process that does not know the ticket needs of it, in a form that it can check."""
        call = [
            pack(name, *([value] if isinstance(value, str) else value))
            for name, value in self.call.items()
            if value is not None
        ]
        return pack(os.path.basename(self.path), self.questions, b"1" * self.finishes_call, *call)

    @classmethod
    def from_bytes(cls, data: bytes, path: str) -> "Ticket":
        """Raises ValueError for another version, which might ask for more than this one knows."""
        require_version(data[0] if data else None, _VERSION, f"ticket {path}".strip())
        ticket = cls(*marshal.loads(data[1:]))
        ticket.path = path
        return ticket


def tickets_folder() -> str:
    return SUPERVISOR_FOLDER if is_supervised() else os.path.join(state_folder(), "tickets")


def ticket_path(folder: str, group: str, call: str) -> str:
    return os.path.join(folder, f"{_digest(group)}-{_digest(call)}")


def trace_of(text: str) -> Trace | None:
    return (len(text), text[:_OPENING_CHARACTERS], _digest(text)) if text else None


def find_ticket(group: str, line: str) -> Ticket | None:
    """The group's ticket that says most of the line, and of those the newest. Raises ValueError."""
    folder = os.environ.get(FOLDER_VARIABLE) or tickets_folder()
    start, found, fault = f"{_digest(group)}-", [], None
    try:
        paths = [os.path.join(folder, n) for n in os.listdir(folder) if n.startswith(start)]
    except OSError:
        return None
    for path in paths:
        try:
            with open(path, "rb") as file:
                ticket = Ticket.from_bytes(file.read(), path)
                written = os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:  # Its call has just ended.
            continue
        except ValueError as error:
            fault = error
            continue
        if not ticket.line_contains:
            found.append((0, written, ticket))
        elif _is_in(ticket.line_contains, line):
            found.append((ticket.line_contains[0], written, ticket))
    length, _, best = max(found, key=lambda each: each[:2], default=(0, 0, None))
    if fault and not length:  # The one that could not be read may be this line's.
        raise fault
    return best


def _is_in(trace: Trace, line: str) -> bool:
    (length, opening, digest), at = trace, -1
    while (at := line.find(opening, at + 1)) >= 0:
        if _digest(line[at : at + length]) == digest:
            return True
    return False


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()
