"""One session. A prompt lasts through every pause, until the work ends or needs a typed answer."""

import asyncio
from collections.abc import Callable
from typing import Any

from acp import schema

from toolveto_agent import Agent, Snapshot, Turn, UnknownSession, events
from toolveto_agent._frontends.acp.asking import (
    REJECT_ONCE,
    Asker,
    NoAnswer,
    as_message,
    from_message,
)
from toolveto_agent._frontends.acp.requests import UserPrompt, busy, failed, invalid
from toolveto_agent._frontends.acp.view import View

_STOP_REASONS: dict[events.Outcome, schema.StopReason] = {
    "done": "end_turn",
    "interrupted": "end_turn",
    "cancelled": "cancelled",
    "refusal": "refusal",
    "token_limit": "max_tokens",
    "request_limit": "max_turn_requests",
}
_COMMANDS = schema.AvailableCommandsUpdate(
    available_commands=[
        schema.AvailableCommand(name="continue", description="Go on with unfinished work"),
        schema.AvailableCommand(name="dismiss", description="Cancel what waits for an answer"),
    ],
)


class Session:
    """One session that an editor has open."""

    def __init__(self, agent: Agent, view: View, user: str | None, has_forms: bool) -> None:
        self._agent, self._view, self._user = agent, view, user
        self._id = view.session
        self._asker = Asker(view, has_forms)
        self._pending: list[events.Interrupt] = []
        self._idle = asyncio.Event()
        self._idle.set()
        self._is_cancelled = False
        #: Ends the turn or the request that a prompt is waiting for.
        self._abort: Callable[[], object] = lambda: None
        self._has_offered_commands = False

    def require_idle(self) -> None:
        if not self._idle.is_set():
            raise busy(f"the session {self._id} is at work. Wait for it, or cancel it.")

    async def replay(self) -> None:
        """Show the session so far. It asks nothing, since only a prompt's work can be stopped."""
        snapshot = await self._agent.load(self._id, user=self._user)
        if snapshot.cwd not in (None, str(self._view.folder)):
            raise invalid(f"the session {self._id} began in {snapshot.cwd}. Load it with that cwd.")
        plan = [events.Plan(tuple(snapshot.plan))] if snapshot.plan else []
        for event in (*snapshot.transcript, *plan, *snapshot.interrupts):
            await self._view.show(event)
        await self._view.hold_open_calls()
        await self._offer_commands()
        if snapshot.interrupts and not self._asker.can_ask(snapshot.interrupts[0]):
            await self._view.say(as_message(snapshot.interrupts[0]))
        elif not snapshot.is_finished:
            await self._view.say("\n\nThis work is unfinished. Send /continue to go on with it.\n")

    async def prompt(self, prompt: UserPrompt) -> schema.PromptResponse:
        self.require_idle()
        self._idle.clear()
        self._is_cancelled = False
        try:
            await self._offer_commands()
            outcome = await self._respond(prompt)
        finally:
            self._idle.set()
        return schema.PromptResponse(
            stop_reason="cancelled" if self._is_cancelled else _STOP_REASONS[outcome]
        )

    def cancel(self) -> None:
        if not self._idle.is_set():
            self._is_cancelled = True
            self._abort()

    async def stop(self) -> None:
        self.cancel()
        await self._idle.wait()

    async def _offer_commands(self) -> None:
        # Commands wait for a prompt, since the editor knows no session until session/new returns.
        if not self._has_offered_commands:
            self._has_offered_commands = True
            await self._view.send(_COMMANDS)

    async def _respond(self, prompt: UserPrompt) -> events.Outcome:
        # The session is read afresh, since another process may have answered or added something.
        snapshot = await self._snapshot()
        self._pending = list(snapshot.interrupts) if snapshot else []
        if prompt.is_command("dismiss"):
            await self._dismiss()
            return "done"
        if prompt.is_command("continue"):
            if snapshot is None or snapshot.is_finished:
                await self._view.say("There is nothing to continue.")
                return "done"
            return await self._run_to_end(self._resume({}))
        if not self._pending:
            return await self._run_to_end(self._run(prompt))
        first = self._pending[0]
        if self._asker.can_ask(first):
            return await self._ask_again(first, prompt)
        return await self._run_to_end(self._resume({first.id: from_message(first, prompt.text)}))

    async def _ask_again(self, interrupt: events.Interrupt, prompt: UserPrompt) -> events.Outcome:
        """Settle an old interrupt, then run the new prompt. A plain no drops the old work."""
        await self._view.show(interrupt)
        answer = await self._ask(interrupt)
        if answer is NoAnswer.DISMISSED:
            await self._dismiss()
            return "cancelled"
        if answer is REJECT_ONCE:
            await self._dismiss()
        else:
            outcome = await self._run_to_end(self._resume({interrupt.id: answer}))
            if outcome == "interrupted":
                await self._view.say(
                    "\nYour last message was not used. Answer, then send it again.\n"
                )
            if outcome in ("interrupted", "cancelled"):
                return outcome
        return await self._run_to_end(self._run(prompt))

    async def _run_to_end(self, turn: Turn) -> events.Outcome:
        while (outcome := await self._stream(turn)) == "interrupted":
            interrupt = self._pending[0]
            if not self._asker.can_ask(interrupt) and not self._is_cancelled:
                await self._view.say(as_message(interrupt))
                break
            answer = await self._ask(interrupt)
            if answer is NoAnswer.DISMISSED:
                await self._dismiss()
                return "cancelled"
            await self._view.mark(interrupt.call.id, "in_progress")
            turn = self._resume({interrupt.id: answer})
        return outcome

    async def _stream(self, turn: Turn) -> events.Outcome:
        if self._is_cancelled:
            await self._dismiss()
            return "cancelled"
        self._abort, pending = turn.cancel, []
        try:
            async for event in turn:
                await self._view.show(event)
                if isinstance(event, events.Interrupt):
                    pending.append(event)
                elif isinstance(event, events.Complete | events.Error):
                    last = event
        finally:
            await turn.aclose()
        self._pending = pending
        await self._view.report_usage(last.usage)
        if isinstance(last, events.Complete):
            return last.outcome
        if self._is_cancelled:
            return "cancelled"
        await self._view.hold_open_calls()
        raise failed(last.code, f"{last.message} Send /continue to try again.")

    async def _ask(self, interrupt: events.Interrupt) -> Any:
        """The user's answer. If the editor leaves, this raises and the session stays parked."""
        if self._is_cancelled:
            return NoAnswer.DISMISSED
        asking = asyncio.create_task(self._asker.ask(interrupt))
        self._abort = asking.cancel
        try:
            await asyncio.gather(asking, return_exceptions=True)
        finally:
            asking.cancel()
        # A cancellation wins, even over a yes that came with it.
        return NoAnswer.DISMISSED if self._is_cancelled else asking.result()

    async def _dismiss(self) -> None:
        if self._pending:
            await self._agent.cancel(self._id, user=self._user)
            self._pending = []
            await self._view.cancel_open_calls()

    async def _snapshot(self) -> Snapshot | None:
        try:
            return await self._agent.load(self._id, user=self._user)
        except UnknownSession:  # A session is not stored until its first prompt.
            return None

    def _run(self, prompt: UserPrompt) -> Turn:
        return self._agent.run(
            prompt.text,
            session=self._id,
            user=self._user,
            cwd=str(self._view.folder),
            attachments=prompt.attachments,
            typed=prompt.typed,
        )

    def _resume(self, answers: dict[str, Any]) -> Turn:
        return self._agent.resume(self._id, answers=answers, user=self._user)
