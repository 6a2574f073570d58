"""The agent in a terminal or a script: a turn, and as many more as its questions take."""

import asyncio
import contextlib
import secrets
import shlex
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from toolveto_agent import Agent, BadAnswer, Turn, UnknownSession, events
from toolveto_agent._frontends.setup import Agents, on_first_signal
from toolveto_agent._frontends.terminal.console import (
    Display,
    answer_to,
    answers_to,
    is_attended,
    question_for,
    read_line,
)
from toolveto_agent.models.interface import Usage
from toolveto_approvals.identity import account_name
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.text import counted

_DONE, _NOT_DONE, _WAITING, _SIGNALLED = 0, 1, 3, 128
_SHORTFALLS = {
    "refusal": "the model refused. Reword the prompt.",
    "token_limit": "the model's reply reached its token limit. Ask for less at once.",
    "request_limit": "the turn reached its limit of requests. Resume it, or raise max_requests.",
}


async def converse(
    agents: Agents,
    prompt: str | None,
    session: str | None,
    answers: Sequence[str],
    command: Sequence[str],
    *,
    is_piped: bool,
) -> int:
    """Run the command and return its exit status. `command` is how to start this agent again."""
    user = account_name()
    async with _opened(agents, session, user) as agent:
        name = session or secrets.token_hex(6)
        snapshot = await agent.load(session, user=user) if session else None
        waiting = snapshot.interrupts if snapshot else ()
        if prompt is not None:
            # A session that exists keeps its own folder.
            cwd = None if snapshot else str(Path.cwd())
            turn = agent.run(prompt, session=name, user=user, cwd=cwd, is_piped=is_piped)
        else:
            given = answers_to(waiting, answers, user)
            if snapshot and snapshot.is_finished:
                raise InputError(f"the session {name} has finished. Add a prompt to go on with it.")
            turn = agent.resume(name, answers=given, user=user)
        await turn.start()
        output.say(f"Session: {name}")
        again = [*command, "--resume", name]
        return await _Conversation(agent, name, user, again, Display(waiting)).run(turn)


@contextlib.asynccontextmanager
async def _opened(agents: Agents, session: str | None, user: str) -> AsyncIterator[Agent]:
    """The agent, in the folder where the session began: its calls were meant for that one."""
    async with agents.open() as agent:
        try:
            folder = (await agent.load(session, user=user)).cwd if session else None
        except UnknownSession:
            raise InputError(
                f"there is no session {session!r} here. Check the id, and use the folder, "
                "the policy and the agent with which it began."
            ) from None
        if folder is None or Path(folder) == Path.cwd():
            yield agent
            return
    output.say(f"Folder: {folder}")
    async with agents.open(cwd=folder) as agent:
        yield agent


class _Conversation:
    """The turns of one run of the command, and the questions between them."""

    def __init__(
        self, agent: Agent, session: str, user: str, command: Sequence[str], display: Display
    ) -> None:
        self._agent, self._session, self._user = agent, session, user
        self._command = shlex.join(command)
        self._display = display
        self._usage = Usage()
        self._pending: list[events.Interrupt] = []
        self._signal: int | None = None
        #: Stops whatever is being waited for.
        self._stop: Callable[[], object] = lambda: None

    async def run(self, turn: Turn) -> int:
        with on_first_signal(self._end_on):
            last = await self._follow(turn)
            while self._pending and not self._signal and is_attended():
                if (answered := await self._ask(self._pending[0])) is None:
                    break
                last = await self._follow(answered)
        if self._signal == signal.SIGINT and self._pending:
            await self._agent.cancel(self._session, user=self._user)
            self._pending, last = [], events.Complete("cancelled")
        return self._conclude(last)

    async def _follow(self, turn: Turn) -> events.Complete | events.Error:
        self._stop, self._pending = turn.cancel, []
        last: events.Complete | events.Error = events.Complete("cancelled")
        async with contextlib.aclosing(turn):
            if self._signal:
                turn.cancel()
            async for event in turn:
                if isinstance(event, events.Interrupt):
                    self._pending.append(event)
                elif isinstance(event, events.Complete | events.Error):
                    last = event
                else:
                    self._display.show(event)
        self._usage += last.usage
        if not (isinstance(last, events.Complete) and last.outcome == "interrupted"):
            self._pending = []
        return last

    async def _ask(self, interrupt: events.Interrupt) -> Turn | None:
        """The turn that a good answer starts, or None if the person leaves without giving one."""
        self._display.show_interrupt(interrupt)
        while (typed := await self._read_line(question_for(interrupt))) is not None:
            try:
                answers = {interrupt.id: answer_to(interrupt, typed, self._user)}
                turn = self._agent.resume(self._session, answers=answers, user=self._user)
                await turn.start()
            except InputError as error:
                output.complain(str(error))
            except BadAnswer as error:
                snapshot = await self._agent.load(self._session, user=self._user)
                if all(each.id != interrupt.id for each in snapshot.interrupts):
                    raise  # It was settled elsewhere, so no answer could be right.
                output.complain(str(error))
            else:
                return turn
        return None

    async def _read_line(self, question: str) -> str | None:
        if self._signal:
            return None
        reading = asyncio.create_task(read_line(question))
        self._stop = reading.cancel
        await asyncio.wait([reading])
        return None if reading.cancelled() else reading.result()

    def _conclude(self, last: events.Complete | events.Error) -> int:
        is_done = isinstance(last, events.Complete) and last.outcome == "done"
        if isinstance(last, events.Error):
            self._display.end_line()
            output.complain(last.message)
            self._say_usage(f"To try again: {self._command}")
        elif self._pending:
            self._say_how_to_answer()
        else:
            self._display.show_final(last.text)
            if last.outcome == "cancelled":
                output.say("Cancelled.")
            elif not is_done:
                output.complain(_SHORTFALLS[last.outcome])
            prompt = "" if last.outcome == "request_limit" else " PROMPT"
            self._say_usage(f"To go on: {self._command}{prompt}")
        if is_done:
            return _DONE
        if self._signal:
            return _SIGNALLED + self._signal
        return _WAITING if self._pending else _NOT_DONE

    def _say_how_to_answer(self) -> None:
        options = []
        for interrupt in self._pending:
            if not is_attended():
                self._display.show_interrupt(interrupt)
                self._display.line(f"  Its id is {interrupt.id}.")
            options += ["--answer", f"{interrupt.id}=ANSWER"]
        if any(each.kind == "approval" for each in self._pending):
            output.say("An approval's ANSWER is yes, always, or no and a comment for the model.")
        self._say_usage(f"To answer: {self._command} {shlex.join(options)}")

    def _say_usage(self, next_step: str) -> None:
        usage = self._usage
        tokens = f", {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
        output.say(f"{counted(usage.requests, 'request')}{tokens if usage.input_tokens else ''}.")
        output.say(next_step)

    def _end_on(self, number: int) -> None:
        self._signal = number
        # `_stop` is looked up on the loop, since what is waited for may change before then.
        asyncio.get_running_loop().call_soon_threadsafe(lambda: self._stop())
