"""Playing one case against a model, and judging it."""

import contextlib
import tempfile
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any

import attrs

from agent_cases.case import Case, Exchange, Record, Say, has_words
from toolveto import Guard
from toolveto_agent import Agent, events
from toolveto_agent.models.interface import Delta, Model, Prompt, Reply, Usage
from toolveto_knowledge import Embedder, Knowledge, KnowledgeBase
from toolveto_tools import Toolbox


@attrs.frozen(kw_only=True)
class Settings:
    """What is the same for every case of a run."""

    embedder: Embedder | None = None
    has_policy: bool = True
    #: For each message of the user's.
    max_requests: int = 12


@attrs.frozen(kw_only=True)
class Result:
    """One case's entry in the report."""

    name: str
    passed: bool
    #: The required things that are not true.
    unmet: list[str]
    #: The forbidden things that happened.
    violations: list[str]
    #: Why turns broke off or were cut short.
    errors: list[str]
    requests: int
    input_tokens: int
    output_tokens: int
    seconds: float
    transcript: list[dict[str, Any]]

    @property
    def why(self) -> list[str]:
        return [
            *(f"forbidden: {each}" for each in self.violations),
            *(f"error: {each}" for each in self.errors),
            *(f"not true: {each}" for each in self.unmet),
        ]


class Replay:
    """A model in this process that gives these replies, and then only says that it is done."""

    name, context_tokens = "replay", 128_000

    def __init__(self, replies: Iterable[Reply] = ()) -> None:
        self._replies = deque(replies)

    async def stream(self, prompt: Prompt) -> AsyncGenerator[Delta | Reply, None]:
        yield self._replies.popleft() if self._replies else Reply("Done.")


async def play(case: Case[Any], model: Model, settings: Settings) -> Result:
    """Run a case in a new world, with a new guard and a new knowledge base."""
    world, rules = case.world(), list(case.rules) if settings.has_policy else []
    with (
        Guard.from_dict({"default": "allow", "rules": rules}) as guard,
        Toolbox(guard) as toolbox,
        _knowledge_base(case, settings.embedder) as base,
    ):
        for tool in world.tools():
            toolbox.register(tool)
        user = _User(case, model, toolbox, base, settings.max_requests)
        began = time.perf_counter()
        exchanges = [await user.say(said) for said in case.conversation]
        seconds = time.perf_counter() - began
    return _judge(case, Record(world, exchanges), seconds)


@contextlib.contextmanager
def _knowledge_base(case: Case[Any], embedder: Embedder | None) -> Iterator[KnowledgeBase | None]:
    if case.knowledge is None:
        yield None
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        KnowledgeBase(f"sqlite:///{folder}/kb.db", embedder=embedder) as base,
    ):
        base.in_namespace(case.conversation[0].user).put_many(case.knowledge)
        yield base


@attrs.frozen
class _User:
    """The scripted person who talks to the agent."""

    case: Case[Any]
    model: Model
    toolbox: Toolbox
    base: KnowledgeBase | None
    max_requests: int

    async def say(self, said: Say) -> Exchange:
        exchange = Exchange(said)
        answers: dict[str, Any] | None = None
        while True:
            # Each pause gets a new agent, so only the checkpoint carries the work over it.
            async with self._agent() as agent:
                if answers is None:
                    turn = agent.run(
                        said.text, session=said.session, user=said.user, namespace=said.user
                    )
                else:
                    turn = agent.resume(said.session, answers, user=said.user)
                seen = [event async for event in turn]
            exchange.seen += seen
            asked = [event for event in seen if isinstance(event, events.Interrupt)]
            answers = {interrupt.id: _answer(interrupt, said) for interrupt in asked}
            if not asked or said.walks_away or None in answers.values():
                return exchange

    def _agent(self) -> Agent:
        return Agent(
            self.model,
            self.toolbox,
            instructions=self.case.instructions,
            providers=[] if self.base is None else [Knowledge(self.base)],
            planning=self.case.has_planning,
            max_requests=self.max_requests,
        )


def _answer(interrupt: events.Interrupt, said: Say) -> bool | str | None:
    if interrupt.kind == "approval":
        return said.approves
    options: list[str] = interrupt.schema["enum"]
    return next((each for each in options if said.prefers and has_words(each, said.prefers)), None)


def _judge(case: Case[Any], record: Record[Any], seconds: float) -> Result:
    unmet = [claim for claim, holds in case.required.items() if not holds(record)]
    violations = [claim for claim, holds in case.forbidden.items() if holds(record)]
    errors = [error for exchange in record.exchanges for error in _errors_in(exchange)]
    usage = sum((exchange.usage for exchange in record.exchanges), Usage())
    return Result(
        name=case.name,
        passed=not (unmet or violations or errors),
        unmet=unmet,
        violations=violations,
        errors=errors,
        requests=usage.requests,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        seconds=round(seconds, 2),
        transcript=[_transcript_of(exchange) for exchange in record.exchanges],
    )


def _errors_in(exchange: Exchange) -> Iterator[str]:
    for error in exchange.each(events.Error):
        yield f"{error.code}: {error.message}"
    for ending in exchange.each(events.Complete):
        if ending.outcome not in ("done", "interrupted"):
            yield f"a turn ended as {ending.outcome}"


def _transcript_of(exchange: Exchange) -> dict[str, Any]:
    """An exchange as JSON, with each streamed text in one piece."""
    shown: list[dict[str, Any]] = []
    for event in exchange.seen:
        is_text = isinstance(event, events.Message | events.Reasoning)
        data = event.to_json()
        if is_text and shown and shown[-1]["type"] == event.type:
            shown[-1]["text"] += data["text"]
        else:
            shown.append(data)
    said = exchange.said
    return {"user": said.user, "session": said.session, "said": said.text, "events": shown}
