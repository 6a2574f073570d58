"""A server that is reached by Streamable HTTP."""

import asyncio
import contextlib
import functools
import itertools
import json
from collections.abc import AsyncGenerator, Mapping
from http.cookiejar import DefaultCookiePolicy

import attrs
import httpx2

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.mcp import framing, messages
from toolveto_common.mcp.framing import EventReader, Oversized
from toolveto_common.mcp.headers import (
    SESSION_HEADER,
    VERSION_HEADER,
    is_header_value,
    mirror_request,
    to_headers,
)
from toolveto_common.mcp.messages import Malformed, Message, params_of, table_of
from toolveto_common.serving.address import LOOPBACK_NAMES
from toolveto_common.serving.limits import RESULT_LIMIT
from toolveto_mcp._peers import RENEWED, Listener

_EVENTS = "text/event-stream"
_CONNECT_SECONDS = 10.0
_DELIVERY_SECONDS = 30.0
_PARTING_SECONDS = 1.0
_PROBING_SECONDS = 3.0
_LONGEST_PAUSE_SECONDS = 30.0
_RESUMING_ATTEMPTS = 4
# The statuses after which a GET may yet work. 409 means that the server still holds the old stream.
_PASSING = frozenset({401, 403, 408, 409, 429, *range(500, 600)} - {501})
_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
_LEGACY = (
    "The MCP server speaks only the legacy HTTP+SSE transport, which toolveto does not. "
    "Use its Streamable HTTP address, which often ends in /mcp."
)

# Loading certificates is slow, and each session has a client of its own.
_certificates = functools.cache(httpx2.create_ssl_context)


class _Unanswered(Exception):
    """A failure to get an answer. The client reads it, so it quotes neither URL nor body."""

    def __init__(self, text: str, status: int | None = None, *, may_pass: bool = False) -> None:
        super().__init__(text)
        self.status = status
        self.may_pass = may_pass or status in _PASSING


class _Expired(_Unanswered):
    """A server's refusal of a POST for a session that it seems not to know."""


@attrs.frozen
class _Session:
    """One session with the server, which may be the successor of some that expired."""

    number: int = 0
    headers: dict[str, str] = attrs.Factory(dict)

    def for_client(self, message: Message) -> Message:
        """A server's message. Each session counts its requests anew, so later ones mark the ids."""
        if self.number and "id" in message:
            return {**message, "id": f"{self.number}/{json.dumps(message['id'])}"}
        if self.number and message["method"] == messages.CANCELLED:
            id = params_of(message).get("requestId")
            return messages.with_params(
                message, {"requestId": f"{self.number}/{json.dumps(id, default=str)}"}
            )
        return message

    def for_server(self, message: Message) -> Message | None:
        """A client's notification or response. None if it answers an earlier session."""
        if not self.number or "method" in message:
            return message
        number, _, id = str(message.get("id")).partition("/")
        with contextlib.suppress(ValueError):
            return {**message, "id": json.loads(id)} if number == str(self.number) else None
        return None


