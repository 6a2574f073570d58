"""The loop: run the open calls, ask the model, and when it wants to finish, ask the guard."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import attrs

from toolveto_agent._telemetry import turn_span
from toolveto_agent._turn import calling, windows
from toolveto_agent._turn.context import ActiveAgent, CallContext
from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import OpenCall, Thread
from toolveto_agent._turn.windows import Prompter
from toolveto_agent.events import Complete, Outcome, Progress, ToolCall
from toolveto_agent.models.interface import Entry, ModelCall, Reply
from toolveto_common import json_text
from toolveto_tools import Shape

_OUTPUT_TRIES = 3
_CUT_OFF: dict[str, Outcome] = {"refusal": "refusal", "length": "token_limit"}


class InvalidOutput(Exception):
    """The model kept giving answers that do not fit the schema."""


@attrs.define
class Loop:
    """One thread's run of model requests and tool calls."""

    session: Session
    agent: ActiveAgent
    thread: Thread
    output: Shape | None = None
    _bad_outputs: int = 0

    async def run(self) -> Complete:
        """Run until the thread ends or parks. It can run again after an error."""
        with turn_span(self.agent.name, self.session.id, self.agent.guard) as span:
            complete = await self._run()
            span.record(outcome=complete.outcome)
            return complete

    async def _run(self) -> Complete:
        session, thread = self.session, self.thread
        batch = Batch(session, self.agent, thread)
        prompter = Prompter(session, self.agent, thread, self.output)
        if thread.is_finished or thread.last is None:
            text = session.window(thread)[-1].text if thread.is_finished else ""
            return Complete("done", text, self._read_output(text)[0])
        if not thread.calls and session.window(thread)[-1].role == "assistant":
            # Some providers refuse a conversation that ends with the model's own message.
            session.append(thread, Entry("user", "Go on.", is_note=True))
        while True:
            if thread.calls and not await batch.run():
                return Complete("interrupted")
            if thread.requests >= self.agent.settings.max_requests:
                thread.requests = 0  # Whoever resumes it means to allow as many again.
                return Complete("request_limit")
            reply = await prompter.next_reply()
            thread.requests += 1
            if reply.calls and reply.finish == "stop":
                batch.begin(reply)
                continue
            # The calls of a reply that was cut off may be cut off too, so none of them runs.
            if reply.text or reply.finish == "stop":
                session.append(thread, Entry("assistant", reply.text, thought=reply.thought))
            if reply.finish != "stop":
                return Complete(_CUT_OFF[reply.finish], reply.text)
            if complete := await self._try_to_finish(reply):
                thread.is_finished = True
                return complete

    async def _try_to_finish(self, reply: Reply) -> Complete | None:
        output, fault = self._read_output(reply.text)
        if fault:
            self._bad_outputs += 1
            self._send_back(f"That answer does not fit its schema: {fault}. Give only the JSON.")
            if self._bad_outputs >= _OUTPUT_TRIES:
                raise InvalidOutput(f"The model's answer does not fit its schema: {fault}.")
            return None
        state = self.session.state
        decision = await self.agent.guard.astop(
            self.session.id, user=state.user, agent=self.agent.name, cwd=state.cwd
        )
        if decision.verdict == "allow":
            return Complete("done", reply.text, output)
        self._send_back(f"The policy does not let you stop yet. {decision.message}")
        return None

    def _read_output(self, text: str) -> tuple[Any, str | None]:
        """The structured answer, or what is wrong with it."""
        if self.output is None:
            return None, None
        bare = text.strip().removeprefix("```json").strip("`")
        try:
            return self.output.read(json_text.parse(bare)), None
        except json_text.JsonError as error:
            return None, f"it {error}".removesuffix(".")
        except ValueError as error:
            return None, str(error)

    def _send_back(self, reason: str) -> None:
        self.session.append(self.thread, Entry("user", reason, is_note=True))
        shown = self.agent.masked(reason, self.session.id)
        self.session.emit(Progress(shown, worker=self.thread.worker))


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
        said = Entry("assistant", reply.text, calls, thought=reply.thought)
        self.session.append(self.thread, said, views)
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
            windows.hand_off(self.session, self.thread, calls, self.agent.toolbox)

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
