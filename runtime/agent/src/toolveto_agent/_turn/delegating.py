"""The tools with which a model turns to someone else: the user, or a worker."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from toolveto_agent._turn.active_agent import Worker
from toolveto_agent._turn.call_context import OWN_BACKEND, CallContext, Runtime
from toolveto_agent._turn.loop import Loop
from toolveto_agent._turn.state import Thread
from toolveto_agent.models.interface import Entry, ModelError
from toolveto_tools import Failure, Suspended, Tool, tool


def tools_for(workers: Sequence[Worker]) -> list[Tool]:
    return [ask_user_choice, *([_spawner(workers)] if workers else [])]


@tool(backend=OWN_BACKEND, access="read", title="{question}")
async def ask_user_choice(
    question: str,
    options: Annotated[list[str], msgspec.Meta(min_length=2, max_length=20)],
    runtime: Runtime,
    context: CallContext,
) -> str:
    """Ask the user to choose, when you cannot go on without their decision."""
    by_label: dict[str, str] = {}
    for number, option in enumerate(dict.fromkeys(options), 1):
        label = context.agent.masked(option, context.session.id)
        while label in by_label:  # Masks can make two options look the same.
            label += f" ({number})"
        by_label[label] = option
    chosen = runtime.interrupt(question, {"type": "string", "enum": [*by_label]}, kind="question")
    return f"The user chose: {by_label[chosen]}"


def _spawner(workers: Sequence[Worker]) -> Tool:
    properties = {
        "worker": {"type": "string", "enum": [each.name for each in workers]},
        "task": {"type": "string", "description": "All that it needs. It sees nothing else."},
    }
    lines = [f"- {each.name}: {each.description}" for each in workers]
    return tool(
        spawn_worker,
        backend=OWN_BACKEND,
        title="Worker {worker}",
        description="\n".join(["Give a task to a worker, and get its answer.", *lines]),
        schema={"properties": properties, "required": [*properties], "additionalProperties": False},
    )


async def spawn_worker(worker: str, task: str, context: CallContext) -> str:
    """Run a worker and return its answer. After a pause or a crash, its thread goes on."""
    if context.call.worker is None:
        context.call.worker = Thread(worker)
        context.session.append(context.call.worker, Entry("user", task))
    with context.agent.worker(worker) as agent:
        try:
            complete = await Loop(context.session, agent, context.call.worker).run()
        except ModelError as error:
            fix = "Its tools may have taken effect, so check before you spawn it again."
            raise Failure("worker_failed", f"The worker's model failed: {error}", fix) from None
    if complete.outcome == "interrupted":
        raise Suspended
    if complete.outcome != "done":
        raise Failure(complete.outcome, f"The worker did not finish. {complete.text}".rstrip())
    return complete.text
