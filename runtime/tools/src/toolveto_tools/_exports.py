"""A tool's definition in the forms that model providers and MCP take."""

import copy
from pathlib import Path
from typing import Any, Literal

from toolveto_common.errors import InputError
from toolveto_common.text import decode_text
from toolveto_tools import _schemas
from toolveto_tools._tool import Tool
from toolveto_tools._values import DefinitionError

Form = Literal["openai", "anthropic", "mcp"]


def export(tool: Tool, description: str, form: Form, strict: bool) -> dict[str, Any]:
    head = {"name": tool.exported_name, "description": description}
    closed = None
    if strict and form != "mcp":
        closed = _schemas.strict(tool.schema, takes_references=form == "openai")
    schema, mark = copy.deepcopy(closed or tool.schema), {"strict": True} if closed else {}
    if form == "openai":
        return {"type": "function", "function": {**head, "parameters": schema, **mark}}
    if form == "anthropic":
        return {**head, "input_schema": schema, **mark}
    if form == "mcp":
        return {**head, "inputSchema": schema, "annotations": {"readOnlyHint": not tool.mutates}}
    raise ValueError(f"the form {form!r} is unknown. Use openai, anthropic or mcp.")


def description_of(tool: Tool, folder: Path | None) -> str:
    """The text of NAME.md or NAME.txt in the folder, or else the tool's own."""
    for suffix in (".md", ".txt") if folder else ():
        path = Path(folder or "", tool.exported_name + suffix)
        try:
            text = decode_text(path.read_bytes(), path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise DefinitionError(f"{path}: cannot be read ({error.strerror}). Check it.") from None
        except InputError as error:
            raise DefinitionError(str(error)) from None
        if text.strip():
            return "\n".join(text.strip().splitlines())
    return tool.description
