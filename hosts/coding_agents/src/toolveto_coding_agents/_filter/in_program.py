"""The filter for a Claude Code that a program starts, answered by that program's own guard."""

import asyncio
import contextlib
import json
import marshal
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from toolveto_coding_agents._agents.claude_code.shell import prefix_variables
from toolveto_coding_agents._client import ACCEPTED, LENGTH_BYTES, Reply, Request
from toolveto_coding_agents._events import Event, Json
from toolveto_coding_agents._filter.answering import Action, Filters
from toolveto_coding_agents._filter.tickets import FOLDER_VARIABLE, SOCKET

if TYPE_CHECKING:
    from toolveto_coding_agents.protocol import HookHandler


class ProgramFilter:
    """A private folder of tickets, and a socket there that stands in for the resident process."""

    def __init__(
        self, handler: "HookHandler", environ: Mapping[str, str], session: str | None
    ) -> None:
        self._handler, self._session = handler, session
        self._agent = handler.finisher.builder.agent
        self._folder = tempfile.mkdtemp(prefix="toolveto-")
        self._filters = Filters(self._act, self._folder)
        self._serving: asyncio.Task[None] | None = None
        #: What Claude Code's environment needs.
        self.variables = prefix_variables(environ) | {FOLDER_VARIABLE: self._folder}

    async def respond(self, event: Event, payload: Json, deadline: float | None) -> Json:
        """The handler's reply to an event, in step with the filter."""
        if self._serving is None or self._serving.done():
            server = await asyncio.start_unix_server(self._attend, Path(self._folder, SOCKET))
            self._serving = asyncio.create_task(self._serve(server))
        environ = self.variables | {"CLAUDE_CODE_SESSION_ID": str(payload.get("session_id"))}
        stdin = json.dumps(payload, default=str).encode() if event.phase == "pre" else b""
        request = [self._agent.name], event.cwd or os.curdir, environ, stdin, 0.0
        event = await self._filters.informed(self._agent, event, payload, request)
        answer, denial = await self._handler.respond(event, deadline)
        if event.phase == "pre" and not denial:
            self._filters.announce(self._handler, event, answer, request)
        return answer

    def close(self) -> None:
        """Stop answering. Any thread may call this."""
        if self._serving and not (loop := self._serving.get_loop()).is_closed():
            loop.call_soon_threadsafe(self._serving.cancel)
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _act(self, request: Request, action: Action) -> Reply:
        _, folder, _, stdin, _ = request
        event = self._agent.read(json.loads(stdin))
        event = event._replace(session=self._session or event.session, cwd=event.cwd or folder)
        return await action(self._handler, event)

    async def _serve(self, server: asyncio.Server) -> None:
        """Keep the socket and the pipes for as long as the program's event loop runs."""
        with contextlib.closing(server), contextlib.closing(self._filters):
            await asyncio.Event().wait()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            body = await reader.readexactly(int.from_bytes(await reader.readexactly(LENGTH_BYTES)))
            writer.write(ACCEPTED + marshal.dumps(await self._filters.answer(marshal.loads(body))))
            await writer.drain()
