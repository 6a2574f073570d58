"""`toolveto-hook HOST --filter`, which the settings that `install` writes put before a program."""

import os

from toolveto_coding_agents._filter.command import NOT_RUN, run_command
from toolveto_coding_agents._filter.link import Link, write_all
from toolveto_coding_agents._filter.tickets import Ticket, find_ticket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_USAGE = "--filter takes `command SESSION CALL_ID PROGRAM...` or `mcp PROGRAM...`"


def main(hook_argv: list[str], words: list[str], folder: str) -> "NoReturn":
    """Run the program in `words`. If the filter cannot, nothing is run or shown."""
    try:
        # The scripts set this so that Python does not add LC_CTYPE to the command's environment.
        os.environ.pop("PYTHONCOERCECLOCALE", None)
        unannounced = Ticket(argv=hook_argv, folder=folder)
        match words:
            case ["command", session, call_id, *argv] if argv:
                ticket = find_ticket(call_id or session, argv[-1]) or unannounced
                os.environ.update(ticket.variables | dict(os.environ))
                run_command(argv, ticket, Link(ticket, session, argv[-1]))
            case ["mcp", *argv] if argv:
                from toolveto_coding_agents._filter.mcp_server import run_server

                run_server(argv, unannounced)
        raise ValueError(_USAGE)
    except BaseException as error:
        write_all(2, os.fsencode(f"toolveto's filter failed: {type(error).__name__}: {error}\n"))
    finally:
        os._exit(NOT_RUN)
