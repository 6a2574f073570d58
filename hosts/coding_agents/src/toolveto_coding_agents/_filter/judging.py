"""The policy's answer to each of the filter's questions."""

import json
import os
from typing import Any

from toolveto_coding_agents._events import UNKNOWN_SERVER, BadEvent, Event, parse
from toolveto_coding_agents._filter.messages import CHANGED, JUDGE, REFUSED, RESULT, TYPED
from toolveto_coding_agents._filter.pipes import Answer, Question
from toolveto_coding_agents._filter.tickets import Ticket
from toolveto_coding_agents.agent import CodingAgent
from toolveto_coding_agents.protocol import HookHandler


async def judge(
    handler: HookHandler, event: Event, ticket: Ticket, line: str, question: Question, until: float
) -> Answer:
    """The answer about the call in `event`, for which the filter runs `line`. Raises Denied.

    The event has no input if it was made from the ticket.
    """
    if question.kind not in ticket.questions:
        raise BadEvent("the filter's question does not suit this call.")
    agent, event = handler.finisher.builder.agent, handler.sessions.rejoined(event)
    if question.kind == RESULT:
        return await _judge_result(handler, event, question, ticket.finishes_call)
    if question.kind == TYPED:
        from toolveto_shell.analysis import typed_after

        folder = agent.uses(event)[0].cwd if event.input else event.cwd
        command = typed_after(question.context.split("\0"), question.text, folder or ticket.folder)
        return await _judge_command(handler, _unhooked(agent, event, command), until)
    if JUDGE in ticket.questions or not event.input:
        own = agent.output_filter()
        event = _unhooked(agent, event, own.command_in(line) if own else line)
    if question.kind == JUDGE:
        return await _judge_command(handler, event, until)
    return await _redact(handler, event, question.context, question.text)


def _unhooked(agent: CodingAgent, event: Event, command: str) -> Event:
    """The event for a command that runs in the course of another call, or of none."""
    shells = [own for own, name in agent.tools.items() if name == "bash"]
    tool = event.tool if event.tool in shells else shells[0]
    given = {key: event.input[key] for key in agent.arguments["workdir"] if key in event.input}
    given["command"] = command
    return event._replace(is_unhooked=True, call_id=None, tool=tool, mcp_names=(), input=given)


async def _redact(handler: HookHandler, event: Event, context: str, piece: str) -> Answer:
    """What is to be shown of a piece of output, given the output just before it."""
    whole = await handler.finisher.redact_text(event, context + piece)
    if whole == context + piece:
        return Answer()
    shown = await handler.finisher.redact_text(event, context) if context else ""
    new = whole[len(os.path.commonprefix([shown, whole])) :]  # noqa: RUF071 (texts, not paths)
    return Answer() if new == piece else Answer(CHANGED, new)


async def _judge_command(handler: HookHandler, event: Event, until: float) -> Answer:
    if denial := (await handler.respond(event, until)).denial:
        return Answer(REFUSED, denial)
    await handler.finisher.finish(event._replace(phase="post", response="", is_unconfirmed=True))
    return Answer()


async def _judge_result(
    handler: HookHandler, event: Event, question: Question, finishes_call: bool
) -> Answer:
    """The line that takes the place of an MCP server's reply."""
    reply, (name, given) = parse(question.text, "the server's reply"), json.loads(question.context)
    part = "error" if reply.get("error") is not None else "result"
    value: Any = reply.get(part)
    if not event.mcp_names:
        event = event._replace(tool=name, mcp_names=(f"{UNKNOWN_SERVER}:{name}",))
    event = event._replace(phase="post", input=event.input or given)
    if not finishes_call:
        new = await handler.finisher.redact(event, value)
    elif part == "error":
        failed = event._replace(response=value.get("data"), error=str(value["message"]))
        changed = await handler.finisher.finish_early(failed)
        new = {"code": value["code"], "message": changed.text} if changed else value
    elif value.get("resultType", "complete") != "complete" or "task" in value:
        new = value  # The result is still to come.
    else:
        changed = await handler.finisher.finish_early(event._replace(response=value))
        kept = {name: value[name] for name in ("resultType",) if name in value}
        new = {**changed.response, **kept} if changed else value
    if new == value:
        return Answer()
    return Answer(CHANGED, json.dumps({**reply, part: new}, default=str))
