"""The calls of one reply: run in stages, and entered in the window together."""

import asyncio
import contextlib
from collections.abc import Sequence

import attrs

from toolveto_agent._turn import calling, windows
from toolveto_agent._turn.active_agent import ActiveAgent
from toolveto_agent._turn.call_context import CallContext
from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import OpenCall, Thread
from toolveto_agent.events import ToolCall
from toolveto_agent.models.interface import Entry, ModelCall, Reply
from toolveto_common import json_text


@attrs.frozen
class Batch:
    """The tool calls of one reply."""

    session: Session
    agent: ActiveAgent
    thread: Thread

    def begin(self, reply: Reply) -> None:
        number = self.session.state.message_count
        calls = _with_own_ids(reply.calls, self.session.window(self.thread), number)
        views = [self._view(f"call-{number}-{n}", call) for n, call in enumerate(calls, 1)]
        self.session.append(self.thread, Entry("assistant", reply.text, calls), views)
        self.thread.calls = list(map(OpenCall, calls, views))
        for view in views:
            self.session.emit(view)

    async def run(self) -> bool:
        """Run the calls in stages, and return False if one parks, which holds up the later ones."""
        contexts = {context.call.view.id: context for context in self._open_contexts()}
        for stage in await self.agent.executor.stages(map(calling.request_for, contexts.values())):
            together = [contexts[request.id or ""] for request in stage]
            if len(together) == 1:
                await self._advance(*together)
            else:
                await self._advance_all(together)
            if any(context.call.result is None for context in together):
                return False
        self._end()
        await self.session.save()
        return True

    async def abandon(self) -> None:
        """Pair each open call with a result, so that the conversation stays valid."""
        for context in self._open_contexts():
            await calling.abandon(context)
        self._end()

    def _open_contexts(self) -> list[CallContext]:
        calls = (call for call in self.thread.calls if call.result is None)
        return [CallContext(self.session, self.agent, self.thread, call) for call in calls]

    async def _advance_all(self, contexts: Sequence[CallContext]) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for context in contexts:
                    group.create_task(self._advance(context))
        except BaseExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _advance(self, context: CallContext) -> None:
        await calling.advance(context)
        # The end of the batch saves the last result.
        if any(call.result is None for call in self.thread.calls):
            await self.session.save()

    def _end(self) -> None:
        calls, self.thread.calls = self.thread.calls, []
        for call in calls:
            assert call.result is not None
            self.session.append(self.thread, call.result, [call.view], call.error_code)
        if self.agent.settings.hand_offs and any(call.hand_offs for call in calls):
            windows.hand_off(self.session, self.thread, calls)

    def _view(self, name: str, call: ModelCall) -> ToolCall:
        tool = self.agent.toolbox.get(call.name)
        args: dict[str, object] | str = call.arguments
        with contextlib.suppress(json_text.JsonError):
            parsed = json_text.parse(call.arguments or "{}")
            args = parsed if isinstance(parsed, dict) else args
        shown, worker = self.agent.masked(args, self.session.id), self.thread.worker
        if tool is None:
            return ToolCall(name, call.name, call.name, shown, worker=worker)
        title = tool.title_for(shown) if isinstance(shown, dict) else tool.name
        return ToolCall(name, tool.name, title, shown, tool.access, worker=worker)


def _with_own_ids(
    calls: Sequence[ModelCall], window: Sequence[Entry], number: int
) -> tuple[ModelCall, ...]:
    """The calls with unique ids, since some models reuse or omit them and providers object."""
    taken = {"", *(entry.call_id for entry in window)}
    renamed = []
    for position, call in enumerate(calls):
        own = f"call_{number}_{position}_{len(taken)}" if call.id in taken else call.id
        taken.add(own)
        renamed.append(attrs.evolve(call, id=own))
    return tuple(renamed)
