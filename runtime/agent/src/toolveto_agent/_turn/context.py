"""What a turn works with: the agent or a worker, and what the loop supplies to its tools."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from toolveto import Guard, Policy, ToolvetoError
from toolveto_agent import events
from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import HandOff, OpenCall, Thread
from toolveto_agent.models.interface import Model
from toolveto_tools import (
    Executor,
    Interceptor,
    Shape,
    Supplied,
    Suspended,
    Tool,
    Toolbox,
    ToolResult,
)

ResultHook = Callable[[ToolResult], HandOff | None]
HasText = TypeVar("HasText", events.Progress, events.ToolResult, events.Todo)

_DEEPEST_WORKER = 4

#: The backend of the tools that are given a CallContext.
OWN_BACKEND = "agent"


@attrs.frozen
class Worker:
    """A sub-agent. It can never do more than whoever spawns it."""

    name: str
    #: What the worker is for, as the spawning model is told.
    description: str
    instructions: str = ""
    #: Scope patterns for its tools. By default, all of its parent's tools.
    tools: Sequence[str] | str | None = None
    #: Further rules, as for `Guard.fork`.
    policy: Policy | Mapping[str, Any] | str | os.PathLike[str] | None = None
    model: Model | None = None
    #: The names of the workers that it may spawn in turn.
    workers: Sequence[str] = ()


@attrs.frozen
class Settings:
    """What is the same for an agent and all its workers."""

    workers: Mapping[str, Worker]
    #: Gives the loop's own tools for a thread that may spawn these workers.
    own_tools: Callable[[Sequence[Worker]], Sequence[Tool]]
    interceptors: Sequence[Interceptor]
    result_hooks: Sequence[ResultHook]
    hand_offs: bool
    max_requests: int


class ActiveAgent:
    """The agent or one of its workers: a model, its instructions, and an executor.

    `shared` has the tools that its workers inherit. The loop's own tools are in a fork of that.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        instructions: str,
        shared: Toolbox,
        may_spawn: Sequence[str],
        settings: Settings,
        depth: int = 0,
    ) -> None:
        self.name, self.model, self.instructions = name, model, instructions
        self.shared, self.settings = shared, settings
        #: The skills, for an agent that can read them.
        self.catalogue = ""
        self._depth = depth
        self._may_spawn = may_spawn if depth < _DEEPEST_WORKER else ()
        # Forks have fixed names, so that another process finds their state and paused calls.
        self.toolbox = shared.fork(name="own")
        for tool in settings.own_tools([settings.workers[each] for each in self._may_spawn]):
            self.toolbox.register(tool, replace=True)
        self.executor = Executor(self.toolbox, interceptors=settings.interceptors)

    @property
    def guard(self) -> Guard:
        return self.toolbox.guard

    @property
    def parks_on_asks(self) -> bool:
        return self.guard.approver is None or self.guard.durable_approver is not None

    def can_spawn(self, name: str | None) -> bool:
        return name in self._may_spawn

    @contextlib.contextmanager
    def worker(self, name: str) -> Iterator["ActiveAgent"]:
        worker = self.settings.workers[name]
        with self.shared.fork(worker.policy, name=f"worker {name}", only=worker.tools) as shared:
            model, depth = worker.model or self.model, self._depth + 1
            agent = ActiveAgent(
                name, model, worker.instructions, shared, worker.workers, self.settings, depth
            )
            agent.catalogue = self.catalogue if shared.get("read_skill") else ""
            yield agent

    async def hear(self, text: str, session: str, **details: Any) -> None:
        """Tell the guard what the person typed, and the guard of each worker that may follow."""
        if self.guard.listens:
            await self.guard.ahear(text, session, agent=self.name, **details)
        if any(each.policy for each in self.settings.workers.values()):
            for name in self._may_spawn:
                with self.worker(name) as worker:
                    await worker.hear(text, session, **details)

    def with_masked_text(self, value: HasText, session: str) -> HasText:
        return attrs.evolve(value, text=self.masked(value.text, session))

    def masked(self, value: Any, session: str) -> Any:
        try:
            return self.guard.mask(value, session=session)
        except ToolvetoError:
            return "(not shown, because a mask failed)"


class Runtime(Supplied):
    """What the loop supplies to a tool that declares a parameter of this type.

    Its methods work in sync and async handlers alike.
    """

    def __init__(
        self,
        _state: dict[str, Any],
        _answers: list[Any],
        _report: Callable[[str], None],
        _ask: Callable[[str, str, Mapping[str, Any]], None],
    ) -> None:
        #: This tool's state in the session. It is checkpointed, so keep it to JSON's types.
        self.state = _state
        self._answers, self._report, self._ask = _answers, _report, _ask
        self._asked = 0

    def progress(self, text: str) -> None:
        """Tell the client how it is going. The model does not see it."""
        self._report(text)

    def interrupt(self, message: str, expects: Any = str, *, kind: str = "input") -> Any:
        """Ask the client for a value of a type or JSON Schema.

        The turn parks. Once there is an answer, the handler runs again from its top, and this
        returns the answer. So ask before doing anything that must not happen twice.
        """
        if kind == "approval":
            raise ValueError('the kind "approval" is kept for the policy\'s asks')
        shape, position = Shape(expects), self._asked
        self._asked += 1
        if position < len(self._answers):
            try:
                return shape.read(self._answers[position])
            except ValueError as error:  # It fits the schema, but not the type's own checks.
                del self._answers[position:]
                message = f"{message} (The last answer was refused: {error})"
        self._ask(kind, message, shape.schema)
        raise Suspended


@attrs.frozen
class CallContext(Supplied):
    """An open call with its session, agent and thread. Only the loop's own tools get one."""

    session: Session
    agent: ActiveAgent
    thread: Thread
    call: OpenCall
