"""The loop's own tools: those that keep a plan, and those that turn to the user or a worker."""

import itertools
from collections.abc import Sequence
from typing import Annotated

import attrs
import msgspec

from toolveto_agent._turn.context import OWN_BACKEND, CallContext, Runtime, Worker
from toolveto_agent._turn.loop import Loop
from toolveto_agent._turn.state import HandOff, Thread
from toolveto_agent._turn.windows import spell_plan
from toolveto_agent.events import Plan, Todo
from toolveto_agent.models.interface import Entry, ModelError
from toolveto_tools import Failure, Suspended, Tool, tool

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=500)]

PLANNING_INSTRUCTIONS = (
    "For work of several steps, call create_plan first, and complete_todo after each step. These "
    "may replace your earlier messages, so note in them whatever later steps will need."
)
#: The rule that makes the model start with a plan.
PLANNING_LOCK = {
    "id": "planning-lock",
    "kind": "requires",
    "scope": "*",
    "matcher": {"call_path": "context.access", "op": "equals", "value": "write"},
    "first": "create_plan",
    "reason": "Nothing may be changed before there is a plan. Call create_plan first.",
}

_planning_tool = tool(
    backend=OWN_BACKEND, access="read", serial=True, inline=True, outside_text=False
)


@_planning_tool
async def create_plan(
    todos: Annotated[list[Text], msgspec.Meta(min_length=1, max_length=50)],
    context: CallContext,
    goal: str = "",
    remember: tuple[str, ...] = (),
) -> str:
    """Make a plan, in place of any other.

    Args:
        todos: The steps, in order.
        goal: What the user wants, if their last message alone does not say it.
        remember: Facts found so far that the steps need.
    """
    context.session.state.goal, context.call.begins_plan = goal, True
    plan = [Todo(number, text) for number, text in enumerate(todos, 1)]
    return _adopt(context, plan, HandOff(remember=remember))


@_planning_tool
async def list_plan(context: CallContext) -> str:
    """Show the plan."""
    return spell_plan(context.session.state.goal, _plan_of(context))


@_planning_tool
async def edit_plan(
    todos: Annotated[list[Text], msgspec.Meta(max_length=50)],
    context: CallContext,
    summary: str = "",
    remember: tuple[str, ...] = (),
) -> str:
    """Replace the steps that are not done.

    Args:
        todos: All the steps that remain, in order.
        summary: What you have done since the last finished step, and why the plan changes.
        remember: Facts that later steps need.
    """
    old = _plan_of(context)
    waiting = {todo.text: todo for todo in old if not todo.is_done}
    if todos == [todo.text for todo in old if not todo.is_done]:
        return "The plan is unchanged."
    numbers = itertools.count(max(todo.id for todo in old) + 1)
    remaining = [waiting.pop(t) if t in waiting else Todo(next(numbers), t) for t in todos]
    done = [todo for todo in old if todo.is_done]
    if not (done or remaining):
        raise Failure("empty_plan", "That would leave no plan.", "Give at least one step.")
    return _adopt(context, done + remaining, HandOff(summary, remember))


@_planning_tool
async def complete_todo(
    id: int, summary: str, context: CallContext, remember: tuple[str, ...] = ()
) -> str:
    """Mark a step as done.

    Args:
        id: The step's number.
        summary: What you did, in a sentence or two.
        remember: Facts that later steps need, such as paths and names.
    """
    plan = _plan_of(context)
    waiting = [str(todo.id) for todo in plan if not todo.is_done]
    if str(id) not in waiting:
        fix = f"The open steps are: {', '.join(waiting) or 'none'}."
        raise Failure("unknown_todo", f"Step {id} is not open.", fix)
    plan = [attrs.evolve(todo, is_done=True) if todo.id == id else todo for todo in plan]
    return _adopt(context, plan, HandOff(f"Step {id}: {summary}", remember))


PLANNING_TOOLS = (create_plan, list_plan, edit_plan, complete_todo)


def _plan_of(context: CallContext) -> list[Todo]:
    if not context.session.state.plan:
        raise Failure("no_plan", "There is no plan.", "Call create_plan first.")
    return context.session.state.plan


def _adopt(context: CallContext, plan: list[Todo], hand_off: HandOff) -> str:
    session = context.session
    session.state.plan = plan
    context.call.hand_offs, context.call.is_planning = [hand_off], True
    session.emit(Plan(tuple(context.agent.with_masked_text(todo, session.id) for todo in plan)))
    waiting = next((todo for todo in plan if not todo.is_done), None)
    return f"Next is step {waiting.id}: {waiting.text}" if waiting else "Every step is done."


def delegating_tools(workers: Sequence[Worker]) -> list[Tool]:
    return [ask_user_choice, *([_spawner(workers)] if workers else [])]


@tool(backend=OWN_BACKEND, access="read", title="{question}", outside_text=False)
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
        outside_text=False,  # What a worker reads goes into the session's own log.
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
