"""An MCP server's response as a handler's return value, with the meaning that the proxy gives."""

import base64
from collections.abc import Iterator

from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.mcp.tools import Returned
from toolveto_common.mcp.tools import Tool as Described
from toolveto_common.results import is_media
from toolveto_tools import Attachment, Output


def output_of(response: Message, tool: Described) -> Output:
    attachments = tuple(_take_attachments(table_of(response.get("result")).get("content", [])))
    return Output(Returned({"method": messages.CALL}, response, tool).unpack(), attachments)


def _take_attachments(blocks: list[Message]) -> Iterator[Attachment]:
    for block in blocks:
        holder = block.get("resource", block)
        key, media_type = "blob" if "blob" in holder else "data", holder.get("mimeType") or ""
        # What may be text stays in the envelope, so that the model gets it as text.
        if key in holder and is_media(media_type):
            try:
                content = base64.b64decode(holder[key])
            except ValueError:
                continue
            holder[key] = ""
            # It has no name, since a URI might hold what a rule would redact.
            yield Attachment(media_type, content)
