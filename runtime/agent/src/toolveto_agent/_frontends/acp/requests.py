"""Reading an editor's requests: prompts, folders and MCP servers, and the errors that they get."""

import base64
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
from acp import RequestError, schema

from toolveto import ToolvetoError
from toolveto_agent import BadAnswer, SessionBusy, UnknownSession
from toolveto_agent._frontends.acp.view import fenced
from toolveto_tools import Attachment, McpServer

_NOT_FOUND, _INVALID_REQUEST, _INVALID_PARAMS, _INTERNAL = -32002, -32600, -32602, -32603

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)

ServerSettings = (
    schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer
)


def invalid(message: str) -> RequestError:
    return RequestError(_INVALID_PARAMS, message)


def unknown_session(message: str) -> RequestError:
    return RequestError(_NOT_FOUND, message, {"code": "unknown_session"})


def busy(message: str) -> RequestError:
    return RequestError(_INVALID_REQUEST, message, {"code": "session_busy"})


def failed(code: str, message: str) -> RequestError:
    return RequestError(_INTERNAL, message, {"code": code})


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn toolveto's errors into JSON-RPC errors, whose messages editors show."""
    try:
        yield
    except UnknownSession as error:
        raise unknown_session(str(error)) from None
    except SessionBusy as error:
        raise busy(str(error)) from None
    except BadAnswer as error:
        raise RequestError(_INVALID_PARAMS, str(error), {"code": "bad_answer"}) from None
    except (ToolvetoError, OSError) as error:
        raise failed("unavailable", str(error)) from None


@attrs.frozen
class UserPrompt:
    """A prompt's blocks, as the text and attachments of a turn."""

    text: str
    #: The text without the links and files that the editor added.
    typed: str
    attachments: tuple[Attachment, ...] = ()

    def is_command(self, name: str) -> bool:
        return self.text.strip() == f"/{name}" and not self.attachments


def read_prompt(blocks: Sequence[Block]) -> UserPrompt:
    parts = [_read(block, f"block {n} of the prompt") for n, block in enumerate(blocks, 1)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    if not text.strip() and not attachments:
        raise invalid("the prompt is empty. Say what to do, or send /continue.")
    typed = "\n".join(each.text for each in blocks if isinstance(each, schema.TextContentBlock))
    return UserPrompt(text, typed, attachments)


def _read(block: Block, place: str) -> str | Attachment:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ImageContentBlock():
            return Attachment(block.mime_type, _decode(block.data, place))
        case schema.ResourceContentBlock():
            # A linked file is left for the model to read with a tool, which the policy judges.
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


@attrs.frozen
class ClientLimits:
    """The folders and MCP servers that a client may choose.

    The default allows all, for an editor that started this process and could do anything anyway.
    """

    #: The one folder that is always allowed, or None for any. A folder within it is not, since
    #: it could have another policy, and would move the root from which rules read paths.
    home: Path | None = None
    #: Further folders that are allowed, with all that is within them.
    trees: tuple[Path, ...] = ()
    allows_mcp: bool = True

    def folder(self, cwd: str) -> Path:
        if "\0" in cwd or not Path(cwd).is_absolute():
            raise invalid(f"the cwd {cwd!r} is not an absolute path. Give the folder's full path.")
        # A UNC path is checked first, since on Windows resolving it may call another host.
        if self.home is not None and cwd.startswith(("\\\\", "//")):
            self._require_allowed(Path(os.path.normpath(cwd)), cwd)
        folder = Path(os.path.realpath(cwd))
        self._require_allowed(folder, cwd)
        if not folder.is_dir():
            raise invalid(f"the cwd {cwd!r} is not a folder on the agent's machine. Give one.")
        return folder

    def servers(self, settings: Sequence[ServerSettings], folder: Path) -> list[McpServer]:
        if settings and not self.allows_mcp:
            raise invalid(
                "this server starts and calls no MCP server that a client names. Send none, "
                "or have its operator configure them or pass --allow-client-mcp."
            )
        servers = [_server(each, folder) for each in settings]
        names = [each.name for each in servers]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise invalid(f"two MCP servers are named {repeated[0]!r}. Rename one.")
        return servers

    def _require_allowed(self, folder: Path, cwd: str) -> None:
        if self.home not in (None, folder) and not any(map(folder.is_relative_to, self.trees)):
            raise invalid(
                f"this server does not work in {cwd!r}. Use {str(self.home)!r}, "
                "or have its operator pass --allow-folder."
            )


def _server(settings: ServerSettings, folder: Path) -> McpServer:
    # Editors allow any label, such as "My Notes", and rules need a word.
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", settings.name)
    try:
        if isinstance(settings, schema.McpServerStdio):
            env = {each.name: each.value for each in settings.env}
            return McpServer(name, command=[settings.command, *settings.args], env=env, cwd=folder)
        if isinstance(settings, schema.HttpMcpServer):
            headers = {each.name: each.value for each in settings.headers}
            return McpServer(name, url=settings.url, headers=headers)
    except ToolvetoError as error:
        raise invalid(str(error)) from None
    raise invalid(f"the MCP server {name!r} is of the type {settings.type}. Use stdio or http.")
