"""Clients that reach the proxy by Streamable HTTP."""

import asyncio
import secrets
import time
from collections import Counter

import attrs
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolveto import ToolvetoError
from toolveto_common.mcp import framing, headers, messages
from toolveto_common.mcp.framing import Oversized
from toolveto_common.mcp.headers import SESSION_HEADER, VERSION_HEADER
from toolveto_common.mcp.messages import Malformed, Message
from toolveto_common.mcp.server_options import new_session
from toolveto_common.serving.app import SiteGate, TokenGate
from toolveto_common.serving.limits import CALL_LIMIT
from toolveto_common.serving.messages import TooLarge, read_body
from toolveto_common.serving.token import Token
from toolveto_mcp._auth.options import TokenRules
from toolveto_mcp._peers import HANDSHAKE_VERSIONS, Caller, Exchange, Service
from toolveto_mcp._transports.http_sessions import Session, Stream, json_reply

PATH = "/mcp"

_MOST_SESSIONS = 100


@attrs.frozen
class Access:
    """Who may call, and the headers in which a holder of the token says on whose behalf."""

    names: frozenset[str]
    token: Token | None
    session_header: str | None = None
    user_header: str | None = None
    #: What each caller's own JWT must say, where there is no shared token.
    jwt: TokenRules | None = None


def http_app(proxy: Service, access: Access) -> ASGIApp:
    app: ASGIApp = _Endpoint(proxy, access)
    if access.token is not None:
        app = TokenGate(app, access.token.identify)
    if access.jwt is not None:
        from toolveto_mcp._auth.jwt_gate import JwtGate  # Its library is in an extra.

        app = JwtGate(app, access.jwt)
    return SiteGate(app, access.names)


class _Refused(Exception):
    """The refusal of an HTTP request, with its status and its JSON-RPC code."""

    def __init__(self, status: int, text: str, code: int = messages.INVALID_REQUEST) -> None:
        super().__init__(text)
        self.status = status
        self.code = code


