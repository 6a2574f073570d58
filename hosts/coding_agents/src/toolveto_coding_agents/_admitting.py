"""Before a tool runs: one answer for all that the event would do."""

import time

import attrs

from toolveto import Call, Decision, thaw
from toolveto_coding_agents._dialects import BadEvent, Dialect, Event, Json, Pass
from toolveto_coding_agents._open_calls import OpenCall, OpenCalls
from toolveto_coding_agents._tools import CallBuilder, ToolUse, own_input, uses_of

_NO_WAY_TO_ASK = (
    ' This host cannot ask here. The user can do it themselves, or put via = "inbox" under'
    " [approvals] in their policy."
)


class Refused(Exception):
    """A refusal of a call, with a message for the model."""


@attrs.frozen
class Admitter:
    """The judge of the events that come before a tool runs."""

    dialect: Dialect
    builder: CallBuilder
    open_calls: OpenCalls

    async def admit(self, event: Event, deadline: float | None, defers_asks: bool) -> Pass:
        """The pass for all of an event's calls. Raises Refused if any is not admitted."""
        uses = uses_of(event)
        can_ask = self.dialect.can_ask(event) or (defers_asks and self.dialect.asks_later(event))
        if twin := self.open_calls.twin_of(event, uses):
            passing = _passing(twin.decisions, None)
            if passing.verdict == "ask" and not can_ask:
                raise Refused(passing.reason + _NO_WAY_TO_ASK)
            return passing
        calls = [await self.builder.strictest(event, use) for use in uses]
        pauses = can_ask and self.builder.guard.approver is None
        admitted: dict[int, Decision] = {}
        try:
            for number, call in await self._denied_first(calls):
                decision = await self.builder.guard.aadmit(
                    call,
                    wait=not pauses,
                    delivery_key=event.call_id and f"{event.call_id}/{number}",
                    timeout=deadline and round(deadline - time.monotonic(), 1),
                )
                if decision.verdict == "deny":
                    is_unasked = decision.asks and not (can_ask or self.builder.guard.approver)
                    raise Refused(decision.message + (_NO_WAY_TO_ASK if is_unasked else ""))
                admitted[number] = decision
            decisions = [admitted[number] for number in range(len(calls))]
            new_input = await self._rewritten(event, uses, calls, decisions)
            if new_input is not None:
                uses = uses_of(event._replace(input=new_input))
            if not self.open_calls.add(OpenCall(event, uses, decisions)):
                raise Refused("The paused call could not be kept in the store. Tell the user.")
        except BaseException as error:
            why = str(error) if isinstance(error, Refused) else "The call did not run."
            for decision in admitted.values():
                await self.builder.guard.awithdraw(decision, why)
            raise
        return _passing(decisions, new_input)

    async def _denied_first(self, calls: list[Call]) -> list[tuple[int, Call]]:
        """The calls, numbered, with a denied one first so that the rest cost nothing."""
        numbered = list(enumerate(calls))
        if len(calls) > 1:
            for number, call in numbered:
                if (await self.builder.guard.acheck(call)).verdict == "deny":
                    return [numbered.pop(number), *numbered]
        return numbered

    async def _rewritten(
        self, event: Event, uses: list[ToolUse], calls: list[Call], decisions: list[Decision]
    ) -> Json | None:
        if all(d.call.args == call.args for d, call in zip(decisions, calls, strict=True)):
            return None
        if len(uses) == 1 and self.dialect.can_rewrite(event):
            [decision] = decisions
            new_input = own_input(event, uses[0], thaw(decision.call.args))
            if new_input != event.input and await self._is_covered(event, new_input, decision):
                return new_input
        raise Refused(
            f"The policy rewrites this call, and this host cannot apply that to {event.tool}. "
            "Use another tool, or tell the user."
        )

    async def _is_covered(self, event: Event, new_input: Json, decision: Decision) -> bool:
        """Whether a rewritten input passes under both names of each argument."""
        try:
            use, *more = uses_of(event._replace(input=new_input))
        except BadEvent:  # The arguments were read out of a patch.
            return False
        call = await self.builder.strictest(event, use)
        if more or (call.args == decision.call.args and call.cwd == decision.call.cwd):
            return not more
        again = await self.builder.guard.acheck(call)
        is_asked = {ask.rule for ask in again.asks} <= {ask.rule for ask in decision.asks}
        return again.verdict != "deny" and is_asked and again.call.args == call.args


def _passing(decisions: list[Decision], new_input: Json | None) -> Pass:
    if asks := [each.message for each in decisions if each.verdict == "ask"]:
        return Pass("ask", " ".join(dict.fromkeys(asks)), new_input)
    # The kernel names an allowing rule only if it is from a trusted policy.
    if all(each.rule and not each.asks for each in decisions):
        return Pass("allow", decisions[0].reason, new_input)
    return Pass(input=new_input)
