"""Before a tool runs: one answer for all that the event would do, kept for its later events."""

import hashlib
import json
import os
import time
from collections.abc import Callable

import attrs

from toolveto import STRICTNESS, Call, Decision, Guard, thaw
from toolveto_coding_agents._calls import CallBuilder
from toolveto_coding_agents._events import BadEvent, Event, Json, Pass
from toolveto_coding_agents._requesting import EventRequest, how_to_approve
from toolveto_coding_agents._uses import ToolUse, subject_of
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.hook_inbox import HookInbox
from toolveto_common.pending import BoundedTable, StoredCalls

# Open calls are only a cache. The result of a forgotten call still passes `post_tool`.
_MOST_OPEN_CALLS = 256
_TWIN_SECONDS = 60.0
_PAUSED = "coding-agent-paused"
_PAUSED_VERSION = 1
_PAUSED_SECONDS = 24 * 3600.0


@attrs.define(eq=False)
class OpenCall:
    """An event that was let through, with the decision on each of its calls."""

    event: Event
    uses: list[ToolUse]
    decisions: list[Decision]
    opened: float = attrs.Factory(time.monotonic)
    has_twin: bool = False

    def is_about(self, event: Event, uses: list[ToolUse]) -> bool:
        ids = {self.event.call_id, event.call_id} - {None}
        same_subjects = list(map(subject_of, self.uses)) == list(map(subject_of, uses))
        return self.event.session == event.session and len(ids) < 2 and same_subjects


class OpenCalls:
    """The open calls of one host. Those that are paused are noted in the guard's store too."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._calls = BoundedTable[OpenCall](_MOST_OPEN_CALLS)

    def add(self, call: OpenCall) -> bool:
        """Keep a call, and return False if it is paused and the store would not note that."""
        if self._calls.get(call.decisions[0].id):
            return True
        # The user may take long enough over the host's prompt for this process to leave.
        requests = [each.request_id for each in call.decisions if each.request_id]
        if requests and not self._stored(call.event).put(
            _key(call.uses), requests, _PAUSED_SECONDS
        ):
            return False
        self._calls.put(call.decisions[0].id, call)
        self._calls.drop_stale()
        return True

    def twin_of(self, event: Event, uses: list[ToolUse]) -> OpenCall | None:
        """The same call, just admitted under another of the host's events."""
        for _, call in reversed(self._calls.items()):
            is_waiting = not call.has_twin and time.monotonic() - call.opened < _TWIN_SECONDS
            is_other_event = call.event.name != event.name and _is_alike(call.uses[0], uses[0])
            if is_waiting and is_other_event and call.is_about(event, uses):
                call.has_twin = True
                return call
        return None

    def take(self, event: Event, uses: list[ToolUse]) -> OpenCall | None:
        """Remove the call that a result is for."""

        def is_meant(call: OpenCall) -> bool:
            has_id = event.call_id and call.event.call_id == event.call_id
            return (has_id and call.event.session == event.session) or call.is_about(event, uses)

        return self._take_newest(is_meant)

    def take_by_id(self, call_id: str) -> OpenCall | None:
        return self._take_newest(lambda call: call.event.call_id == call_id)

    def stored_requests(self, event: Event, uses: list[ToolUse]) -> list[str]:
        """The requests on which another process paused this call."""
        return list(self._stored(event).get(_key(uses)) or ())

    def _take_newest(self, is_meant: Callable[[OpenCall], object]) -> OpenCall | None:
        """Remove the newest match. An older one that looks the same was declined at the prompt."""
        keys = (key for key, call in reversed(self._calls.items()) if is_meant(call))
        return self._calls.pop(next(keys, None))

    def _stored(self, event: Event) -> StoredCalls:
        return StoredCalls(self._guard, _PAUSED, event.session)


def _is_alike(one: ToolUse, other: ToolUse) -> bool:
    """Whether two uses agree on the server and the folder, which a later event may know better."""
    folders = {os.path.normpath(each.cwd or "") for each in (one, other)}
    return one.tool == other.tool and (one.tool != "bash" or len(folders) == 1)


def _key(uses: list[ToolUse]) -> str:
    subjects = json.dumps([_PAUSED_VERSION, *map(subject_of, uses)], sort_keys=True)
    return hashlib.sha256(subjects.encode()).hexdigest()


class Refused(Exception):
    """A refusal of a call, with a message for the model."""


