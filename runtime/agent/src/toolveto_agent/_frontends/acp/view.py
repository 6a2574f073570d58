"""A session as its editor shows it: events in, `session/update` out."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import acp
from acp import schema

from toolveto_agent import events
from toolveto_agent.models.interface import Usage
from toolveto_common.text import printable

_KINDS: Mapping[str, schema.ToolKind] = {
    "grep": "search",
    "glob": "search",
    "websearch": "search",
    "webfetch": "fetch",
    "create_plan": "think",
    "list_plan": "think",
    "edit_plan": "think",
    "complete_todo": "think",
    "ask_user_choice": "other",
    "spawn_worker": "other",
}
_KINDS_BY_ACCESS: Mapping[str | None, schema.ToolKind] = {
    "read": "read",
    "write": "edit",
    "execute": "execute",
}
_FILE_TOOLS = ("read", "write", "edit", "list_dir", "grep", "glob")


def fenced(text: str) -> str:
    """Text in a code block, since as Markdown it could hide words or load an image."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{text}\n{fence}"


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=encodable(text))


def encodable(text: str) -> str:
    """Text with each lone surrogate spelt out, since UTF-8 cannot carry one."""
    return text.encode(errors="backslashreplace").decode()


def details(call: events.ToolCall, folder: Path) -> dict[str, Any]:
    """The fields that a call's first update and a request about it share."""
    title = f"{call.worker}: {call.title}" if call.worker else call.title
    path = _path(call, folder)
    return {
        "tool_call_id": call.id,
        "title": printable(title),
        "kind": _KINDS.get(call.tool) or _KINDS_BY_ACCESS.get(call.access, "other"),
        "raw_input": _encodable_json(call.args),
        "locations": [schema.ToolCallLocation(path=path)] if path else None,
    }


def changes(call: events.ToolCall, folder: Path) -> list[Any]:
    """A call's diff, made from its masked arguments, as the policy may forbid reading the file."""
    path = _path(call, folder)
    match call.tool, call.args:
        case "edit", {"old_string": str(old), "new_string": str(new)} if path:
            return [
                schema.FileEditToolCallContent(
                    path=path, old_text=encodable(old), new_text=encodable(new)
                )
            ]
        case "write", {"content": str(content)}:
            # A diff with no old text would claim that the file is new.
            return [verbatim(content)]
    return []


def verbatim(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=text_block(fenced(text)))


def _path(call: events.ToolCall, folder: Path) -> str | None:
    match call.args:
        case {"path": str(path)} if call.tool in _FILE_TOOLS:
            return encodable(str(folder / path))
    return None


def _encodable_json(args: Mapping[str, Any] | str) -> Any:
    text = json.dumps(args if isinstance(args, str) else dict(args), ensure_ascii=False)
    return json.loads(text.encode(errors="replace"))


class View:
    """The sender of one session's updates, which knows the calls that are still open."""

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
                await self.mark(id, "in_progress", [verbatim(event.text)])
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
            fields, content = details(call, self.folder), changes(call, self.folder)
            await self.send(schema.ToolCallStart(**fields, status="in_progress", content=content))

    async def _finish(self, result: events.ToolResult) -> None:
        call, text = self._open.pop(result.id), verbatim(result.text)
        if result.error:
            await self.mark(call.id, "failed", [text])
        else:
            await self.mark(call.id, "completed", [*changes(call, self.folder), text])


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
