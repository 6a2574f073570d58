"""Hosts and ports: as a policy lists them, and as a program asks for them."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import toolveto
from toolveto import Call, Selector

#: The tool as whose call a connection is judged.
TOOL = "sandbox_connect"
#: Nothing inside may listen on a lower port, since it has no capabilities.
LOWEST_FREE_PORT = 1024
HIGHEST_PORT = 65535

_USUAL_PORTS = {"http": 80, "https": 443}
_ANY_PORT = "*"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LONGEST_NAME = 253
# A resolver reads a name whose last label is a number as an address, in ways that differ.
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?![0-9]+\Z|0x[0-9a-f]*\Z)[a-z0-9_-]{1,63}")
_ENTRY = re.compile(r"\[(?P<ipv6>[^\]]*)\](?::(?P<its_port>.*))?|(?P<host>[^:]*):(?P<port>[^:]*)")


class Destination(NamedTuple):
    """Where a program wants to connect. The host has one spelling, which every reader agrees on."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        """The destination of an http or https URL. Raises ValueError."""
        parts = urlsplit(url)
        if parts.scheme not in _USUAL_PORTS or not parts.hostname or parts.port == 0:
            raise ValueError("it is not an http or https URL with a host")
        host = parts.hostname.removesuffix(".")
        if "%" in host or len(host) > _LONGEST_NAME:
            raise ValueError("its host is not a name or an address")
        port = parts.port or _USUAL_PORTS[parts.scheme]
        return cls(parts.scheme, host if _NAME.fullmatch(host) else plain_address(host), port)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}".removesuffix(f":{_USUAL_PORTS[self.scheme]}")

    @property
    def is_address(self) -> bool:
        return not _NAME.fullmatch(self.host)


def plain_address(text: str) -> str:
    """An address in its usual spelling, with a mapped IPv4 address unwrapped. Raises ValueError."""
    address = ipaddress.ip_address(text.partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address)


class HostList:
    """Entries such as `pypi.org`, `*.example.org:8443` and `10.0.0.0/8:*`. Raises ValueError."""

    def __init__(self, entries: Iterable[str]) -> None:
        by_port: dict[int | str, list[str]] = {}
        #: For each port that is listed with the machine's own loopback, how that is spelt.
        self.loopback: dict[int, str] = {}
        for entry in entries:
            host, ports = _split(entry)
            for port in ports:
                by_port.setdefault(port, []).append(host)
                if host.lower() in _LOOPBACK and isinstance(port, int) and port >= LOWEST_FREE_PORT:
                    self.loopback.setdefault(port, host.lower())
        self._by_port = {port: host_test(hosts) for port, hosts in by_port.items()}

    def __contains__(self, destination: Destination) -> bool:
        call = Call(TOOL, {"url": destination.url})
        tests = (self._by_port.get(port) for port in (destination.port, _ANY_PORT))
        return any(test and test.covers(call) for test in tests)


def host_test(hosts: list[str]) -> Selector:
    """A selector of the calls whose `url` names one of some hosts."""
    test = {"param_path": "url", "op": "host", "value": hosts}
    return toolveto.selector({"scope": "*", "matcher": test})


def _split(entry: str) -> tuple[str, Iterable[int | str]]:
    if "://" in entry:
        raise ValueError(f"{entry!r} is a URL. Give only its host, as in example.org:8443.")
    found = _ENTRY.fullmatch(entry)
    host, port = entry, None
    if found:
        is_ipv6 = found["ipv6"] is not None
        host, port = found.group("ipv6", "its_port") if is_ipv6 else found.group("host", "port")
    try:
        host_test([host])
    except ValueError:
        raise ValueError(
            f"{entry!r} is not a host. Use a name such as example.org, with no path; "
            "*.example.org; an address; a CIDR block; or private. Each may end in :PORT."
        ) from None
    if port is None:
        return host, _USUAL_PORTS.values()
    if port == _ANY_PORT:
        return host, [port]
    if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) <= HIGHEST_PORT):
        raise ValueError(f"{entry!r} has no valid port. Use 1 to {HIGHEST_PORT}, or * for any.")
    return host, [int(port)]