@attrs.frozen
class Admitter:
    """The judge of the events that come before a tool runs."""

    agent: CodingAgent
    builder: CallBuilder
    open_calls: OpenCalls
    #: Where an ask goes if neither the agent nor the guard can put it to anyone.
    inbox: HookInbox | None = None

    async def admit(self, event: Event, deadline: float | None, defers_asks: bool) -> Pass:
        """The pass for all of an event's calls. Raises Refused if any is not admitted."""
        uses = self.agent.uses(event)
        can_ask = self.agent.can_ask(event) or (defers_asks and self.agent.asks_later(event))
        can_ask = can_ask and not event.is_unhooked
        if twin := self.open_calls.twin_of(event, uses):
            passing = _passing(twin.decisions, None)
            if passing.verdict != "ask" or can_ask:
                return passing
        calls = [await self.builder.strictest(event, use) for use in uses]
        guard = self.builder.guard
        checked = [await guard.acheck(call) for call in calls] if len(calls) > 1 else []
        pauses = can_ask and guard.approver is None
        poll = None
        if self.inbox and not can_ask and guard.approver is None:
            poll = EventRequest(self.inbox, self.builder, event, calls, checked).poll
        admitted: dict[int, Decision] = {}
        try:
            for number, call in _strictest_first(calls, checked):
                decision = await guard.aadmit(
                    call,
                    wait=not pauses,
                    delivery_key=event.call_id and f"{event.call_id}/{number}",
                    timeout=None if poll else deadline and round(deadline - time.monotonic(), 1),
                    poll=poll,
                )
                if decision.verdict == "deny":
                    raise Refused(decision.message)
                if decision.verdict == "ask" and poll:
                    raise Refused(how_to_approve(decision))
                admitted[number] = decision
            decisions = [admitted[number] for number in range(len(calls))]
            new_input = await self._rewritten(event, uses, calls, decisions)
            if new_input is not None:
                uses = self.agent.uses(event._replace(input=new_input))
            if not self.open_calls.add(OpenCall(event, uses, decisions)):
                raise Refused("The paused call could not be kept in the store. Tell the user.")
        except BaseException as error:
            why = str(error) if isinstance(error, Refused) else "The call did not run."
            for decision in admitted.values():
                await guard.awithdraw(decision, why)
            raise
        passing = _passing(decisions, new_input)
        is_for_the_user = uses[0].tool == "ask_user" or event.tool in self.agent.consent_tools
        # An agent may take an allow for the user's own answer.
        return Pass(input=new_input) if is_for_the_user and passing.verdict == "allow" else passing

    async def _rewritten(
        self, event: Event, uses: list[ToolUse], calls: list[Call], decisions: list[Decision]
    ) -> Json | None:
        if all(d.call.args == call.args for d, call in zip(decisions, calls, strict=True)):
            return None
        if len(uses) == 1 and self.agent.can_rewrite(event) and not event.is_unhooked:
            [decision] = decisions
            new_input = self.agent.own_input(event, uses[0], thaw(decision.call.args))
            if new_input != event.input and await self._is_covered(event, new_input, decision):
                return new_input
        raise Refused(
            f"The policy rewrites this call, and this host cannot apply that to {event.tool}. "
            "Use another tool, or tell the user."
        )

    async def _is_covered(self, event: Event, new_input: Json, decision: Decision) -> bool:
        """Whether a rewritten input passes under both names of each argument."""
        try:
            use, *more = self.agent.uses(event._replace(input=new_input))
        except BadEvent:  # The arguments were read out of a patch.
            return False
        call = await self.builder.strictest(event, use)
        if more or (call.args == decision.call.args and call.cwd == decision.call.cwd):
            return not more
        again = await self.builder.guard.acheck(call)
        is_asked = {ask.rule for ask in again.asks} <= {ask.rule for ask in decision.asks}
        return again.verdict != "deny" and is_asked and again.call.args == call.args


def _strictest_first(calls: list[Call], checked: list[Decision]) -> list[tuple[int, Call]]:
    """The calls, numbered, the strictest first, so that the rest cost nothing if it is refused."""
    numbered = list(enumerate(calls))
    if checked:
        numbered.sort(key=lambda each: -STRICTNESS[checked[each[0]].verdict])
    return numbered


def _passing(decisions: list[Decision], new_input: Json | None) -> Pass:
    if asks := [each.message for each in decisions if each.verdict == "ask"]:
        return Pass("ask", " ".join(dict.fromkeys(asks)), new_input)
    # The kernel names an allowing rule only if it is from a trusted policy.
    if all(each.rule and not each.asks for each in decisions):
        return Pass("allow", decisions[0].reason, new_input)
    return Pass(input=new_input)