class HttpServer:
    """An Upstream over Streamable HTTP. It repeats no request that the server may have run."""

    def __init__(
        self, url: str, headers: Mapping[str, str], shared: bool, auth: httpx2.Auth | None = None
    ) -> None:
        self._url = httpx2.URL(url)
        # No redirect is followed, since the headers would go with it.
        self._http = httpx2.AsyncClient(
            headers={**headers, "accept": f"application/json, {_EVENTS}"},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            auth=auth,
            verify=_certificates(),
            trust_env=self._url.host not in LOOPBACK_NAMES,
        )
        if shared:  # One client's cookies are not another's.
            self._http.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self._numbers = itertools.count(1)
        self._session = _Session()
        self._renewing = asyncio.Lock()
        #: What a new session must be told: the client's `initialize`, and its later settings.
        self._greeting: Message = {}
        self._settings: dict[str, Message] = {}
        self._listening: asyncio.Task[None] | None = None
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def open(self, unrelated: Listener) -> None:
        self._unrelated = unrelated

    async def request(
        self, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        try:
            session = self._session
            try:
                response = await self._ask(session, message, headers, related)
            except _Expired:
                is_call = message["method"] == messages.CALL
                if is_call and await self._is_open(session):
                    raise _Unanswered("The MCP server answered with HTTP status 404.") from None
                await self._renew(session)
                if is_call:
                    raise _Unanswered(RENEWED) from None
                response = await self._ask(self._session, message, headers, related)
        except _Unanswered as error:
            is_misplaced = error.status in (400, 404, 405) and not self._greeting
            text = _LEGACY if is_misplaced and await self._is_legacy() else str(error)
            return messages.failure(message["id"], messages.INTERNAL_ERROR, text)
        if "result" in response:
            self._remember(message)
        return {**response, "id": message["id"]}

    async def send(self, message: Message) -> None:
        if sent := self._session.for_server(message):
            await self._deliver(self._session, sent, _DELIVERY_SECONDS)
        if message.get("method") == _INITIALIZED["method"] and not self._listening:
            self._listening = asyncio.create_task(self._listen(self._session))

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        if SESSION_HEADER in (headers := self._session.headers):
            with contextlib.suppress(httpx2.HTTPError, ToolvetoError):
                await self._http.delete(self._url, headers=headers, timeout=_PARTING_SECONDS)
        await self._http.aclose()

    def _remember(self, request: Message) -> None:
        method, uri = request["method"], params_of(request).get("uri")
        if method == "initialize":
            self._greeting = request
        elif method == "logging/setLevel":
            self._settings[method] = request
        elif method == "resources/subscribe":
            self._settings[f"uri {uri}"] = request
        elif method == "resources/unsubscribe":
            self._settings.pop(f"uri {uri}", None)

    async def _is_open(self, session: _Session) -> bool:
        """Whether the server still knows a session. If so, a 404 may be a tool's own failure."""
        try:
            await self._ask(session, messages.request(0, "ping", {}), {}, self._unrelated)
        except _Expired:
            return False
        return True

    async def _renew(self, expired: _Session) -> None:
        """Replace a session, unless another request has. If this fails, the next one tries."""
        async with self._renewing:
            if self._session is not expired:
                return
            session = _Session(expired.number + 1)
            try:
                offered = await asyncio.wait_for(self._greet(session), _DELIVERY_SECONDS)
            except TimeoutError:
                raise _Unanswered("The MCP server did not open a new session in time.") from None
            self._session = session
            if self._listening:
                self._listening.cancel()
            self._listening = asyncio.create_task(self._listen(session))
            for kind in ("tools", "prompts", "resources"):
                if kind in offered:  # The server may have come back as another release.
                    changed = f"notifications/{kind}/list_changed"
                    await self._unrelated({"jsonrpc": "2.0", "method": changed})

    async def _greet(self, session: _Session) -> Message:
        """Open a session as the client opened the first, and return the server's capabilities."""
        response = self._greeting and await self._ask(session, self._greeting, {}, self._unrelated)
        if "result" not in response:
            raise _Unanswered("The MCP server has ended the session, and refused a new one.")
        if session.headers.get(VERSION_HEADER) != self._session.headers.get(VERSION_HEADER):
            text = "The MCP server came back with another protocol version. Connect again."
            if not self.ended.done():
                self.ended.set_result(text)
            raise _Unanswered(text)
        await self._deliver(session, _INITIALIZED, _DELIVERY_SECONDS)
        for setting in list(self._settings.values()):
            await self._ask(session, setting, {}, self._unrelated)
        return table_of(response["result"].get("capabilities"))

    async def _is_legacy(self) -> bool:
        """Whether a GET opens a stream of the HTTP+SSE transport."""
        events = EventReader(RESULT_LIMIT.sent)
        with contextlib.suppress(_Unanswered, TimeoutError):
            async with asyncio.timeout(_PROBING_SECONDS):
                async for _ in self._stream(_Session(), None, {}, events):
                    pass
        return events.is_legacy

    async def _ask(
        self, session: _Session, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        # A session has one space of ids, which the proxy's own requests share.
        is_stateless = messages.is_stateless(message)
        sent = message if is_stateless else {**message, "id": next(self._numbers)}
        try:
            response = await self._exchange(session, sent, headers, related)
        except asyncio.CancelledError:
            if not is_stateless:  # A stateless request is cancelled by closing its stream.
                await self._deliver(session, messages.cancellation(sent["id"]), _PARTING_SECONDS)
            raise
        version = table_of(response.get("result")).get("protocolVersion")
        if message["method"] == "initialize" and isinstance(version, str):
            session.headers.update(to_headers({VERSION_HEADER: version}))
        return response

    async def _exchange(
        self, session: _Session, sent: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        events, failures = EventReader(RESULT_LIMIT.sent), 0
        incoming = self._stream(session, sent, headers, events)
        while True:
            try:
                async with contextlib.aclosing(incoming):
                    async for message in incoming:
                        if isinstance(message, Malformed):
                            raise _Unanswered(f"From the server, {message}")
                        if "method" in message:
                            await related(session.for_client(message))
                        elif message.get("id") == sent["id"] or "error" in message:
                            return message
                failures = 0
            except _Unanswered as error:
                failures += 1
                if not (events.last_id and error.may_pass and failures < _RESUMING_ATTEMPTS):
                    raise
            if not events.last_id or messages.is_stateless(sent):
                raise _Unanswered("The MCP server ended its reply without an answer.")
            events = await _resumed(events, failures)
            incoming = self._stream(session, None, {}, events)

    async def _deliver(self, session: _Session, message: Message, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                async for _ in self._stream(session, message, {}, EventReader(RESULT_LIMIT.sent)):
                    pass
        except (_Unanswered, TimeoutError) as error:
            output.say(f"A message was not delivered. {error}")

    async def _listen(self, session: _Session) -> None:
        """Read the stream of messages that belong to no request, if the server has one."""
        events, failures = EventReader(RESULT_LIMIT.sent), 0
        while True:
            try:
                async for message in self._stream(session, None, {}, events):
                    if isinstance(message, Malformed):
                        output.say(f"From the server, {message}")
                    elif "method" in message:
                        await self._unrelated(session.for_client(message))
                    else:
                        return
                failures = 0
            except _Unanswered as error:
                failures += 1
                if not error.may_pass:
                    if not events.last_id:
                        return
                    events.last_id = None  # The server may only have forgotten that event.
            events = await _resumed(events, failures)

    async def _stream(
        self, session: _Session, sent: Message | None, extra: Mapping[str, str], events: EventReader
    ) -> AsyncGenerator[Message | Malformed]:
        """The messages in the reply to a POST, or with nothing to send, to a GET."""
        headers = {name: value for name, value in extra.items() if is_header_value(value)}
        if sent and messages.is_stateless(sent):
            headers.update(to_headers(mirror_request(sent)))
        elif not sent or sent.get("method") != "initialize":
            headers.update(session.headers)
        if sent:
            headers["content-type"] = "application/json"
        elif events.last_id:
            headers["last-event-id"] = events.last_id.decode("ascii", "ignore")
        method = "POST" if sent else "GET"
        body = messages.encode(await messages.prepared(sent)) if sent else None
        is_streaming = False
        try:
            async with self._http.stream(method, self._url, content=body, headers=headers) as reply:
                if sent:
                    _note_session(session, sent, reply)
                is_streaming = reply.headers.get("content-type", "").lower().startswith(_EVENTS)
                if is_streaming and reply.is_success:
                    async for chunk in reply.aiter_bytes():
                        for frame in events.cut(chunk):
                            yield await framing.read(frame, RESULT_LIMIT)
                        if events.is_legacy:
                            raise _Unanswered(_LEGACY)
                elif not sent or reply.status_code == 401:
                    raise _status_of(reply)
                elif (whole := await _read_whole(reply)) is not None:
                    yield whole
        except ToolvetoError as error:  # From `auth`, whose errors are safe to show.
            raise _Unanswered(str(error)) from None
        except httpx2.HTTPError as error:
            if not (is_streaming and isinstance(error, httpx2.TransportError)):
                text = f"The MCP server could not be reached ({type(error).__name__})."
                raise _Unanswered(text, may_pass=True) from None


def _note_session(session: _Session, sent: Message, reply: httpx2.Response) -> None:
    if sent.get("method") == "initialize" and SESSION_HEADER in reply.headers:
        session.headers[SESSION_HEADER] = reply.headers[SESSION_HEADER]
    elif reply.status_code == 404 and SESSION_HEADER in reply.request.headers:
        raise _Expired("The MCP server has ended the session.")


async def _resumed(old: EventReader, failures: int) -> EventReader:
    """A reader that goes on from an old one, after a pause that doubles with each failure."""
    pause = max(old.retry_seconds, 0.05)
    await asyncio.sleep(max(pause, min(pause * 2 ** min(failures, 10), _LONGEST_PAUSE_SECONDS)))
    events = EventReader(RESULT_LIMIT.sent)
    events.last_id, events.retry_seconds = old.last_id, old.retry_seconds
    return events


async def _read_whole(reply: httpx2.Response) -> Message | Malformed | None:
    if int(reply.headers.get("content-length", 0)) > RESULT_LIMIT.sent:
        return Oversized(RESULT_LIMIT.sent)
    body = bytearray()
    async for chunk in reply.aiter_bytes():
        body += chunk
        if len(body) > RESULT_LIMIT.sent:
            return Oversized(RESULT_LIMIT.sent)
    if reply.is_success and not body:
        return None
    message = await framing.read(body, RESULT_LIMIT)
    if isinstance(message, Malformed) and not reply.is_success:
        raise _status_of(reply)
    return message


def _status_of(reply: httpx2.Response) -> _Unanswered:
    status, advice = reply.status_code, ""
    if status in (401, 403):
        advice = " It wants authorization. Run `toolveto oauth login URL`, or use --header-env."
    elif reply.is_redirect:
        advice = " Give --url the address that it redirects to."
    return _Unanswered(f"The MCP server answered with HTTP status {status}.{advice}", status)
