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
from toolveto_coding_agents._filter.link import REFUSED, RESULT, SAME, Link, write_all
from toolveto_coding_agents._filter.tickets import Ticket, find_ticket

#: Where in a request's `_meta` agents put the id that their hooks give the call.
_CALL_ID_KEYS = ("claudecode/toolUseId", "callId")
_METHODS = ("tools/call", "resources/read")
_INTERNAL_ERROR = -32603
_LAST_REPLY_SECONDS = 5.0


def run_server(argv: list[str], unannounced: Ticket) -> NoReturn:
    """Run the server, and end as it does. `unannounced` is for a call that no hook has seen."""
    (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
    child = start(argv, {0: its_input, 1: its_output})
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
        call_id = next(filter(None, map(_table(params.get("_meta")).get, _CALL_ID_KEYS)), None)
        ticket = find_ticket(str(call_id), "") if call_id else None
        has_failed = "error" in message or _table(message.get("result")).get("isError")
        if not (ticket or has_failed):  # The hook can judge a success by itself.
            return line
        call = json.dumps([params.get("name", "read_resource"), _table(params.get("arguments"))])
        with contextlib.closing(Link(ticket or self._unannounced)) as link:
            outcome, text = link.ask(RESULT, call.encode(), line)
        if outcome == REFUSED:
            error = {"code": _INTERNAL_ERROR, "message": text.decode(errors="replace")}
            text = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "error": error}).encode()
        return line if outcome == SAME else text + b"\n"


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
