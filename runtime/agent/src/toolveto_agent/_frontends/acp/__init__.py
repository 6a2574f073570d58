"""The agent for editors, by the Agent Client Protocol, over stdio or a guarded WebSocket."""

import asyncio
import collections
import contextlib
import uuid
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, cast

import acp
from acp import schema
from acp.agent.connection import AgentSideConnection
from acp.ws.server import handle_websocket
from starlette.middleware import Middleware
from starlette.routing import WebSocketRoute
from starlette.types import ASGIApp
from starlette.websockets import WebSocket, WebSocketDisconnect

from toolveto import Guard
from toolveto_agent._frontends.acp.requests import (
    Block,
    ClientLimits,
    ServerSettings,
    explained,
    read_prompt,
    unknown_session,
)
from toolveto_agent._frontends.acp.session import Session
from toolveto_agent._frontends.acp.view import View
from toolveto_agent._frontends.setup import Agents, on_first_signal
from toolveto_common.errors import InputError
from toolveto_common.mcp import messages
from toolveto_common.mcp.framing import LineReader
from toolveto_common.mcp.pipes import Pipes
from toolveto_common.serving.app import Identify, TokenGate, create_app
from toolveto_common.serving.endpoint import Endpoint
from toolveto_common.serving.limits import CALL_LIMIT
from toolveto_common.serving.messages import refusal
from toolveto_common.serving.token import Token

_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True),
    session_capabilities=schema.SessionCapabilities(close=schema.SessionCloseCapabilities()),
)

# A script may close stdin straight after its last request.
_LAST_ANSWERS_SECONDS = 1.0


