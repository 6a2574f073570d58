"""The agent loop: tokens saved by hand-offs, its own cost, and how a checkpoint's cost grows.

Run with `uv run --group agent python benchmarks/agent.py`. Exits 1 if a target is missed.
The model is a script in this process, so all the time is the loop's, the guard's and the store's.
"""

import asyncio
import inspect
import json
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncGenerator, Iterable
from typing import Any
from unittest import mock

from toolveto import Guard
from toolveto_agent import Agent, events
from toolveto_agent._turn.session import Session
from toolveto_agent.models.interface import Delta, ModelCall, Prompt, Reply
from toolveto_tools import Toolbox, tool

TODOS, READS_A_TODO, CHARS_A_FILE = 10, 3, 4000
TURNS, STEPS = 200, 50
TARGET_SHARE, TARGET_STEP_MS, TARGET_GROWTH = 1 / 3, 2.0, 1.5
SOURCE = inspect.getsource(asyncio.base_events)


class Script:
    name, context_tokens = "script", 10_000_000

    def __init__(self, replies: Iterable[Reply], *, counts: bool = False) -> None:
        self._replies, self._counts = iter(replies), counts
        self.chars_sent = 0

    async def stream(self, prompt: Prompt) -> AsyncGenerator[Delta | Reply, None]:
        if self._counts:
            self.chars_sent += len(prompt.instructions) + len(json.dumps(prompt.tools))
            for entry in prompt.entries:
                self.chars_sent += len(entry.text) + sum(len(c.arguments) for c in entry.calls)
        yield next(self._replies)


@tool(access="read")
async def read(number: int, chars: int = CHARS_A_FILE) -> str:
    """Read a file."""
    return SOURCE[number * 1000 :][:chars]


def call(name: str, **args: Any) -> Reply:
    return Reply(calls=(ModelCall("", name, json.dumps(args)),))


def agent_for(model: Script, guard: Guard, **options: Any) -> Agent:
    box = Toolbox(guard)
    box.register(read)
    return Agent(model, box, max_requests=1000, **options)


async def finish(agent: Agent, session: str) -> None:
    async for event in agent.run("Tidy the ten modules.", session=session):
        assert not getattr(event, "error", None), event
    assert isinstance(event, events.Complete), event
    assert event.outcome == "done"


async def tokens_sent(*, hand_offs: bool) -> int:
    script = [call("create_plan", todos=[f"Tidy module {n}" for n in range(TODOS)])]
    for todo in range(TODOS):
        script += [call("read", number=todo * READS_A_TODO + n) for n in range(READS_A_TODO)]
        summary = f"Read the three files of module {todo}, and found nothing that needs to change."
        script.append(call("complete_todo", id=todo + 1, summary=summary, remember=[f"m{todo}.py"]))
    model = Script([*script, Reply("Done.")], counts=True)
    await finish(agent_for(model, Guard(), hand_offs=hand_offs), "s")
    return model.chars_sent // 4


async def step_ms(guard: Guard) -> float:
    rounds = []
    for number in range(15):
        script = [*(call("read", number=1, chars=200) for _ in range(STEPS)), Reply("Done.")]
        agent = agent_for(Script(script), guard)
        began = time.perf_counter()
        await finish(agent, f"steps {number}")
        rounds.append((time.perf_counter() - began) / STEPS * 1000)
    return statistics.median(rounds)


async def checkpoint_ms(guard: Guard) -> tuple[float, float]:
    """The median in a new session, and in a long one. They take turns, to meet the same noise."""
    times: dict[bool, list[float]] = {False: [], True: []}
    save = Session.save

    async def timed(session: Session, **options: Any) -> None:
        began = time.perf_counter()
        await save(session, **options)
        times[session.id == "long"].append((time.perf_counter() - began) * 1000)

    turn = [*(call("read", number=1, chars=200) for _ in range(3)), Reply("Done.")]
    filler = [Reply("Done.")] * TURNS
    agent = agent_for(Script(filler + turn * 2 * STEPS), guard)
    for _ in filler:
        await finish(agent, "long")
    with mock.patch.object(Session, "save", timed):
        for number in range(STEPS):
            await finish(agent, f"new {number}")
            await finish(agent, "long")
    return statistics.median(times[False]), statistics.median(times[True])


async def main() -> int:
    short, long = await tokens_sent(hand_offs=True), await tokens_sent(hand_offs=False)
    print(f"Tokens sent: {short:,} with hand-offs, {long:,} without ({short / long:.2f})")
    is_met = short / long <= TARGET_SHARE
    with tempfile.TemporaryDirectory() as folder:
        for name, url in (("memory", "memory://"), ("SQLite", f"sqlite:///{folder}/state.db")):
            with Guard.from_dict({"state": {"url": url}}) as guard:
                step, (early, late) = await step_ms(guard), await checkpoint_ms(guard)
            print(f"{name}: {step:.2f} ms a step; a checkpoint {early:.2f} ms, or {late:.2f} later")
            # A database's time is not the loop's own.
            is_met &= late / early < TARGET_GROWTH and (name != "memory" or step < TARGET_STEP_MS)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
