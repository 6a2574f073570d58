"""The filter for a Claude Code that a program starts, answered by that program's own guard."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from toolveto_coding_agents._agents.claude_code.shell import SESSION_VARIABLE, prefix_variables
from toolveto_coding_agents._client import ACCEPTED
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._filter.issuing import Filters, Origin
from toolveto_coding_agents._filter.tickets import FOLDER_VARIABLE, SOCKET
from toolveto_coding_agents._wire import packed_reply, read_body, request_in
from toolveto_coding_agents.agent import Event, Json
from toolveto_coding_agents.protocol import HookHandler


class ProgramFilter:
    """A private folder of tickets, and a socket there that stands in for the resident process."""

    def __init__(self, handler: HookHandler, environ: Mapping[str, str]) -> None:
        self._handler = handler
        self._folder = tempfile.mkdtemp(prefix="toolveto-")
        self._socket = str(Path(self._folder, SOCKET))
        self._filters = Filters(
            lambda *_: contextlib.nullcontext(handler), self._folder, self._socket
        )
        self._serving: asyncio.Task[None] | None = None
        #: What Claude Code's environment needs.
        self.variables = prefix_variables(environ) | {FOLDER_VARIABLE: self._folder}

    async def respond(self, event: Event, payload: Json, deadline: float | None) -> Json:
        """The handler's reply to an event, in step with the filter."""
        if self._serving is None or self._serving.done():
            server = await asyncio.start_unix_server(self._attend, self._socket)
            self._serving = asyncio.create_task(self._serve(server))
        environ = self.variables | {SESSION_VARIABLE: str(payload.get("session_id"))}
        origin = Origin(HookCommand(host="claude-code"), event.cwd or os.curdir, environ)
        return (await self._filters.respond(self._handler, event, origin, deadline)).reply

    def close(self) -> None:
        """Stop answering. Any thread may call this."""
        if self._serving and not (loop := self._serving.get_loop()).is_closed():
            loop.call_soon_threadsafe(self._serving.cancel)
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _serve(self, server: asyncio.Server) -> None:
        """Keep the socket and the pipes for as long as the program's event loop runs."""
        with contextlib.closing(server), contextlib.closing(self._filters):
            await asyncio.Event().wait()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, ValueError):
            request = request_in(await read_body(reader))
            writer.write(ACCEPTED)
            writer.write(await packed_reply(self._filters.answer(request), reader))
            await writer.drain()
