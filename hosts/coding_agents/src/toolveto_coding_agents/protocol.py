"""A guard that speaks one coding agent's hook protocol."""

import asyncio
import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from toolveto import Guard, ToolvetoError
from toolveto_coding_agents._admitting import Admitter, OpenCalls, Refused
from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._calls import CallBuilder
from toolveto_coding_agents._events import BadEvent, Event, Json, McpFacts, Outcome, Pass
from toolveto_coding_agents._failing import refuse
from toolveto_coding_agents._finishing import Finisher
from toolveto_coding_agents._hearing import Echoes, own_words
from toolveto_coding_agents._mcp_clients.clients import CURSOR
from toolveto_coding_agents._mcp_clients.overlap import gateway_call
from toolveto_coding_agents._sessions import Sessions
from toolveto_common.hook_inbox import HookInbox

if TYPE_CHECKING:
    from toolveto_coding_agents._agents.claude_code.in_program import ProgramFilter

__all__ = ["Event", "HookHandler", "Json", "McpFacts", "Outcome"]

_UNHEARD = (
    "toolveto held this message back, since the policy needs it and it was not recorded: {} "
    "Run `toolveto doctor`, then send it again."
)


class HookHandler:
    """A guard that answers one coding agent's hook events.

    An ask goes to the guard's approver if it has one, and else to the host's own prompt. Where
    the host cannot prompt, the call is denied, and the user can approve it in `inbox`.

    `notice` is added to the reason for each denial and each ask.
    """

    def __init__(
        self,
        guard: Guard,
        host: str,
        user: str | None = None,
        notice: str = "",
        inbox: HookInbox | None = None,
    ) -> None:
        self._notice = notice
        self._agent = agent_named(host)
        self._builder = CallBuilder(guard, self._agent, user)
        self.sessions = Sessions(guard)
        self._echoes = Echoes(guard)
        open_calls = OpenCalls(guard)
        self._admitter = Admitter(self._agent, self._builder, open_calls, inbox)
        self.finisher = Finisher(self._builder, open_calls)
        self._filter: ProgramFilter | None = None

    def filter_output(self, environ: Mapping[str, str], owner: object) -> dict[str, str]:
        """Redact what Claude Code's hooks cannot, until `owner` is collected.

        Returns the variables to add to its environment, `environ`.
        """
        if os.name != "posix":
            return {}
        from toolveto_coding_agents._agents.claude_code.in_program import ProgramFilter

        self._filter = ProgramFilter(self, environ)
        weakref.finalize(owner, self._filter.close)
        return self._filter.variables

    async def answer(
        self, payload: Json, *, deadline: float | None = None, session: str | None = None
    ) -> Json:
        """The reply to one event. Any failure is the host's form of deny.

        A person is waited for until `deadline`, on the monotonic clock. `session` replaces the
        event's own.
        """
        agent = self._agent
        try:
            event = agent.read(payload)
            event = event._replace(session=session or event.session)
            if self._filter:
                return await self._filter.respond(event, payload, deadline)
            return (await self.respond(event, deadline)).reply
        except Exception as error:
            event = agent.outline(payload if isinstance(payload, dict) else {})
            return refuse(agent, event, f"toolveto could not check this: {cause_of(error)}")

    async def note_refusal(self, call_id: str, reason: str) -> None:
        """Log and refund a call that was let through, and that the host's own prompt refused."""
        await self.finisher.drop(call_id, reason)

    async def respond(
        self, event: Event, deadline: float | None, defers_asks: bool = False
    ) -> Outcome:
        """The reply, and what it means for a call. Raises BadEvent."""
        agent, builder = self._agent, self._builder
        if event.phase == "start":
            return Outcome({})
        if event.phase == "prompt":
            return Outcome(await self.hear(event, deadline, lambda: event.prompt))
        self._echoes.expect(event.scheduled)
        if event.phase == "stop" and event.parent_session:
            return Outcome({})  # The session goes on, and is held to its gates when it stops.
        event = self.sessions.rejoined(event)
        if event.phase == "stop":
            decision = await builder.guard.astop(event.session, **self._run_of(event))
            if decision.verdict != "deny" or event.is_aborted:
                return Outcome({})
            self._echoes.expect([decision.message])
            return Outcome(agent.keep_going(decision.message))
        is_cursors_mcp = event.mcp_names and agent.name == CURSOR.name
        behind = gateway_call(event, builder.guard) if is_cursors_mcp else None
        event = behind.event if behind else event
        if event.phase == "post":
            replacement = await self.finisher.finish(event)
            return Outcome(agent.replace(event, replacement) if replacement else {})
        if not event.is_hearsay:
            self.finisher.expect(event)
        if behind:
            call = await builder.strictest(event, agent.uses(event)[0])
            if await behind.is_left_to_gateway(builder.guard, call):
                return Outcome(agent.let_pass(event, Pass()), passing=Pass())
        try:
            passing = await self._admitter.admit(event, deadline, defers_asks)
        except Refused as refusal:
            reason = f"{refusal}{self._notice}"
            return Outcome(agent.deny(event, reason), reason)
        if passing.verdict == "ask":
            passing = passing._replace(reason=passing.reason + self._notice)
        return Outcome(agent.let_pass(event, passing), passing=passing)

    async def hear(self, event: Event, deadline: float | None, typed: Callable[[], str]) -> Json:
        """The reply to a prompt. `typed` gives its text, and is called only if a rule listens."""
        guard = self._builder.guard
        try:
            if guard.listens and (said := own_words(typed())) and not self._echoes.include(said):
                async with asyncio.timeout(deadline and deadline - time.monotonic()):
                    await guard.ahear(said, event.session, **self._run_of(event))
        except Exception as error:
            # Any other error's text may quote the message.
            cause = error if isinstance(error, ToolvetoError) else f"{type(error).__name__}."
            return self._agent.answer_prompt(_UNHEARD.format(cause))
        return self._agent.answer_prompt(None)

    def _run_of(self, event: Event) -> Json:
        return {
            "user": self._builder.user,
            "agent": event.agent,
            "cwd": event.cwd,
            "root": event.root,
            "context": {"host": self._agent.name},
        }


def cause_of(error: Exception) -> str:
    is_explained = isinstance(error, (BadEvent, ToolvetoError))
    return str(error) if is_explained else f"{type(error).__name__}: {error}"
