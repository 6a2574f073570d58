"""The HTTP frontend: the routes under /v1, behind a token, and the agents that they keep open."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import attrs
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from toolveto import Guard
from toolveto_agent import Agent, BadAnswer, SessionBusy, Turn, UnknownSession
from toolveto_agent._frontends.http.wire import EventStream, NewTurn, read_answers, read_turn
from toolveto_agent._frontends.setup import Agents
from toolveto_common.serving.app import Identify, behind_token, create_app
from toolveto_common.serving.endpoint import Endpoint
from toolveto_common.serving.messages import json_response
from toolveto_common.serving.token import Token
from toolveto_common.serving.workers import in_thread

_CLOSING_SECONDS = 5
_POLL_SECONDS = 0.2

MAX_TURNS = 64

_SESSION = re.compile(r"[\w.:-]{1,200}", re.ASCII)
_STATUSES = {UnknownSession: 404, SessionBusy: 409, BadAnswer: 422}


def http_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    is_stopping: Callable[[], bool] = lambda: False,
) -> ASGIApp:
    """The HTTP app, for one event loop. A token's holder, as text, is the user of its sessions.

    Running turns are cancelled once `is_stopping()` is true.
    """
    routes = behind_token("/v1", AgentRoutes(agents, is_stopping).routes(), identify)
    return create_app([routes], names)


def serve_http(agents: Agents, guard: Guard, endpoint: Endpoint, token: Token) -> None:
    app = http_app(agents, token.identify, endpoint.names, is_stopping=endpoint.is_stopping)
    endpoint.serve(app, guard, token.advice, token=token)


class HostedAgent:
    """One named agent and its running turns.

    It stays open between requests, so that its MCP servers and state in memory outlast a turn.
    """

    def __init__(self, agents: Agents, name: str, is_stopping: Callable[[], bool]) -> None:
        self._agents = agents
        self._name = name
        self._is_stopping = is_stopping
        self._opening: asyncio.Future[Agent] | None = None
        self._keeper: asyncio.Task[None] | None = None
        #: The running turns, by user and session.
        self.turns: dict[tuple[str, str], Turn] = {}

    async def agent(self) -> Agent:
        """The agent, opened when first needed. If that fails, the next request tries again."""
        if self._opening is None:
            self._opening = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(self._opening))
        return await asyncio.shield(self._opening)

    @contextlib.asynccontextmanager
    async def running(self, user: str, session: str, turn: Turn) -> AsyncIterator[Turn]:
        """Take the session, and let go of it however the block ends."""
        try:
            await turn.start()
            self.turns[user, session] = turn
            yield turn
        finally:
            try:
                await turn.aclose()
            finally:
                if self.turns.get((user, session)) is turn:
                    del self.turns[user, session]

    async def _keep(self, opening: asyncio.Future[Agent]) -> None:
        """Hold the agent until the event loop, as it ends, cancels this task."""
        try:
            async with self._agents.open(self._name, is_shared=True) as agent:
                opening.set_result(agent)
                try:
                    await self._watch()
                finally:
                    await self._end_turns()
        except Exception as error:
            if opening.done():
                raise
            opening.set_exception(error)
        finally:
            self._opening = None
            opening.cancel()

    async def _watch(self) -> None:
        """Cancel the turns once the server is stopping, so that each sends its last event."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._is_stopping():
                for turn in self.turns.values():
                    turn.cancel()

    async def _end_turns(self) -> None:
        """Close the turns while the guard is still open to save their sessions."""
        if closing := [asyncio.create_task(turn.aclose()) for turn in self.turns.values()]:
            await asyncio.wait(closing, timeout=_CLOSING_SECONDS)


@attrs.frozen
class _Session:
    """The agent, user and session that a request names."""

    hosted: HostedAgent
    agent: Agent
    user: str
    id: str
    path: str

    @property
    def turn(self) -> Turn | None:
        return self.hosted.turns.get((self.user, self.id))

    def run(self, body: NewTurn) -> Turn:
        return self.agent.run(
            body.prompt,
            typed=body.typed,
            session=self.id,
            user=self.user,
            attachments=body.attachments,
            output=body.output_schema,
        )


