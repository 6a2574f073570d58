"""How a tool call looks in an editor."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acp import schema

from toolveto_agent import events
from toolveto_agent._frontends.acp.markdown import encodable, fenced, text_block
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
    """From the masked arguments alone, since the policy may forbid reading the file."""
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
