"""After a tool has run: what the model may see of its response."""

import asyncio

import attrs

from toolveto import ENVELOPE, Allow, Decision, Result, ToolError
from toolveto_coding_agents._calls import Caller
from toolveto_coding_agents._dialects import Event, Replacement
from toolveto_coding_agents._open_calls import OpenCalls
from toolveto_coding_agents._outputs import Output
from toolveto_coding_agents._saved_outputs import redact_saved_outputs
from toolveto_coding_agents._shapes import withheld
from toolveto_coding_agents._tools import Use, uses_of
from toolveto_common.pending import BoundedTable, PendingCall

_MOST_REMEMBERED = 8


@attrs.frozen
class Finisher:
    caller: Caller
    open_calls: OpenCalls
    _recent: BoundedTable[tuple[Event, asyncio.Future[Replacement | None]]] = attrs.field(
        init=False, factory=lambda: BoundedTable(_MOST_REMEMBERED)
    )

    async def finish(self, event: Event) -> Replacement | None:
        """None if nothing changes. A second delivery gets the same, and records nothing."""
        key = event.session, event.call_id
        earlier, outcome = self._recent.get(key) or (None, None)
        if outcome is None or earlier != event:
            outcome = asyncio.ensure_future(self._finish(event))
            if event.call_id:
                self._recent.put(key, (event, outcome))
                self._recent.drop_stale()
        # The tool has run, so this is recorded even if the hook goes away.
        return await asyncio.shield(outcome)

    def expect(self, event: Event) -> None:
        """A call is starting, so a result with its id will be a new one."""
        self._recent.pop((event.session, event.call_id))

    async def drop(self, call_id: str, reason: str) -> None:
        """Log a call that will not run as denied, and refund it."""
        known, guard = self.open_calls.take_by_id(call_id), self.caller.guard
        for decision in known.decisions if known else ():
            why = reason or "The host's prompt refused it."
            await PendingCall.of(guard, decision).withdraw(why, by=self.caller.host)

    async def _finish(self, event: Event) -> Replacement | None:
        uses, output = uses_of(event), Output(event)
        error = _error_of(event, uses[0], output)
        result = output.result(error)
        for pending in await self._pending_calls(event, uses):
            result = attrs.evolve(await pending.finish(result), shown_as_text=result.shown_as_text)
        await redact_saved_outputs(self.caller.guard, pending.call, event)
        if _content_of(result) == _content_of(output.result(error)):
            return None
        if result.error and result.data is None:
            return withheld(event, result.error.message)
        replacement = output.replaced(result)
        if result.error and event.error:
            text = "\n".join(dict.fromkeys([result.error.message, replacement.text]))
            return replacement._replace(text=text)
        return replacement

    async def _pending_calls(self, event: Event, uses: list[Use]) -> list[PendingCall]:
        """The calls that a result ends. One that was paused was approved, since the tool ran."""
        guard = self.caller.guard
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
            return [PendingCall(guard, call) for call in calls]
        if not (known and known.is_about(event, uses)):
            # Another hook may have changed the input, and it is what ran that counts.
            earlier = [attrs.evolve(d, call=call) for d, call in zip(earlier, calls, strict=True)]
        return [PendingCall.of(guard, each) for each in earlier]

    async def _resume(self, request_id: str) -> Decision:
        return await self.caller.guard.aresume(request_id, Allow(by=self.caller.host))


def _error_of(event: Event, use: Use, output: Output) -> ToolError | None:
    if event.error:
        return ToolError(message=event.error)
    if use.tool == "bash" and (status := output.exit_status()):
        return ToolError(message=f"The command exited with status {status}.")
    if isinstance(event.response, dict) and event.response.get("interrupted") is True:
        return ToolError("cancelled", "The tool was interrupted.")
    if isinstance(event.response, dict) and event.response.get("isError") is True:
        return ToolError(message="The tool reported an error.")
    return None


def _content_of(result: Result) -> tuple[object, ...]:
    """All that goes back to the host. A rule's own notes in the metadata do not."""
    return result.data, result.error, result.metadata.get(ENVELOPE)
