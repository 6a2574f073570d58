"""Running a stdio MCP server behind the filter, which judges each tool's result as it passes.

Calls are left to the hook, and every other line passes as it is.
"""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

from toolveto_coding_agents._filter.command import exit_as, pass_on, start
from toolveto_coding_agents._filter.link import Link, write_all
from toolveto_coding_agents._filter.messages import REFUSED, RESULT, SAME
from toolveto_coding_agents._filter.tickets import Ticket, find_ticket

_METHODS = ("tools/call", "resources/read")
_INTERNAL_ERROR = -32603
_LAST_REPLY_SECONDS = 5.0


def run_server(argv: list[str], unannounced: Ticket) -> NoReturn:
    """Run the server, and end as it does. `unannounced` is for a call that no hook has seen."""
    (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
    child = start(argv, dict(os.environ), {0: its_input, 1: its_output})
    os.close(its_input)
    os.close(its_output)
    pass_on((signal.SIGTERM, signal.SIGHUP, signal.SIGINT), child)
    relay = _Relay(unannounced)
    threading.Thread(target=relay.send, args=(requests,), daemon=True).start()
    receiving = threading.Thread(target=relay.receive, args=(replies,), daemon=True)
    receiving.start()
    _, status = os.waitpid(child, 0)
    receiving.join(_LAST_REPLY_SECONDS)
    exit_as(status)


class _Relay:
    """The two directions of one connection."""

    def __init__(self, unannounced: Ticket) -> None:
        self._unannounced = unannounced
        #: The parameters of each request whose reply is to be judged, by the request's id.
        self._open: dict[str, Any] = {}

    def send(self, requests: int) -> None:
        try:
            with contextlib.suppress(BrokenPipeError):
                for line in _lines(0):
                    message = _message(line)
                    if message.get("method") in _METHODS and "id" in message:
                        self._open[str(message["id"])] = message.get("params")
                    write_all(requests, line)
        finally:
            os.close(requests)

    def receive(self, replies: int) -> None:
        try:
            with contextlib.suppress(BrokenPipeError):
                for line in _lines(replies):
                    write_all(1, self._judged(line) if self._open else line)
        finally:
            os.close(replies)

    def _judged(self, line: bytes) -> bytes:
        message = _message(line)
        if "method" in message or str(message.get("id")) not in self._open:
            return line
        params = _table(self._open.pop(str(message.get("id"))))
        has_failed = "error" in message or _table(message.get("result")).get("isError")
        call = json.dumps([params.get("name", "read_resource"), _table(params.get("arguments"))])
        try:
            ticket = _ticket_for(params)
            if not (ticket or has_failed):  # The hook can judge a success by itself.
                return line
            outcome, text = Link(ticket or self._unannounced).ask(RESULT, call.encode(), line)
        except ValueError as error:
            outcome, text = REFUSED, os.fsencode(f"toolveto could not check this: {error}")
        if outcome == REFUSED:
            fault = {"code": _INTERNAL_ERROR, "message": text.decode(errors="replace")}
            text = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "error": fault}).encode()
        return line if outcome == SAME else text + b"\n"


def _ticket_for(params: dict[str, Any]) -> Ticket | None:
    """Each agent puts the id that its hooks give a call somewhere in the request's `_meta`."""
    ids = (each for each in _table(params.get("_meta")).values() if isinstance(each, str))
    tickets = (find_ticket(each, "") for each in ids)
    return next((each for each in tickets if each and RESULT in each.questions), None)


def _lines(descriptor: int) -> Iterator[bytes]:
    with open(descriptor, "rb", closefd=False) as stream:
        yield from stream


def _message(line: bytes) -> dict[str, Any]:
    try:
        return _table(json.loads(line.decode("utf-8-sig", "replace")))
    except (ValueError, RecursionError):
        return {}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