class _Endpoint:
    """The ASGI application at the MCP path."""

    def __init__(self, proxy: Service, access: Access) -> None:
        self._proxy = proxy
        self._access = access
        #: Each session by its id, or for a stateless client with a JWT, by its caller.
        self._sessions: dict[str | Caller, Session] = {}
        self._shared: Session | None = None
        self._stateless_session = new_session()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        message: Message = {}
        reply: ASGIApp
        try:
            if scope["path"].rstrip("/") != PATH:
                raise _Refused(404, f"The MCP endpoint is {PATH}.")
            if request.method == "POST":
                message = await _read_message(request)
                reply = await self._post(request, message)
            else:
                reply = await self._manage_session(request)
        except ClientDisconnect:
            return
        except Malformed as error:
            reply = json_reply(error.reply, 413 if isinstance(error, Oversized) else 400)
        except _Refused as error:
            id = message["id"] if messages.is_request(message) else None
            allow = {"Allow": "POST"} if error.status == 405 else None
            reply = json_reply(messages.failure(id, error.code, str(error)), error.status, allow)
        await reply(scope, receive, send)

    async def _manage_session(self, request: Request) -> ASGIApp:
        if request.method not in ("GET", "DELETE") or SESSION_HEADER not in request.headers:
            raise _Refused(405, "Send a POST, or a GET or DELETE with an Mcp-Session-Id.")
        session = self._session_of(request)
        if request.method == "GET":
            return _ending_with_token(session.open_standing(), request)
        session.close()
        await asyncio.wait([session.life])
        return Response()

    async def _post(self, request: Request, message: Message) -> ASGIApp:
        given = {name: ", ".join(request.headers.getlist(name)) for name in request.headers}
        version = given.get(VERSION_HEADER, HANDSHAKE_VERSIONS[0])
        is_opening = message.get("method") == "initialize" and "id" in message
        is_stateless = messages.is_stateless(message) or (
            version not in HANDSHAKE_VERSIONS and SESSION_HEADER not in given and not is_opening
        )
        stream = Stream(stateless=is_stateless)
        if is_stateless:
            _check_stateless(message, given)
            caller = self._stateless_caller(request)
            session = self._private_session(caller) if self._access.jwt else self._shared_session()
        else:
            session = (
                self._open_session(request, stream) if is_opening else self._session_of(request)
            )
            assert session.owner is not None
            caller = session.owner
        try:
            relay = await session.relay()
        except ToolvetoError as error:
            raise _Refused(502, str(error), messages.INTERNAL_ERROR) from None
        if not messages.is_request(message):
            if is_stateless:  # A session that has had no reply would never count as idle.
                stream.end()
                session.add_reply(stream)
            await relay.accept(message)
            return Response(status_code=202)
        exchange = Exchange(message, caller, stream.send, given)
        task = relay.start(exchange)
        task.add_done_callback(stream.end)
        session.add_reply(stream)

        def on_close() -> None:
            # In a session, a lost connection does not cancel what the server has begun.
            if is_stateless or not exchange.is_forwarded:
                task.cancel()
            if is_opening and not is_stateless and not stream.has_result:
                session.close()

        stream.on_close = on_close
        is_endless = message["method"] == messages.LISTEN
        return _ending_with_token(stream, request) if is_endless else stream

    def _named(self, request: Request) -> Caller:
        """The caller, by the options, a JWT or a trusted header. Its session may be empty."""
        proxy = self._proxy
        if self._access.jwt:
            bearer: Caller = request.scope["caller"]
            context = {**proxy.context, **bearer.context}
            return attrs.evolve(bearer, session=proxy.session or "", context=context)

        def read(header: str | None, otherwise: str | None) -> str | None:
            if header is None:
                return otherwise
            values = request.headers.getlist(header)
            if len(values) != 1 or not values[0].strip():
                raise _Refused(400, f"Send the header {header} once, with a value.")
            # The header is read as UTF-8, to give the same name as --session or --user would.
            return values[0].encode("latin-1").decode(errors="surrogateescape")

        name = read(self._access.session_header, proxy.session)
        return Caller(name or "", read(self._access.user_header, proxy.user), proxy.context)

    def _stateless_caller(self, request: Request) -> Caller:
        # With a session for each request or socket, no quota or flow rule would ever hold.
        caller = self._named(request)
        return _in_session(
            caller, self._stateless_session + (f"-{caller.user}" if caller.user else "")
        )

    def _shared_session(self) -> Session:
        if self._shared is None or not self._shared.is_open:
            self._shared = Session(self._proxy, None, stateless=True)
        return self._shared

    def _private_session(self, caller: Caller) -> Session:
        # A server's state, logs and questions name no user, so strangers cannot share a server.
        session = self._sessions.get(caller)
        if session is None or not session.is_open:
            self._make_room()
            session = self._keep(caller, Session(self._proxy, caller, stateless=True))
        return session

    def _open_session(self, request: Request, stream: Stream) -> Session:
        caller = self._named(request)
        self._make_room()
        own = None if caller.session else new_session()
        id = stream.headers[SESSION_HEADER] = secrets.token_urlsafe(24)
        return self._keep(id, Session(self._proxy, _in_session(caller, own), own))

    def _keep(self, key: str | Caller, session: Session) -> Session:
        def drop(_life: object) -> None:
            if self._sessions.get(key) is session:
                del self._sessions[key]

        self._sessions[key] = session
        session.life.add_done_callback(drop)
        return session

    def _make_room(self) -> None:
        living = [session for session in self._sessions.values() if session.is_open]
        if len(living) >= _MOST_SESSIONS:
            idle = [session for session in living if session.is_idle]
            if not idle:
                raise _Refused(503, f"The limit of {_MOST_SESSIONS} sessions is reached.")
            # One user's many sessions must not push out another's few.
            held = Counter(session.user for session in living)
            min(idle, key=lambda session: (-held[session.user], session.used)).close()

    def _session_of(self, request: Request) -> Session:
        if SESSION_HEADER not in request.headers:
            raise _Refused(400, "Send initialize first, and then its Mcp-Session-Id.")
        session = self._sessions.get(request.headers[SESSION_HEADER])
        caller = self._named(request)
        if not (
            session and session.is_open and session.owner == _in_session(caller, session.forget)
        ):
            raise _Refused(404, "There is no such session. Send initialize again.")
        return session


def _in_session(caller: Caller, otherwise: str | None) -> Caller:
    return caller if caller.session else attrs.evolve(caller, session=str(otherwise))


def _ending_with_token(stream: Stream, request: Request) -> ASGIApp:
    """A stream with no end of its own, which ends when the request's JWT does."""
    if (caller := request.scope.get("caller")) is None:
        return stream

    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        timer = asyncio.get_running_loop().call_later(caller.expires - time.time(), stream.end)
        try:
            await stream(scope, receive, send)
        finally:
            timer.cancel()

    return reply


async def _read_message(request: Request) -> Message:
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise _Refused(415, "Send Content-Type: application/json.")
    try:
        body = await read_body(request, CALL_LIMIT.sent)
    except TooLarge as error:
        # The first chunk may show the request's id.
        raise Oversized(CALL_LIMIT.sent, error.start or await anext(request.stream())) from None
    message = await framing.read(body, CALL_LIMIT)
    if isinstance(message, Malformed):
        raise message
    return message


def _check_stateless(message: Message, given: dict[str, str]) -> None:
    """What an HTTP server must check, and a stdio server behind the proxy cannot."""
    if "method" not in message:
        raise _Refused(400, "A stateless client has no request to respond to.")
    if "id" not in message:
        return
    for key in (messages.VERSION, messages.CAPABILITIES):
        if key not in messages.meta_of(message):
            raise _Refused(400, f"params._meta lacks {key}.", messages.INVALID_PARAMS)
    if text := headers.mismatch(headers.mirror_request(message), given):
        raise _Refused(400, text, messages.HEADER_MISMATCH)
    if message["method"] == "initialize":  # All stateless clients share one connection.
        raise _Refused(404, "A stateless client has no initialize.", messages.METHOD_NOT_FOUND)