class AgentRoutes:
    """The handlers of the routes, and the count of open streams."""

    def __init__(self, agents: Agents, is_stopping: Callable[[], bool]) -> None:
        self._hosted = {name: HostedAgent(agents, name, is_stopping) for name in agents.names}
        self._streams = 0

    def routes(self) -> list[Route]:
        sessions = "/agents/{agent}/sessions"
        return [
            Route("/agents", self._list),
            Route(sessions, self._begin, methods=["POST"]),
            Route(sessions + "/{session}", self._read),
            Route(sessions + "/{session}/turns", self._go_on, methods=["POST"]),
            Route(sessions + "/{session}/resume", self._resume, methods=["POST"]),
            Route(sessions + "/{session}/cancel", self._cancel, methods=["POST"]),
        ]

    async def _list(self, _request: Request) -> Response:
        return json_response({"agents": [{"name": name} for name in self._hosted]})

    async def _begin(self, request: Request) -> Response:
        session = await self._session(request)
        return self._stream(session, session.run(await read_turn(request)))

    async def _go_on(self, request: Request) -> Response:
        session, body = await self._session(request), await read_turn(request)
        if session.turn is None:
            # Loading fails for a mistyped id, which would otherwise begin an empty session.
            with _as_status():
                await session.agent.load(session.id, user=session.user)
        return self._stream(session, session.run(body))

    async def _resume(self, request: Request) -> Response:
        session, answers = await self._session(request), await read_answers(request)
        await _require_own_name(session, answers)
        turn = session.agent.resume(session.id, answers=answers, user=session.user)
        return self._stream(session, turn)

    async def _cancel(self, request: Request) -> Response:
        session = await self._session(request)
        if turn := session.turn:
            await turn.aclose()
        # The session is cancelled too, since the turn may have parked just before it was closed.
        with _as_status():
            await session.agent.cancel(session.id, user=session.user)
        return Response(status_code=204)

    async def _read(self, request: Request) -> Response:
        session = await self._session(request)
        with _as_status():
            snapshot = await session.agent.load(session.id, user=session.user)
        if snapshot.is_finished:
            status = "finished"
        elif session.turn:
            status = "running"
        else:
            status = "interrupted" if snapshot.interrupts else "unfinished"

        def reply() -> Response:
            return json_response(
                {
                    "session": session.id,
                    "status": status,
                    "transcript": [event.to_json() for event in snapshot.transcript],
                    "plan": msgspec.to_builtins(list(snapshot.plan)),
                    "interrupts": [event.to_json() for event in snapshot.interrupts],
                }
            )

        return await in_thread(reply)  # A transcript can be of any length.

    async def _session(self, request: Request) -> _Session:
        name = request.path_params["agent"]
        if name not in self._hosted:
            known = ", ".join(self._hosted)
            raise HTTPException(404, f"no agent is named {name[:100]!r}. Use one of: {known}.")
        session = request.path_params.get("session") or secrets.token_hex(16)
        if not _SESSION.fullmatch(session):
            raise HTTPException(404, "that is not a session's id. Use the one that its turn gave.")
        path = f"{request.scope['root_path']}/agents/{quote(name)}/sessions/{session}"
        hosted = self._hosted[name]
        return _Session(hosted, await hosted.agent(), str(request.user), session, path)

    def _stream(self, session: _Session, turn: Turn) -> Response:
        return EventStream(self._running(session, turn), session.id, session.path)

    @contextlib.asynccontextmanager
    async def _running(self, session: _Session, turn: Turn) -> AsyncIterator[Turn]:
        if self._streams >= MAX_TURNS:
            message = f"{MAX_TURNS} turns are running, which is the limit. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self._streams += 1
        try:
            with _as_status():
                async with session.hosted.running(session.user, session.id, turn):
                    yield turn
        finally:
            self._streams -= 1


async def _require_own_name(session: _Session, answers: Mapping[str, Any]) -> None:
    """Refuse an approval whose `by` is not the token's holder, since it goes on record."""
    for_others = {
        id
        for id, answer in answers.items()
        if isinstance(answer, dict) and answer.get("by", session.user) != session.user
    }
    if not for_others:
        return
    with _as_status():
        snapshot = await session.agent.load(session.id, user=session.user)
    # Only a tool's own interrupt can mean something else by that field.
    if for_others - {each.id for each in snapshot.interrupts if each.kind != "approval"}:
        message = f"an approval is recorded as by {session.user!r}, the token's holder. Omit `by`."
        raise HTTPException(422, message)


@contextlib.contextmanager
def _as_status() -> Iterator[None]:
    try:
        yield
    except tuple(_STATUSES) as error:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        raise HTTPException(status, str(error)) from None
