"""The protocol's methods, for one editor. Nothing here depends on the transport."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from typing import Any, Self, cast

import acp
from acp import schema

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
from toolveto_agent._frontends.setup import Agents

_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True),
    session_capabilities=schema.SessionCapabilities(close=schema.SessionCloseCapabilities()),
)


class Connection:
    """One editor's connection, and the sessions that it has open."""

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
                    self._agents.open(self._name, cwd=folder, mcp_servers=servers)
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
