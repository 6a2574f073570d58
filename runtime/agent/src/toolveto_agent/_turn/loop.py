"""The loop: run the open calls, ask the model, and when it wants to finish, ask the guard."""

from typing import Any

import attrs

from toolveto_agent._telemetry import turn_span
from toolveto_agent._turn.active_agent import ActiveAgent
from toolveto_agent._turn.batch import Batch
from toolveto_agent._turn.prompting import Prompter
from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import Thread
from toolveto_agent.events import Complete, Outcome, Progress
from toolveto_agent.models.interface import Entry, Reply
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
                session.append(thread, Entry("assistant", reply.text))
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
        self._send_back(f"The policy does not let you stop yet. {decision.reason}")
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
