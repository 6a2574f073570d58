"""A server that is reached by Streamable HTTP."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator, Mapping
from http.cookiejar import DefaultCookiePolicy

import httpx2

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
from toolveto_common.mcp.messages import Malformed, Message, table_of
from toolveto_common.serving.address import LOOPBACK_NAMES
from toolveto_common.serving.limits import RESULT_LIMIT
from toolveto_mcp._peers import Listener

_EVENTS = "text/event-stream"
_CONNECT_SECONDS = 10.0
_DELIVERY_SECONDS = 30.0
_PARTING_SECONDS = 1.0

# Loading certificates is slow, and each session has a client of its own.
_certificates = functools.cache(httpx2.create_ssl_context)


class _Unanswered(Exception):
    """A failure to get an answer. The client reads it, so it quotes neither URL nor body."""


class HttpServer:
    """An Upstream over Streamable HTTP."""

    def __init__(self, url: str, headers: Mapping[str, str], shared: bool) -> None:
        self._url = httpx2.URL(url)
        # No redirect is followed, since the headers would go with it.
        self._http = httpx2.AsyncClient(
            headers={**headers, "accept": f"application/json, {_EVENTS}"},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            verify=_certificates(),
            trust_env=self._url.host not in LOOPBACK_NAMES,
        )
        if shared:  # One client's cookies are not another's.
            self._http.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self._numbers = itertools.count(1)
        self._session: dict[str, str] = {}
        self._listening: asyncio.Task[None] | None = None
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def open(self, unrelated: Listener) -> None:
        self._unrelated = unrelated

    async def request(
        self, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        # A session has one space of ids, which the proxy's own requests share.
        is_stateless = messages.is_stateless(message)
        sent = message if is_stateless else {**message, "id": next(self._numbers)}
        try:
            response = await self._exchange(sent, headers, related)
        except _Unanswered as error:
            return messages.failure(message["id"], messages.INTERNAL_ERROR, str(error))
        except asyncio.CancelledError:
            if not is_stateless:  # A stateless request is cancelled by closing its stream.
                await self._deliver(messages.cancellation(sent["id"]), _PARTING_SECONDS)
            raise
        version = table_of(response.get("result")).get("protocolVersion")
        if message["method"] == "initialize" and isinstance(version, str):
            self._session.update(to_headers({VERSION_HEADER: version}))
        return {**response, "id": message["id"]}

    async def send(self, message: Message) -> None:
        await self._deliver(message, _DELIVERY_SECONDS)
        if message.get("method") == "notifications/initialized" and not self._listening:
            self._listening = asyncio.create_task(self._listen())

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        if SESSION_HEADER in self._session and not self.ended.done():
            with contextlib.suppress(httpx2.HTTPError):
                await self._http.delete(self._url, headers=self._session, timeout=_PARTING_SECONDS)
        await self._http.aclose()

    async def _exchange(
        self, sent: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        events = EventReader(RESULT_LIMIT.sent)
        incoming = self._stream(sent, headers, events)
        while True:
            async with contextlib.aclosing(incoming):
                async for message in incoming:
                    if isinstance(message, Malformed):
                        raise _Unanswered(f"From the server, {message}")
                    if "method" in message:
                        await related(message)
                    elif message.get("id") == sent["id"] or "error" in message:
                        return message
            if not events.last_id or messages.is_stateless(sent):
                raise _Unanswered("The MCP server ended its reply without an answer.")
            events = await _resumed(events)
            incoming = self._stream(None, {}, events)

    async def _deliver(self, message: Message, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                async for _ in self._stream(message, {}, EventReader(RESULT_LIMIT.sent)):
                    pass
        except (_Unanswered, TimeoutError) as error:
            output.say(f"A message was not delivered. {error}")

    async def _listen(self) -> None:
        """Read the stream of messages that belong to no request, if the server has one."""
        events = EventReader(RESULT_LIMIT.sent)
        with contextlib.suppress(_Unanswered):
            while True:
                async for message in self._stream(None, {}, events):
                    if isinstance(message, Malformed):
                        output.say(f"From the server, {message}")
                    elif "method" in message:
                        await self._unrelated(message)
                    else:
                        return
                events = await _resumed(events)

    async def _stream(
        self, sent: Message | None, extra: Mapping[str, str], events: EventReader
    ) -> AsyncGenerator[Message | Malformed]:
        """The messages in the reply to a POST, or with nothing to send, to a GET."""
        headers = {name: value for name, value in extra.items() if is_header_value(value)}
        if sent and messages.is_stateless(sent):
            headers.update(to_headers(mirror_request(sent)))
        elif not sent or sent.get("method") != "initialize":
            headers.update(self._session)
        if sent:
            headers["content-type"] = "application/json"
        elif events.last_id:
            headers["last-event-id"] = events.last_id.decode("ascii", "ignore")
        method = "POST" if sent else "GET"
        body = messages.encode(await messages.prepared(sent)) if sent else None
        is_streaming = False
        try:
            async with self._http.stream(method, self._url, content=body, headers=headers) as reply:
                self._note_session(reply, sent)
                is_streaming = reply.headers.get("content-type", "").lower().startswith(_EVENTS)
                if is_streaming and reply.is_success:
                    async for chunk in reply.aiter_bytes():
                        for frame in events.cut(chunk):
                            yield await framing.read(frame, RESULT_LIMIT)
                elif not sent:
                    raise _status_of(reply)
                elif (whole := await _read_whole(reply)) is not None:
                    yield whole
        except httpx2.HTTPError as error:
            if not (is_streaming and isinstance(error, httpx2.TransportError)):
                cause = type(error).__name__
                raise _Unanswered(f"The MCP server could not be reached ({cause}).") from None

    def _note_session(self, reply: httpx2.Response, sent: Message | None) -> None:
        if not sent:
            return
        if sent.get("method") == "initialize" and SESSION_HEADER in reply.headers:
            self._session[SESSION_HEADER] = reply.headers[SESSION_HEADER]
        elif reply.status_code == 404 and SESSION_HEADER in reply.request.headers:
            if not self.ended.done():
                self.ended.set_result("The MCP server has ended the session.")
            raise _Unanswered(self.ended.result())


async def _resumed(old: EventReader) -> EventReader:
    await asyncio.sleep(max(old.retry_seconds, 0.05))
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
    advice = ""
    if reply.status_code in (401, 403):
        advice = " Give the proxy its credentials with --header-env."
    elif reply.is_redirect:
        advice = " Give --url the address that it redirects to."
    return _Unanswered(f"The MCP server answered with HTTP status {reply.status_code}.{advice}")
