"""Tools and their results as an MCP client sees them."""

import base64
from typing import Any
from urllib.parse import quote

from mcp import types

from toolveto_tools import Attachment, ToolResult

_OPEN_WORLD = ("bash", "webfetch", "websearch")


def definition_of(schema: dict[str, Any]) -> types.Tool:
    reads = schema["annotations"]["readOnlyHint"]
    hints = {
        "readOnlyHint": reads,
        "destructiveHint": not reads,
        "idempotentHint": reads or schema["name"] == "write",
        "openWorldHint": schema["name"] in _OPEN_WORLD,
    }
    return types.Tool.model_validate({**schema, "annotations": hints})


def result_of(result: ToolResult) -> types.CallToolResult:
    # A file's name may hold a lone surrogate, which UTF-8 cannot.
    text = result.text.encode(errors="backslashreplace").decode()
    content = [types.TextContent(text=text), *map(_block_of, result.attachments)]
    return types.CallToolResult(content=content, is_error=result.error is not None)


def _block_of(attachment: Attachment) -> types.ContentBlock:
    data, media_type = base64.b64encode(attachment.content).decode(), attachment.media_type
    if media_type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=media_type)
    uri = f"attachment:///{quote(attachment.name or 'unnamed', safe='', errors='replace')}"
    blob = types.BlobResourceContents(uri=uri, mime_type=media_type, blob=data)
    return types.EmbeddedResource(resource=blob)
