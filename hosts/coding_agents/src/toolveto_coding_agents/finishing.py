"""After a tool has run: what the model may see of its response."""

import asyncio
from collections import OrderedDict

import attrs

from toolveto import Allow, Decision, Result, ToolError, thaw
from toolveto_coding_agents.calls import Caller
from toolveto_coding_agents.dialects import Event, Replacement
from toolveto_coding_agents.open_calls import OpenCalls
from toolveto_coding_agents.outputs import Output, text_of
from toolveto_coding_agents.tools import Use, uses_of

_MOST_REMEMBERED = 8
_UNSEEN = "The host ran this call, and this process did not see it admitted."


@attrs.frozen
class Finisher:
    caller: Caller
    open_calls: OpenCalls
    _recent: OrderedDict[object, tuple[Event, asyncio.Future[Replacement | None]]] = attrs.field(
        init=False, factory=OrderedDict
    )

    async def finish(self, event: Event) -> Replacement | None:
        """None if nothing changes. A second delivery gets the same, and records nothing."""
        key = event.session, event.call_id
        earlier, outcome = self._recent.get(key, (None, None))
        if outcome is None or earlier != event:
            outcome = asyncio.ensure_future(self._finish(event))
            if event.call_id:
                self._recent[key] = event, outcome
            if len(self._recent) > _MOST_REMEMBERED:
                self._recent.popitem(last=False)
        # The tool has run, so this is recorded even if the hook goes away.
        return await asyncio.shield(outcome)

    def expect(self, event: Event) -> None:
        """A call is starting, so a result with its id will be a new one."""
        self._recent.pop((event.session, event.call_id), None)

    async def _finish(self, event: Event) -> Replacement | None:
        uses, output = uses_of(event), Output.of(event)
        result = raw = _as_result(event, uses[0], output)
        for decision in await self._decisions(event, uses):
            result = await self.caller.guard.afinish(decision, result)
        envelope = result.metadata.get("envelope")
        if (result.data, result.error, envelope) == (raw.data, raw.error, output.envelope):
            return None
        if result.error and result.data is None:
            return output.withheld(result.error.message)
        replacement = output.replaced(result.data, thaw(envelope))
        if result.error and event.error:
            text = "\n".join(dict.fromkeys([result.error.message, text_of(result.data)]))
            return replacement._replace(text=text)
        return replacement

    async def _decisions(self, event: Event, uses: list[Use]) -> list[Decision]:
        """That the tool ran shows that the user said yes at the host's prompt, if there was one."""
        calls = [self.caller.call(event, use) for use in uses]
        known = self.open_calls.take(event, uses)
        if known is None:
            requests = self.open_calls.stored_requests(event, uses)
            earlier = [await self._resume(each) for each in requests]
        else:
            earlier = [
                await self._resume(each.request_id) if each.request_id else each
                for each in known.decisions
            ]
        if len(earlier) != len(calls) or any(each.verdict != "allow" for each in earlier):
            return [Decision("allow", call, reason=_UNSEEN) for call in calls]
        if known and known.is_about(event, uses):
            return earlier
        # Another hook may have changed the input, and it is what ran that counts.
        return [attrs.evolve(each, call=call) for each, call in zip(earlier, calls, strict=True)]

    async def _resume(self, request_id: str) -> Decision:
        return await self.caller.guard.aresume(request_id, Allow(by=self.caller.host))


def _as_result(event: Event, use: Use, output: Output) -> Result:
    error = None
    if event.error:
        error = ToolError(message=event.error)
    elif use.tool == "bash" and (status := output.exit_status):
        error = ToolError(message=f"The command exited with status {status}.")
    elif isinstance(event.response, dict) and event.response.get("interrupted") is True:
        error = ToolError("cancelled", "The tool was interrupted.")
    elif isinstance(event.response, dict) and event.response.get("isError") is True:
        error = ToolError(message="The tool reported an error.")
    envelope = output.envelope
    return Result(output.data, error, {} if envelope is None else {"envelope": envelope})
