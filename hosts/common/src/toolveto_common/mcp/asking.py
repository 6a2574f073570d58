"""Asking an MCP client's user to approve a call, in both eras of the protocol.

A client with a session is sent an elicitation. A stateless one gets an unfinished result, and
repeats the call with its user's answer. Each repeat is a round.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar, cast

from toolveto import Allow, Decision, Deny, Guard
from toolveto_common import json_text
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.pending import PendingCall, PendingCalls
from toolveto_common.serving.workers import in_thread
from toolveto_common.text import printable

T = TypeVar("T")

#: Sends the client an elicitation with these params, and gives its result, or None if it failed.
Elicit = Callable[[Message], Awaitable[object]]

METHOD = "elicitation/create"
STATE = "requestState"
RESPONSES = "inputResponses"
#: How the states that toolveto hands out start, which tells them from a server's own.
STATE_PREFIX = "toolveto."

_APPROVAL = "toolveto_approval"
_MOST_ROUNDS = 1000
_MOST_SHOWN = 20_000
_BY = "mcp-client"
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Allow this call", "default": False}},
    "required": ["approve"],
}


class StaleRound(Exception):
    """A request's state does not stand for a round of this call."""


def asks_the_client(guard: Guard, capabilities: object) -> bool:
    """Whether an ask goes to the client: the policy has no approver, and the client has forms."""
    return guard.approver is None and has_forms(capabilities)


def has_forms(capabilities: object) -> bool:
    declared = table_of(capabilities).get("elicitation")
    return isinstance(declared, dict) and (not declared or "form" in declared)


async def ask_until_settled(guard: Guard, decision: Decision, elicit: Elicit) -> Decision:
    """The allow or the denial that a decision becomes, by asking a client that has a session."""
    while decision.verdict == "ask":
        request_id, seconds = str(decision.request_id), guard.timeout_for(decision)
        try:
            question = await in_thread(_question, guard, decision)
            # The wait ends early, while the guard still has the request and can log the reason.
            async with asyncio.timeout(seconds - min(seconds / 5, 1.0)):
                answer = _answer_in(await elicit(question))
        except TimeoutError:
            answer = Deny(f"No answer came within the {seconds:g} s timeout.", how="timeout")
        except asyncio.CancelledError:
            await guard.aresume(request_id, Deny("The call was cancelled.", how="cancelled"))
            raise
        decision = await guard.aresume(request_id, answer)
    return decision


class Rounds(Generic[T]):
    """Calls that a stateless client is to repeat. It gets a random state, which it cannot forge.

    A `subject` is whatever must be the same in the repeat: the caller, the tool and its arguments.
    """

    def __init__(self, lifetime_seconds: float) -> None:
        self.calls = PendingCalls[tuple[object, T]](_MOST_ROUNDS, lifetime_seconds=lifetime_seconds)

    async def begin(self, subject: object, pending: PendingCall, details: T) -> str:
        """Keep a call for its next round, and return the state for the client to send back."""
        state = STATE_PREFIX + secrets.token_urlsafe(24)
        await self.calls.add(state, pending, (subject, details), subject, details)
        return state

    async def ask(self, subject: object, guard: Guard, paused: Decision, details: T) -> Message:
        """The unfinished result that asks the client's user about a paused call."""
        state = await self.begin(subject, PendingCall.of(guard, paused), details)
        await self.calls.abandon_stale()
        question = {"method": METHOD, "params": await in_thread(_question, guard, paused)}
        return {
            "resultType": "input_required",
            "inputRequests": {_APPROVAL: question},
            STATE: state,
        }

    async def take(self, subject: object, state: str) -> tuple[PendingCall, T]:
        """The call that a repeat continues, with its details. Raises StaleRound a second time."""
        await self.calls.abandon_stale()
        pending, (began, details) = self.calls.get(state) or (None, (None, None))
        if pending is None or began != subject:
            raise StaleRound(
                "This requestState is unknown, has expired, was already used or belongs to "
                "another call. Make the call again without it."
            )
        self.calls.pop(state)
        return pending, cast(T, details)


async def resume(paused: PendingCall, params: Message) -> Decision:
    """Answer a paused call with what the user said in the params of its repeat."""
    answer = _answer_in(table_of(params.get(RESPONSES)).get(_APPROVAL))
    return await paused.guard.aresume(str(paused.request_id), answer)


def _question(guard: Guard, decision: Decision) -> Message:
    """The params of an elicitation. No argument can start a line of its own in it."""
    call = decision.call
    masked = guard.mask(call.args, session=call.session, user=call.user, context=call.context)
    arguments = printable(json_text.dump_readable(masked))
    if (hidden := len(arguments) - _MOST_SHOWN) > 0:
        arguments = f"{arguments[:_MOST_SHOWN]}\n{hidden:,} more characters are not shown."
    heading = f"toolveto: allow {printable(call.tool)}?\n{printable(decision.message)}"
    return {
        "mode": "form",
        "message": f"{heading}\nArguments: {arguments}",
        "requestedSchema": _FORM,
    }


def _answer_in(result: object) -> Allow | Deny:
    """The answer in a form. Only a ticked box approves, since some clients accept any form."""
    form = table_of(result)
    if form.get("action") == "accept" and table_of(form.get("content")).get("approve") is True:
        return Allow(by=_BY)
    return Deny("The user did not approve it.", by=_BY)
