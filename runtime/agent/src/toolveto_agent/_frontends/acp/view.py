"""A session as its editor shows it: events in, `session/update` out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import acp
from acp import schema

from toolveto_agent import events
from toolveto_agent._frontends.acp import calls
from toolveto_agent._frontends.acp.markdown import encodable, text_block
from toolveto_agent.models.interface import Usage


class View:
    def __init__(self, client: acp.Client, session: str, folder: Path, shows_usage: bool) -> None:
        self.client, self.session, self.folder = client, session, folder
        self._shows_usage = shows_usage
        self._open: dict[str, events.ToolCall] = {}

    async def show(self, event: events.Event) -> None:
        match event:
            case events.Message(role="user"):
                await self.send(schema.UserMessageChunk(content=text_block(event.text)))
            case events.Message(worker=None):
                await self.say(event.text)
            case events.Message() | events.Reasoning():
                # A worker speaks to the agent, not to the user.
                await self.send(schema.AgentThoughtChunk(content=text_block(event.text)))
            case events.ToolCall():
                await self._start(event)
            case events.Progress(id=str(id)) if id in self._open:
                await self.mark(id, "in_progress", [calls.verbatim(event.text)])
            case events.Progress():
                await self.send(schema.AgentThoughtChunk(content=text_block(f"\n{event.text}\n")))
            case events.ToolResult() if event.id in self._open:
                await self._finish(event)
            case events.Plan(worker=None):
                await self.send(schema.AgentPlanUpdate(entries=_entries(event.todos)))
            case events.Interrupt():
                await self._start(event.call)
                self._open[event.call.id] = event.call  # A rule may have rewritten it.
            case events.Complete(outcome="interrupted"):
                await self.hold_open_calls()

    async def say(self, text: str) -> None:
        await self.send(schema.AgentMessageChunk(content=text_block(text)))

    async def mark(
        self, id: str, status: schema.ToolCallStatus, content: list[Any] | None = None
    ) -> None:
        await self.send(schema.ToolCallProgress(tool_call_id=id, status=status, content=content))

    async def hold_open_calls(self) -> None:
        for id in list(self._open):
            await self.mark(id, "pending")

    async def cancel_open_calls(self) -> None:
        for id in list(self._open):
            await self._finish(events.ToolResult(id, "Cancelled.", "cancelled"))

    async def report_usage(self, usage: Usage) -> None:
        """Send the tokens of one turn, if the editor asked for such updates."""
        read, written = usage.input_tokens, usage.output_tokens
        if self._shows_usage and read + written:
            counts = schema.Usage(
                input_tokens=read, output_tokens=written, total_tokens=read + written
            )
            await self.send(schema.SessionUpdateTokenUsage(usage=counts))

    async def send(self, update: Any) -> None:
        await self.client.session_update(session_id=self.session, update=update)

    async def _start(self, call: events.ToolCall) -> None:
        if call.id not in self._open:
            self._open[call.id] = call
            details, content = calls.details(call, self.folder), calls.changes(call, self.folder)
            await self.send(schema.ToolCallStart(**details, status="in_progress", content=content))

    async def _finish(self, result: events.ToolResult) -> None:
        call, text = self._open.pop(result.id), calls.verbatim(result.text)
        if result.error:
            await self.mark(call.id, "failed", [text])
        else:
            await self.mark(call.id, "completed", [*calls.changes(call, self.folder), text])


def _entries(todos: Sequence[events.Todo]) -> list[schema.PlanEntry]:
    current = next((todo for todo in todos if not todo.is_done), None)
    return [
        schema.PlanEntry(
            content=encodable(todo.text),
            priority="medium",
            status="completed" if todo.is_done else "in_progress" if todo is current else "pending",
        )
        for todo in todos
    ]
