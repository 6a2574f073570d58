"""Asking the client's user for approval, by elicitation."""

import asyncio
import itertools
import secrets

from toolveto import Allow, Decision, Deny, Guard
from toolveto_common import json_text
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.mcp.peers import Exchange
from toolveto_common.text import printable

METHOD = "elicitation/create"

_DEFAULT_SECONDS = 300.0
_MOST_SHOWN = 20_000
_BY = "mcp-client"
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Allow this call", "default": False}},
    "required": ["approve"],
}


def has_forms(capabilities: object) -> bool:
    declared = table_of(capabilities).get("elicitation")
    return isinstance(declared, dict) and (not declared or "form" in declared)


def seconds_for(guard: Guard, decision: Decision) -> float:
    return decision.timeout(
        guard.policies[0].root_settings.get("timeout_seconds", _DEFAULT_SECONDS)
    )


def question(guard: Guard, decision: Decision) -> Message:
    """The params of an elicitation. No argument can start a line of its own in it."""
    call = decision.call
    arguments = printable(json_text.dump_readable(guard.mask(call.args, session=call.session)))
    if (hidden := len(arguments) - _MOST_SHOWN) > 0:
        arguments = f"{arguments[:_MOST_SHOWN]}\n{hidden:,} more characters are not shown."
    heading = f"toolveto: allow {printable(call.tool)}?\n{printable(decision.reason)}"
    return {
        "mode": "form",
        "message": f"{heading}\nArguments: {arguments}",
        "requestedSchema": _FORM,
    }


def answer_in(result: object) -> Allow | Deny:
    """Only a ticked box approves, since some clients accept any form unseen."""
    form = table_of(result)
    if form.get("action") == "accept" and table_of(form.get("content")).get("approve") is True:
        return Allow(by=_BY)
    return Deny("The user did not approve it.", by=_BY)


class Questions:
    """The proxy's own requests to a client, under ids that the server cannot guess."""

    def __init__(self) -> None:
        self._prefix = f"toolveto-{secrets.token_hex(12)}-"
        self._numbers = itertools.count()
        self._open: dict[str, asyncio.Future[Message]] = {}

    async def ask(self, exchange: Exchange, params: Message, seconds: float) -> Allow | Deny:
        id = f"{self._prefix}{next(self._numbers)}"
        self._open[id] = response = asyncio.get_running_loop().create_future()
        exchange.send(messages.request(id, METHOD, params))
        # A little early, while the guard still has the request and can log why it was denied.
        patience = seconds - min(seconds / 5, 1.0)
        try:
            return answer_in((await asyncio.wait_for(response, patience)).get("result"))
        except TimeoutError:
            return Deny(f"No answer came within the {seconds:g} s timeout.")
        finally:
            if self._open.pop(id, None):
                exchange.send(messages.cancellation(id))

    def take(self, response: Message) -> bool:
        """False if the response is for the server."""
        id = str(response.get("id"))
        waiting = self._open.pop(id, None)
        if waiting and not waiting.done():
            waiting.set_result(response)
        return id.startswith(self._prefix)
