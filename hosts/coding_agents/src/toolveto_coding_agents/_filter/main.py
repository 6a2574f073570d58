"""`toolveto-hook HOST --filter`, which the scripts that `install` writes put before a program."""

import os

from toolveto_coding_agents._filter.command import NOT_RUN, become, run_command
from toolveto_coding_agents._filter.link import write_all
from toolveto_coding_agents._filter.tickets import FOLDER_VARIABLE, SOCKET, Ticket, find_ticket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_USAGE = (
    "--filter takes `command SESSION CALL_ID PROGRAM...`, `ticketed` likewise, or `mcp PROGRAM...`"
)


def main(hook_argv: list[str], words: list[str], folder: str) -> "NoReturn":
    """Run the program in `words`. If the filter cannot, nothing is run or shown."""
    try:
        # The scripts set this so that Python does not add LC_CTYPE to the command's environment.
        os.environ.pop("PYTHONCOERCECLOCALE", None)
        own = os.environ.get(FOLDER_VARIABLE)
        unannounced = Ticket(hook_argv, folder, {}, socket=os.path.join(own, SOCKET) if own else "")
        match words:
            case ["command" | "ticketed" as mode, session, call_id, *argv] if argv:
                ticket = find_ticket(call_id or session, argv[-1])
                if ticket is None and mode == "ticketed":  # It is in a project with no hooks.
                    become(argv, dict(os.environ))
                unannounced.call["session"] = session
                run_command(argv, ticket or unannounced)
            case ["mcp", *argv] if argv:
                from toolveto_coding_agents._filter.mcp_server import run_server

                run_server(argv, unannounced)
        raise ValueError(_USAGE)
    except BaseException as error:
        write_all(2, os.fsencode(f"toolveto's filter failed: {type(error).__name__}: {error}\n"))
    finally:
        os._exit(NOT_RUN)