class Connection:
    """One editor's connection, and the sessions that it has open, over either transport."""

    def __init__(
        self, agents: Agents, limits: ClientLimits, name: str | None = None, user: str | None = None
    ) -> None:
        self._agents, self._limits, self._name, self._user = agents, limits, name, user
        self._sessions: dict[str, tuple[Session, contextlib.AsyncExitStack]] = {}
        self._has_forms = self._shows_usage = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with contextlib.AsyncExitStack() as everything:
            for _session, resources in self._sessions.values():
                everything.push_async_exit(resources)

    def attach(self, client: acp.Client) -> acp.Agent:
        self._client = client
        # The SDK answers "method not found" for the methods that this class lacks.
        return cast(acp.Agent, self)

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = elicitation is not None and elicitation.form is not None
        session = client_capabilities.session if client_capabilities else None
        self._shows_usage = session is not None and session.token_usage is not None
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            agent_info=schema.Implementation(name="toolveto", version=version("toolveto-agent")),
            auth_methods=[],
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[ServerSettings], **_: Any
    ) -> schema.NewSessionResponse:
        id = uuid.uuid4().hex
        async with self._opening(id, cwd, mcp_servers):
            return schema.NewSessionResponse(session_id=id)

    async def load_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[ServerSettings], **_: Any
    ) -> None:
        if session_id in self._sessions:
            self._session(session_id).require_idle()
        async with self._opening(session_id, cwd, mcp_servers) as session:
            await session.replay()

    async def prompt(
        self, session_id: str, prompt: Sequence[Block], **_: Any
    ) -> schema.PromptResponse:
        with explained():
            return await self._session(session_id).prompt(read_prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._sessions:
            self._session(session_id).cancel()

    async def close_session(self, session_id: str, **_: Any) -> None:
        self._session(session_id)
        await _close(*self._sessions.pop(session_id))

    def _session(self, id: str) -> Session:
        if id not in self._sessions:
            raise unknown_session(f"the session {id!r} is not open. Load it, or begin a new one.")
        return self._sessions[id][0]

    @contextlib.asynccontextmanager
    async def _opening(
        self, id: str, cwd: str, settings: Sequence[ServerSettings]
    ) -> AsyncIterator[Session]:
        """Open a session, which replaces any with its id only if the block succeeds."""
        with explained():
            folder = self._limits.folder(cwd)
            servers = self._limits.servers(settings, folder)
            async with contextlib.AsyncExitStack() as resources:
                agent = await resources.enter_async_context(
                    self._agents.open(
                        self._name,
                        cwd=folder,
                        mcp_servers=servers,
                        is_shared=self._user is not None,
                    )
                )
                view = View(self._client, id, folder, self._shows_usage)
                session = Session(agent, view, self._user, self._has_forms)
                yield session
                replaced = self._sessions.get(id)
                self._sessions[id] = session, resources.pop_all()
            if replaced:
                await _close(*replaced)


async def _close(session: Session, resources: contextlib.AsyncExitStack) -> None:
    async with resources:
        await session.stop()


async def serve_stdio(agents: Agents) -> None:
    """Serve until stdin ends or a signal comes. Running turns are cancelled; parked ones stay."""
    transport, loop = _Transport(), asyncio.get_running_loop()
    # The check loads plugins, which may print, so it waits until stdout is redirected.
    await agents.check()
    with on_first_signal(lambda _number: loop.call_soon_threadsafe(transport.end)):
        async with (
            Connection(agents, ClientLimits()) as connection,
            AgentSideConnection(connection.attach, transport, listening=False) as protocol,
        ):
            await protocol.listen()


class _Transport:
    """JSON-RPC messages over stdin and stdout, for the SDK.

    The SDK's own streams share stdout with whatever a plugin or a tool prints.
    """

    def __init__(self) -> None:
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._pipes = Pipes(self._chunks.put_nowait)
        self._lines = LineReader(CALL_LIMIT.sent)
        self._received: collections.deque[dict[str, Any]] = collections.deque()
        self._has_ended = False
        self._owed: list[object] = []
        self._answered = asyncio.Event()

    def end(self) -> None:
        self._chunks.put_nowait(b"")

    async def receive(self) -> dict[str, Any] | None:
        while not self._received and not self._has_ended:
            chunk = await self._chunks.get()
            self._has_ended = not chunk
            for message in self._lines.feed(chunk or b"\n"):
                if isinstance(message, messages.Malformed):
                    await self.send(message.reply)
                else:
                    self._received.append(message)
        if not self._received:
            await self._let_answers_out()
            return None
        message = self._received.popleft()
        if messages.is_request(message) and message["method"] != "session/prompt":
            self._owed.append(message["id"])
        return message

    async def send(self, message: dict[str, Any]) -> None:
        try:
            self._pipes.write(messages.encode(message) + b"\n")
        except OSError:
            self.end()
        if "method" not in message and message.get("id") in self._owed:
            self._owed.remove(message["id"])
            self._answered.set()

    async def close(self) -> None:
        """Leave stdout redirected, so that nothing printed later reaches the editor."""

    async def _let_answers_out(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ANSWERS_SECONDS):
                while self._owed:
                    self._answered.clear()
                    await self._answered.wait()


def acp_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    folders: Sequence[Path] = (),
    client_mcp: bool = False,
) -> ASGIApp:
    """The WebSocket app, with the first agent at /acp and each at /acp/NAME.

    Sessions work in the current folder, or within `folders`. With `client_mcp`, a client may
    name MCP servers, and so run any program here and reach any address, whatever the policy says.
    """
    limits = ClientLimits(Path.cwd().resolve(), tuple(map(_existing, folders)), client_mcp)

    async def serve(websocket: WebSocket) -> None:
        name = websocket.path_params.get("name", agents.names[0])
        if name not in agents.names:
            message = f"no agent is named {name!r}. Use one of: {', '.join(agents.names)}."
            await websocket.send_denial_response(refusal(404, message))
            return
        async with Connection(agents, limits, name, str(websocket.user)) as connection:
            with contextlib.suppress(WebSocketDisconnect):
                await handle_websocket(connection.attach, websocket)

    gate = [Middleware(TokenGate, identify)]
    routes = [WebSocketRoute(path, serve, middleware=gate) for path in ("/acp", "/acp/{name}")]
    return create_app(routes, names)


def serve_network(
    agents: Agents,
    guard: Guard,
    endpoint: Endpoint,
    token: Token,
    *,
    folders: Sequence[Path],
    client_mcp: bool,
) -> None:
    app = acp_app(agents, token.identify, endpoint.names, folders=folders, client_mcp=client_mcp)
    warning = "with --allow-client-mcp, whoever has the token can run any program here."
    warnings = [warning] if client_mcp else []
    endpoint.serve(
        app, guard, token.advice, token=token, path="acp", websockets=True, warnings=warnings
    )


def _existing(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"--allow-folder {folder}: is not a folder. Give one that exists.")
    return folder.resolve()
