"""Tickets, by which the hook before a call tells the filter what it is about to run.

A ticket is a file in the state folder, which a sandboxed command can read but not write.
"""

import marshal
import os
import zlib

from toolveto_coding_agents._client import state_folder

_VERSION = 1
#: Names the folder of a program whose own guard answers the filter, on a socket there.
FOLDER_VARIABLE, SOCKET = "TOOLVETO_FILTER_FOLDER", "filter.sock"


class Ticket:
    """What the filter needs to know of one call."""

    def __init__(
        self,
        *,
        argv: list[str],
        folder: str,
        place: dict[str, str] | None = None,
        path: str = "",
        group: str = "",
        mark: str = "",
        payload: bytes = b"",
        pipes: str = "",
        variables: dict[str, str] | None = None,
        redacts: bool = True,
        judges: bool = False,
        judges_input: bool = False,
    ) -> None:
        self.path = path
        #: The variables of the hook that say where the project and its policy are.
        self.place = place or {}
        #: The hook's arguments, folder and stdin, with which any process finds the same policy.
        self.argv, self.folder, self.payload = argv, folder, payload
        #: See `FilterKey`.
        self.group, self.mark, self.judges = group, mark, judges
        #: The start of the names of the two pipes to the resident process.
        self.pipes = pipes
        #: The agent's own values of variables that the filter's settings displace.
        self.variables = variables or {}
        #: Whether a rule may change or withhold the call's output.
        self.redacts = redacts
        #: The command is a shell, which would run what is typed into it.
        self.judges_input = judges_input

    def to_bytes(self) -> bytes:
        return marshal.dumps((_VERSION, vars(self)))


def tickets_folder() -> str:
    return os.path.join(state_folder(), "tickets")


def ticket_path(folder: str, group: str, call: str) -> str:
    return os.path.join(folder, f"{_digest(group)}-{_digest(call)}")


def find_ticket(group: str, line: str) -> Ticket | None:
    """The newest ticket of the group whose mark is in the line."""
    folder = os.environ.get(FOLDER_VARIABLE) or tickets_folder()
    start, found = f"{_digest(group)}-", []
    try:
        names = [name for name in os.listdir(folder) if name.startswith(start)]
    except OSError:
        return None
    for name in names:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                version, fields = marshal.loads(file.read())
                written = os.fstat(file.fileno()).st_mtime_ns
        except (OSError, EOFError, ValueError):  # Another call's is being written or removed.
            continue
        if version == _VERSION and fields["group"] == group and fields["mark"] in line:
            found.append((written, fields))
    return Ticket(**max(found, key=lambda each: each[0])[1]) if found else None


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
