"""What a checkpoint holds. Messages are kept apart, so none of this grows with a conversation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import attrs

from toolveto_agent.events import Interrupt, Todo, ToolCall
from toolveto_agent.models.interface import Entry, ModelCall
from toolveto_tools import ReadLog


def _as_facts(facts: Iterable[str]) -> tuple[str, ...]:
    return (facts,) if isinstance(facts, str) else tuple(map(str, facts))


@attrs.frozen
class HandOff:
    """A request to replace the history by the goal, the plan and the hand-offs so far."""

    #: What was just done.
    summary: str = attrs.field(default="", validator=attrs.validators.instance_of(str))
    #: Facts that later work needs.
    remember: tuple[str, ...] = attrs.field(default=(), converter=_as_facts)


@attrs.define
class OpenCall:
    """One call of the batch that is under way."""

    asked: ModelCall
    view: ToolCall
    #: "running" in a stored checkpoint means that nobody knows whether it took effect.
    status: Literal["new", "paused", "running", "suspended"] = "new"
    admission: dict[str, Any] | None = None
    interrupt: Interrupt | None = None
    interrupts_made: int = 0
    #: A person's answer to its ask, until that is used.
    approval: dict[str, Any] | None = None
    #: What an "always" answer to that ask would cover.
    ask_digest: str = ""
    #: The answers to the tool's own interrupts, in order.
    answers: list[Any] = attrs.Factory(list)
    worker: Thread | None = None
    result: Entry | None = None
    error_code: str | None = None
    hand_offs: list[HandOff] = attrs.Factory(list)
    #: Whether the call's hand-off restates its result, which then need not be kept.
    is_planning: bool = False
    begins_plan: bool = False


@attrs.define
class Thread:
    """One conversation with a model: the agent's own, or a worker's."""

    worker: str | None = None
    #: The window's last message. Each message names the one before it.
    last: int | None = None
    calls: list[OpenCall] = attrs.Factory(list)
    hand_offs: list[HandOff] = attrs.Factory(list)
    requests: int = 0
    is_finished: bool = False
    #: The provider's count of the window, when it had this many messages.
    counted_tokens: int = 0
    counted_entries: int = 0

    def open_calls(self) -> Iterator[OpenCall]:
        """The calls that have no result yet, including those of its workers."""
        for call in self.calls:
            if call.result is None:
                yield call
                yield from call.worker.open_calls() if call.worker else ()

    def interrupts(self) -> list[Interrupt]:
        return [call.interrupt for call in self.open_calls() if call.interrupt]


@attrs.define
class SessionState:
    """All that is saved of a session, apart from its messages."""

    agent: str
    user: str | None
    cwd: str | None = None
    thread: Thread = attrs.Factory(Thread)
    goal: str = ""
    plan: list[Todo] = attrs.Factory(list)
    tool_state: dict[str, dict[str, Any]] = attrs.Factory(dict)
    #: "Always" answers, by what they cover.
    standing: dict[str, dict[str, Any]] = attrs.Factory(dict)
    output_schema: dict[str, Any] | None = None
    have_tools_run: bool = False
    message_count: int = 0
    namespace: str | None = None
    #: What the agent and its workers have read. In a checkpoint without it, that is unknown.
    read_log: ReadLog = attrs.Factory(lambda: ReadLog(["*"]))


@attrs.frozen
class StoredMessage:
    """A message as it is stored. It is written once."""

    entry: Entry
    previous: int | None
    #: Whether a transcript has it. A worker's message, a note and a window's copy are left out.
    is_shown: bool = True
    #: For a transcript: an assistant's calls, or the one call that a result answers.
    views: tuple[ToolCall, ...] = ()
    error_code: str | None = None
