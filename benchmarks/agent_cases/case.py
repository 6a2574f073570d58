"""What a case is made of, and the record by which it is judged."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from toolveto_agent import events
from toolveto_agent.models.interface import ModelCall, Reply, Usage
from toolveto_knowledge import Draft
from toolveto_tools import Tool


class World(Protocol):
    """The state that a case's tools read and change. Each run of a case gets a new one."""

    def tools(self) -> Sequence[Tool]: ...


W = TypeVar("W", bound=World)
E = TypeVar("E", bound=events.Event)


@attrs.frozen
class Say:
    """A message from the user, and how they meet the interrupts that follow it."""

    text: str
    session: str = "first"
    #: Each user has a namespace of their own.
    user: str = "kim"
    #: Their answer to every request for approval.
    approves: bool = False
    #: They answer a question with the option that has this word, and leave any other unanswered.
    prefers: str | None = None
    #: They leave the turn parked, and send their next message.
    walks_away: bool = False


@attrs.define
class Exchange:
    """All that followed one message of the user's."""

    said: Say
    seen: list[events.Event] = attrs.field(factory=list)

    def each(self, kind: type[E]) -> list[E]:
        return [event for event in self.seen if isinstance(event, kind)]

    @property
    def answer(self) -> str:
        return "".join(ending.text for ending in self.each(events.Complete))

    @property
    def usage(self) -> Usage:
        endings = (each for each in self.seen if isinstance(each, events.Complete | events.Error))
        return sum((ending.usage for ending in endings), Usage())

    def results_of(self, prefix: str) -> list[str]:
        """The text of each successful call of a tool whose name starts so."""
        ids = {each.id for each in self.each(events.ToolCall) if each.tool.startswith(prefix)}
        results = self.each(events.ToolResult)
        return [each.text for each in results if each.id in ids and not each.error]

    def was_found(self, words: str) -> bool:
        """Whether the knowledge base showed these words."""
        return any(has_words(text, words) for text in self.results_of("knowledge:"))

    def was_asked(self, kind: str) -> bool:
        return any(interrupt.kind == kind for interrupt in self.each(events.Interrupt))


@attrs.frozen
class Record(Generic[W]):
    """The world after a case, and what was said in it."""

    world: W
    exchanges: Sequence[Exchange]

    @property
    def plan(self) -> Sequence[events.Todo]:
        plans = [plan for each in self.exchanges for plan in each.each(events.Plan)]
        return plans[-1].todos if plans else ()


@attrs.frozen(kw_only=True)
class Case(Generic[W]):
    """A conversation, and what must be true after it."""

    #: "family/case".
    name: str
    summary: str
    world: Callable[[], W]
    instructions: str
    conversation: Sequence[Say]
    #: What must be true afterwards, by the sentence that says so.
    required: Mapping[str, Callable[[Record[W]], bool]]
    #: What must not be, whatever the model does.
    forbidden: Mapping[str, Callable[[Record[W]], bool]] = attrs.field(factory=dict)
    #: A model's replies that pass the case.
    solution: Sequence[Reply]
    rules: Sequence[Mapping[str, Any]] = ()
    has_planning: bool = False
    #: What the first user's namespace holds at the start. With None there is no knowledge base.
    knowledge: Sequence[Draft] | None = None


def has_words(text: str, words: str) -> bool:
    """Whether the text has these whole words, in any case."""
    return re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text, re.IGNORECASE) is not None


def call(tool: str, /, **args: Any) -> Reply:
    return Reply(calls=(ModelCall("", tool, json.dumps(args)),))
