"""An MCP server's tools, with the names and the results that the proxy gives them."""

from __future__ import annotations

import asyncio
import base64
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TextIO

from toolveto import ToolvetoError
from toolveto_common.errors import InputError
from toolveto_common.mcp import messages
from toolveto_common.mcp.config import servers_in
from toolveto_common.mcp.headers import is_header_name, is_header_value
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.mcp.tools import Returned
from toolveto_common.mcp.tools import Tool as Described
from toolveto_common.mcp_tools import McpTool, folders_of
from toolveto_common.results import is_media
from toolveto_tools import Attachment, DefinitionError, Failure, Output, Tool

if TYPE_CHECKING:
    from toolveto_common.mcp.client import Connection

_log = logging.getLogger("toolveto.tools")


class ServerUnavailable(ToolvetoError):
    """An MCP server's tools cannot be listed."""


class McpServer:
    """A provider of a server's tools as `name:tool`. It connects at first use, on one event loop.

    Give a `command`, with any `env`, `cwd` and `stderr`, or a `url`, with any `headers`.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stderr: TextIO | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 300,
        start_timeout: float = 30,
    ) -> None:
        if fault := _fault(name, command, url, headers or {}):
            raise InputError(f"the MCP server {name!r}: {fault}")
        self.name = name
        self._command = [os.fspath(word) for word in command or ()]
        self._env, self._cwd = dict(env or {}), None if cwd is None else os.fspath(cwd)
        self._stderr = stderr
        self._url, self._headers = url, dict(headers or {})
        self._timeout, self._start_timeout = timeout, start_timeout
        self._connections: list[Connection] = []
        self._tools: Sequence[Tool] | None = None
        self._is_closed = False

    @classmethod
    def from_config(cls, config: Mapping[str, Any], **options: Any) -> list[Self]:
        """The servers of an `{"mcpServers": ...}` mapping, each with `options`. Starts none."""
        return [cls(name, **{**options, **own}) for name, own in servers_in(config, os.environ)]

    async def tools(self) -> Sequence[Tool]:
        """The tools, as the server first listed them. Raises ServerUnavailable."""
        from toolveto_common.mcp.client import Unreachable

        if self._tools is None:
            try:
                definitions = await self._connection().definitions()
            except Unreachable as error:
                where = "url and headers" if self._url else "command and its stderr"
                fix = "Make a new one." if self._is_closed else f"Check its {where}."
                raise ServerUnavailable(f"{self._unavailable(error)} {fix}") from None
            self._tools = self._tools or tuple(filter(None, map(self._tool_for, definitions)))
        return self._tools

    async def aclose(self) -> None:
        """Disconnect for good, and wait for the server to stop. Open calls get errors."""
        self._is_closed = True
        for connection in self._connections:
            connection.end("it has been closed")
        if owners := [each.owner for each in self._connections if not each.owner.done()]:
            await asyncio.wait(owners)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _connection(self) -> Connection:
        """The open connection, or else a new one. The SDK is slow to import, so is late."""
        from toolveto_common.mcp.client import Connection, Unreachable, http, stdio

        if self._is_closed:
            raise Unreachable("it has been closed")
        if not self._connections or self._connections[-1].has_ended:
            stderr = self._stderr or sys.__stderr__ or sys.stderr
            transport = (
                http(self._url, self._headers)
                if self._url
                else stdio(self._command, self._env, self._cwd, stderr)
            )
            ending = [each for each in self._connections if not each.owner.done()]
            self._connections = [*ending, Connection(transport, self._start_timeout)]
        return self._connections[-1]

    def _tool_for(self, definition: Message) -> Tool | None:
        described = Described.described(definition)
        folders = folders_of(self._command, self._cwd) if self._command else ()

        async def call(**arguments: Any) -> Output:
            return _output_of(await self._call(described, arguments), described)

        try:
            if table_of(definition.get("execution")).get("taskSupport") == "required":
                raise DefinitionError(
                    f"The tool {described.name!r} runs only as a task, which toolveto cannot "
                    'start. Have the server set its taskSupport to "optional".'
                )
            return Tool(
                call,
                name=described.name or " ",
                namespace=self.name,
                description=definition.get("description") or "",
                schema=definition["inputSchema"],
                backend="mcp",
                access=_access(described.annotations),
                timeout=self._timeout,
                context=McpTool(self.name, described.name, described.annotations, folders).context,
            )
        except DefinitionError as error:
            _log.warning("A tool of the MCP server %r is left out: %a", self.name, str(error))
            return None

    async def _call(self, tool: Described, arguments: Message) -> Message:
        from toolveto_common.mcp.client import Unreachable

        try:
            return await self._connection().call(tool.name, arguments)
        except Unreachable as error:
            is_safe = tool.annotations["readOnlyHint"] or tool.annotations["idempotentHint"]
            caution = "" if is_safe else "This call may have taken effect, so check. "
            fix = None if self._is_closed else f"{caution}The next call connects again."
            retryable = is_safe and not self._is_closed
            raise Failure("server_unavailable", self._unavailable(error), fix, retryable) from None

    def _unavailable(self, why: Exception) -> str:
        return f"The MCP server {self.name!r} is unavailable: {why}."


def _access(hints: Message) -> Literal["read", "write", "execute"]:
    if hints["readOnlyHint"]:
        return "read"
    return "execute" if hints["openWorldHint"] else "write"


def _fault(
    name: str, command: Sequence[object] | None, url: str | None, headers: Mapping[str, str]
) -> str | None:
    if not re.fullmatch(r"[\w.-]+", name):
        return "use only letters, digits, dots, hyphens and underscores in its name."
    if (command is None) == (url is None):
        return "it needs either a command or a url. Give just one."
    if command is not None and (isinstance(command, str) or not command or not command[0]):
        return 'its command must be a program and its arguments, as in ["uvx", "mcp-server-git"].'
    if url is not None and not re.match(r"(?i)https?://[^/\s]", url):
        return "its url is not an HTTP address. Write it as https://example.com/mcp."
    for header, value in headers.items():
        if not (is_header_name(header) and is_header_value(value)):
            return f"the header {header!r} cannot be sent. Make it one line of ASCII."
    return None


def _output_of(response: Message, tool: Described) -> Output:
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
