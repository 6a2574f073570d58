"""A prompt's blocks as the text and attachments of a turn."""

import base64
from collections.abc import Sequence

import attrs
from acp import schema

from toolveto_agent._frontends.acp.errors import invalid
from toolveto_agent._frontends.acp.markdown import fenced
from toolveto_tools import Attachment

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


@attrs.frozen
class UserPrompt:
    text: str
    attachments: tuple[Attachment, ...] = ()

    def is_command(self, name: str) -> bool:
        return self.text.strip() == f"/{name}" and not self.attachments


def read_prompt(blocks: Sequence[Block]) -> UserPrompt:
    parts = [_read(block, f"block {n} of the prompt") for n, block in enumerate(blocks, 1)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    if not text.strip() and not attachments:
        raise invalid("the prompt is empty. Say what to do, or send /continue.")
    return UserPrompt(text, attachments)


def _read(block: Block, place: str) -> str | Attachment:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ImageContentBlock():
            return Attachment(block.mime_type, _decode(block.data, place))
        case schema.ResourceContentBlock():
            # Not opened here: the model reads it with a tool, which the policy judges.
            return f"[{block.name}]({block.uri})"
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
            return f"{file.uri}:\n{fenced(file.text)}"
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            media_type = blob.mime_type or "application/octet-stream"
            return Attachment(media_type, _decode(blob.blob, place), blob.uri.rpartition("/")[2])
    raise invalid(f"{place} is {block.type}, which this agent cannot take. Send text or an image.")


def _decode(data: str, place: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise invalid(f"{place} is not valid base64. Encode it as that.") from None
