"""The way out: judge the name, resolve it once, judge the address, and connect to that address."""

import asyncio
import base64
import socket
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import attrs

from toolveto_sandbox._network.hosts import Destination, plain_address
from toolveto_sandbox._network.judge import Judge, Refused
from toolveto_sandbox._network.store import StoreServer, is_own

_CONNECT_SECONDS = 30.0
#: The wait for an address after which there is another to try.
_ATTEMPT_SECONDS = 4.0


class Stream(NamedTuple):
    """Both directions of a connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Route(NamedTuple):
    """An open connection towards a destination."""

    stream: Stream
    #: If it leads to the machine's own proxy, the headers which that needs. Otherwise None.
    proxy_headers: list[tuple[bytes, bytes]] | None = None


@attrs.frozen
class Dialer:
    """What makes a sandbox's connections. With no judge, it keeps only the store out of reach."""

    judge: Judge | None
    store: StoreServer | None
    #: The variables that may name a proxy of the machine's.
    environ: Mapping[str, str]

    async def dial(self, destination: Destination) -> Route:
        """Connect. Raises Refused, or OSError."""
        if self.judge:  # First, since a lookup could itself carry data out.
            await self.judge.admit(destination)
        proxy = self._proxy_for(destination)
        try:
            found = [destination.host] if destination.is_address else await _find(destination.host)
        except OSError:
            if not proxy:
                raise
            found = []  # Behind a company's proxy, often only the proxy can look names up.
        await self._keep_from_store(destination, found)
        addresses, refusals = [], []
        for address in found:
            try:
                if self.judge and not destination.is_address:
                    await self.judge.admit_address(destination, address)
                addresses.append(address)
            except Refused as refusal:
                refusals.append(refusal)
        # Another proxy picks the address itself, so every one must pass.
        if refusals and (proxy or not addresses):
            raise refusals[0]
        if proxy and not any(map(is_own, addresses)):
            return await _through(proxy)
        failures = []
        for address in addresses:
            seconds = _CONNECT_SECONDS if address == addresses[-1] else _ATTEMPT_SECONDS
            try:
                return Route(await _connect(address, destination.port, seconds))
            except OSError as failure:
                failures.append(failure)
        raise failures[0]

    async def _keep_from_store(self, destination: Destination, addresses: list[str]) -> None:
        if not (self.store and self.store.may_be_on(destination.port)):
            return
        refusal = Refused(destination, "It may be the server of the policy's store.")
        theirs = set(self.store.hosts)
        for host in self.store.hosts:
            try:
                theirs.update(await _find(host))
            except OSError:
                if self.store.ports:
                    raise refusal from None
        # A server on this machine may answer at any of its addresses.
        are_both_here = any(map(is_own, theirs)) and any(map(is_own, addresses))
        if are_both_here or not theirs.isdisjoint([destination.host, *addresses]):
            raise refusal

    def _proxy_for(self, destination: Destination) -> str | None:
        def variable(name: str) -> str:
            return self.environ.get(name) or self.environ.get(name.upper(), "")

        if proxy_bypass_environment(destination.authority, {"no": variable("no_proxy")}):
            return None
        return variable(f"{destination.scheme}_proxy") or variable("all_proxy") or None


async def _find(host: str) -> list[str]:
    """A host's addresses. Raises OSError."""
    if host == "localhost":
        return ["127.0.0.1", "::1"]
    found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(plain_address(str(each[4][0])) for each in found))


async def _connect(host: str, port: int, seconds: float, *, with_tls: bool = False) -> Stream:
    async with asyncio.timeout(seconds):
        return Stream(*await asyncio.open_connection(host, port, ssl=with_tls or None))


async def _through(proxy: str) -> Route:
    url = proxy if "://" in proxy else f"http://{proxy}"
    try:
        place = Destination.of(url)
    except ValueError:  # The URL may hold a password, so it is not shown.
        raise OSError("the machine's proxy is not an http or https URL") from None
    parts, headers = urlsplit(url), []
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode())))
    with_tls = place.scheme == "https"
    stream = await _connect(place.host, place.port, _CONNECT_SECONDS, with_tls=with_tls)
    return Route(stream, headers)
