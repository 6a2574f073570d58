"""An HTTP proxy: CONNECT, and plain requests for a whole URL, each sent where it was judged."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import h11

from toolveto_sandbox._network.dialer import Dialer, Route, Stream
from toolveto_sandbox._network.hosts import Destination
from toolveto_sandbox._network.judge import Refused
from toolveto_sandbox._network.server import CHUNK_BYTES, closing, splice

Headers = list[tuple[bytes, bytes]]

_MOST_HEAD_BYTES = 64 * 1024
_HEAD_SECONDS = 30.0
_LINGER_SECONDS = 2.0
_LONGEST_REASON = 900
_FOR_ONE_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"upgrade"}
)


class _Peer:
    """One side of an HTTP/1.1 exchange."""

    def __init__(self, role: Any, stream: Stream) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=_MOST_HEAD_BYTES)

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.reader.read(_MOST_HEAD_BYTES))
        return event

    async def send(self, event: Any) -> None:
        self.stream.writer.write(self.http.send(event) or b"")
        await self.stream.writer.drain()

    async def pass_body_to(self, other: "_Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())


async def serve_proxy(stream: Stream, dialer: Dialer) -> None:
    """Answer the requests of one connection. Each may be for another host."""
    client = _Peer(h11.SERVER, stream)
    while await _answer_next(client, dialer):
        client.http.start_next_cycle()


async def _answer_next(client: _Peer, dialer: Dialer) -> bool:
    """Answer one request. Returns whether another may follow."""
    try:
        async with asyncio.timeout(_HEAD_SECONDS):
            request = await client.receive()
        if not isinstance(request, h11.Request):
            return False
        destination = _destination_of(request)
    except h11.RemoteProtocolError as error:
        await _fail(client, error.error_status_hint, "toolveto's proxy cannot read this request.")
        return False
    except ValueError:
        why = "toolveto's proxy takes CONNECT host:port, or a request for a whole http:// URL."
        await _fail(client, HTTPStatus.BAD_REQUEST, why)
        return False
    try:
        route = await dialer.dial(destination)
        async with closing(route.stream):
            exchange = _tunnel if request.method == b"CONNECT" else _relay
            await exchange(client, request, destination, route)
    except Refused as refusal:
        await _fail(client, HTTPStatus.FORBIDDEN, str(refusal))
    except (OSError, h11.ProtocolError) as error:
        why = f"toolveto could not reach {destination.authority}: {_cause(error)}."
        await _fail(client, HTTPStatus.BAD_GATEWAY, why)
    return client.http.our_state is client.http.their_state is h11.DONE


def _destination_of(request: h11.Request) -> Destination:
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        return Destination.of(f"https://{target}")
    if (destination := Destination.of(target)).scheme != "http":
        raise ValueError(target)
    return destination


async def _tunnel(client: _Peer, _request: object, destination: Destination, route: Route) -> None:
    if not isinstance(await client.receive(), h11.EndOfMessage):
        raise OSError("a CONNECT has no body")
    early = b""
    if route.proxy_headers is not None:
        proxy, target = _Peer(h11.CLIENT, route.stream), destination.authority.encode()
        headers = [(b"Host", target), *route.proxy_headers]
        await proxy.send(h11.Request(method="CONNECT", target=target, headers=headers))
        await proxy.send(h11.EndOfMessage())
        async with asyncio.timeout(_HEAD_SECONDS):
            response = await proxy.receive()
        if proxy.http.their_state is not h11.SWITCHED_PROTOCOL:
            raise OSError(f"the machine's proxy answered {response.status_code}")
        early = proxy.http.trailing_data[0]
    await client.send(h11.Response(status_code=HTTPStatus.OK, reason=b"Connected", headers=[]))
    client.stream.writer.write(early)
    route.stream.writer.write(client.http.trailing_data[0])
    await splice(client.stream, route.stream)


async def _relay(
    client: _Peer, request: h11.Request, destination: Destination, route: Route
) -> None:
    server, parts = _Peer(h11.CLIENT, route.stream), urlsplit(request.target.decode())
    target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
    # A server with several sites goes by the Host header, so that must be the host that was judged.
    headers = [(b"Host", destination.url.removeprefix("http://").encode())]
    headers += [*_end_to_end(request.headers.raw_items(), b"host"), (b"Connection", b"close")]
    if route.proxy_headers is not None:
        target, headers = destination.url + target, headers + route.proxy_headers
    await server.send(h11.Request(method=request.method, target=target, headers=headers))

    async def send_body() -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):
            await client.pass_body_to(server)
        if client.http.their_state is h11.ERROR:  # The server would wait for the rest.
            route.stream.writer.transport.abort()

    # A server may answer before it has the whole body, and `Expect` makes a client wait for that.
    sending = asyncio.create_task(send_body())
    try:
        while True:
            head = await server.receive()
            headers = _end_to_end(head.headers.raw_items())
            is_last = isinstance(head, h11.Response)
            if is_last or request.http_version != b"1.0":
                said = {"status_code": head.status_code, "reason": head.reason, "headers": headers}
                await client.send(type(head)(**said))
            if is_last:
                return await server.pass_body_to(client)
    finally:
        sending.cancel()
        await asyncio.wait([sending])


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *others: bytes) -> Headers:
    pairs, dropped = list(headers), {*_FOR_ONE_HOP, *others}
    # With both, two readers could disagree on where the message ends.
    if any(name.lower() == b"transfer-encoding" for name, _ in pairs):
        dropped.add(b"content-length")
    return [(name, value) for name, value in pairs if name.lower() not in dropped]


async def _fail(client: _Peer, status: int, text: str) -> None:
    """End a connection with an error, unless a response has begun."""
    if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return
    body = f"{text}\n".encode(errors="replace")
    # Most clients drop the body of a refused CONNECT, and many show its reason phrase.
    reason = "".join(c if " " <= c <= "~" else " " for c in text)[:_LONGEST_REASON].encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
    ]
    await client.send(h11.Response(status_code=status, reason=reason, headers=headers))
    client.stream.writer.write(body)
    client.stream.writer.write_eof()
    # Closing with a request unread would reset the connection, and lose the response.
    async with asyncio.timeout(_LINGER_SECONDS):
        while await client.stream.reader.read(CHUNK_BYTES):
            pass


def _cause(error: Exception) -> str:
    if isinstance(error, h11.ProtocolError):
        return "the answer was not HTTP, or was cut short"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return getattr(error, "strerror", None) or str(error) or "it timed out"
