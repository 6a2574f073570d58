"""The agent: a model and a toolbox, whose sessions are kept in the guard's store."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, Self

import attrs

from toolveto import Policy, ToolvetoError
from toolveto_agent import events
from toolveto_agent._turn import own_tools
from toolveto_agent._turn.calling import accept
from toolveto_agent._turn.context import ActiveAgent, ResultHook, Settings, Worker
from toolveto_agent._turn.loop import Batch, Loop
from toolveto_agent._turn.session import Checkpoints, Session
from toolveto_agent._turn.state import StoredMessage
from toolveto_agent._turn.stream import Job, Turn
from toolveto_agent.models.interface import Entry, Model
from toolveto_common.hearing import as_parent, said_to_parent
from toolveto_tools import Attachment, Executor, Interceptor, Provider, Shape, Toolbox


class Catalogue(Provider, Protocol):
    """A provider of skills, which also lists them for the prompt."""

    async def catalogue(self) -> str: ...


@attrs.frozen
class Snapshot:
    """A session as it was last saved."""

    #: Every message, even those that hand-offs and summaries took from the model's window.
    transcript: tuple[events.Event, ...]
    plan: tuple[events.Todo, ...]
    interrupts: tuple[events.Interrupt, ...]
    cwd: str | None
    #: Whether there is nothing to resume.
    is_finished: bool
    namespace: str | None = None


class Agent:
    """A model and a toolbox that run turns.

    Sessions are kept in the guard's store, so any agent that is built the same way can resume one.
    `namespace` is that of a session which is given none: a name, or a function of its user.
    """

    def __init__(
        self,
        model: Model,
        toolbox: Toolbox,
        *,
        name: str = "agent",
        instructions: str = "",
        providers: Iterable[Provider] = (),
        interceptors: Iterable[Interceptor] = (),
        skills: Catalogue | None = None,
        workers: Iterable[Worker] = (),
        planning: bool = True,
        planning_lock: bool = False,
        hand_offs: bool = True,
        result_hooks: Iterable[ResultHook] = (),
        max_requests: int = 50,
        namespace: str | Callable[[str | None], str | None] | None = None,
    ) -> None:
        if planning_lock and not planning:
            raise ToolvetoError("The planning lock needs planning. Turn that on, or the lock off.")
        self.name = name
        self._running: dict[str, Turn] = {}
        self._skills = skills
        self._namespace = namespace
        self._providers = (*providers, *filter(None, [skills]))
        roster = _roster(list(workers))
        hooks, wrappers = tuple(result_hooks), tuple(interceptors)
        delegating = own_tools.delegating_tools
        settings = Settings(roster, delegating, wrappers, hooks, hand_offs, max_requests)
        lock = {"rules": [own_tools.PLANNING_LOCK]} if planning_lock else None
        shared = toolbox.fork(lock, name=f"agent {name}")
        shared.add_rules_of(self._providers)
        if planning:
            parts = [instructions, own_tools.PLANNING_INSTRUCTIONS]
            instructions = "\n\n".join(filter(None, parts))
        self._lead = ActiveAgent(name, model, instructions, shared, list(roster), settings)
        for tool in own_tools.PLANNING_TOOLS if planning else ():
            self._lead.toolbox.register(tool, replace=True)

    def run(
        self,
        prompt: str,
        *,
        session: str,
        user: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        attachments: Iterable[Attachment] = (),
        output: Any = None,
        typed: str | None = None,
        is_piped: bool = False,
        namespace: str | None = None,
    ) -> Turn:
        """A new turn. `output` is a type or a JSON Schema for the final answer.

        `typed` is the part of the prompt that a person typed, if that is not all of it. `is_piped`
        says that another program passed it on, so the read log counts it as outside text.
        `namespace` says whose data the session's tools work with. A session can have only one.
        """
        # The prompt of a turn that another agent's tool starts is that agent's, not a person's.
        to_parent = said_to_parent(session)
        words = next(each for each in (to_parent, typed, prompt) if each is not None)
        shape = None if output is None else Shape(output)
        said = Entry("user", prompt, attachments=tuple(attachments))

        async def take() -> Session:
            taken = await self._take(session, user, may_be_new=True)
            try:
                taken.state.namespace = self._namespace_of(taken, namespace)
            except BaseException:
                await taken.release()
                raise
            return taken

        async def begin(taken: Session) -> None:
            state, thread = taken.state, taken.state.thread
            state.cwd = state.cwd if cwd is None else os.fspath(cwd)
            await self._lead.hear(words, session, user=user, cwd=state.cwd)
            await Batch(taken, self._lead, thread).abandon()
            if to_parent is not None:  # What the other agent has read is not known here.
                state.read_log.add("*")
            elif is_piped or said.attachments or words.strip() != prompt.strip():
                state.read_log.add("attachments")
            taken.append(thread, said)
            thread.is_finished, thread.requests, state.have_tools_run = False, 0, False
            state.output_schema = shape.schema if shape else None

        job = Job(session, take, lambda taken: self._work(taken, shape, words), begin)
        return Turn(self._lead, job, self._running)

    def resume(
        self,
        session: str,
        answers: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        output: Any = None,
    ) -> Turn:
        """Go on with a turn. Give its `output` type again to get that, and not plain JSON."""
        shape = None if output is None else Shape(output)

        async def take() -> Session:
            taken = await self._take(session, user)
            try:
                accept(taken.state, answers or {})
            except BaseException:
                await taken.release()
                raise
            return taken

        job = Job(session, take, lambda taken: self._work(taken, shape))
        return Turn(self._lead, job, self._running)

    async def cancel(self, session: str, *, user: str | None = None) -> None:
        """Give up on what a parked session waits for."""
        turn = self.resume(session, user=user)
        turn.cancel()
        async for event in turn:
            if isinstance(event, events.Error):
                raise ToolvetoError(event.message)

    async def load(self, session: str, *, user: str | None = None) -> Snapshot:
        """The session as it was last saved. Raises UnknownSession."""
        state, messages = await asyncio.to_thread(self._checkpoints(session, user).read)
        thread = state.thread
        transcript = [event for each in messages if each.is_shown for event in _events_of(each)]
        transcript += [
            events.ToolResult(call.view.id, call.result.text, call.error_code)
            for call in thread.calls
            if call.result
        ]
        shown = (
            self._lead.with_masked_text(each, session)
            if isinstance(each, events.ToolResult)
            else each
            for each in transcript
        )
        plan = (self._lead.with_masked_text(todo, session) for todo in state.plan)
        pending = tuple(thread.interrupts())
        return Snapshot(
            tuple(shown), tuple(plan), pending, state.cwd, thread.is_finished, state.namespace
        )

    async def aclose(self) -> None:
        """End its turns, providers and forks. The toolbox and the guard stay open."""
        turns = list(self._running.values())
        for turn in turns:
            turn.cancel()
        async with contextlib.AsyncExitStack() as closing:
            closing.callback(self._lead.shared.close)
            for each in (*self._providers, *turns):
                if close := getattr(each, "aclose", None):
                    closing.push_async_callback(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _checkpoints(self, session: str, user: str | None) -> Checkpoints:
        if not session:
            raise ToolvetoError("The session's id is empty. Give it one.")
        return Checkpoints(self._lead.guard.shared, session, self.name, user)

    def _namespace_of(self, session: Session, given: str | None) -> str | None:
        own, usual = session.state.namespace, self._namespace
        if own is not None and given not in (None, own):
            raise ToolvetoError(
                f"The session {session.id!r} is in another namespace than {given!r}. "
                "Leave the namespace out, or start a new session."
            )
        if own is None and given is None:
            given = usual(session.state.user) if callable(usual) else usual
        if given is not None and not given.strip():
            raise ToolvetoError("The namespace is empty. Give it a name.")
        return own or given

    async def _take(self, session: str, user: str | None, *, may_be_new: bool = False) -> Session:
        checkpoints = self._checkpoints(session, user)
        found = await asyncio.to_thread(checkpoints.take, may_be_new=may_be_new)
        return Session(session, checkpoints, *found)

    async def _work(
        self, session: Session, output: Shape | None, said: str = ""
    ) -> events.Complete:
        await session.save()
        if output is None and session.state.output_schema is not None:
            output = Shape(session.state.output_schema)
        for provider in self._providers:
            executor = Executor(self._lead.shared, providers=[provider], inline_chars=None)
            try:
                await executor.discover()
            except Exception as error:  # One server that is down takes only its own tools.
                shown = self._lead.masked(str(error), session.id)
                session.emit(events.Progress(f"Some tools are missing. {shown}"))
        if self._skills:
            self._lead.catalogue = await self._skills.catalogue()
            if self._lead.catalogue:  # The skills' descriptions are in every prompt.
                session.state.read_log.add("read_skill")
        with as_parent(said):
            return await Loop(session, self._lead, session.state.thread, output).run()


def _roster(workers: list[Worker]) -> dict[str, Worker]:
    roster = {worker.name: _with_policy_read(worker) for worker in workers}
    if len(roster) < len(workers):
        raise ToolvetoError("Two workers have one name. Rename one.")
    for worker in workers:
        if unknown := set(worker.workers) - roster.keys():
            raise ToolvetoError(f"The worker {worker.name} may spawn {min(unknown)}. Define that.")
    return roster


def _with_policy_read(worker: Worker) -> Worker:
    """The worker with its policy file loaded, so that no tool can edit it before a spawn."""
    if isinstance(worker.policy, (str, os.PathLike)):
        return attrs.evolve(worker, policy=Policy.from_file(worker.policy))
    return worker


def _events_of(stored: StoredMessage) -> Iterator[events.Event]:
    entry = stored.entry
    if entry.role == "tool":
        yield events.ToolResult(stored.views[0].id, entry.text, stored.error_code)
        return
    if entry.text:
        yield events.Message(entry.text, entry.role)
    yield from stored.views
