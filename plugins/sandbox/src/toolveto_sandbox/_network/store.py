"""The server of a policy's store, which nothing in a sandbox may reach."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterable, Sequence
from typing import Self
from urllib.parse import parse_qs, unquote

import attrs

from toolveto import Policy

_POSTGRESQL_PORT = "5432"


@attrs.frozen
class StoreServer:
    """Every host and port that a store's URL may lead to."""

    hosts: frozenset[str]
    #: Empty if the URL has none and its scheme's is not known, so that any port may be it.
    ports: frozenset[int]

    @classmethod
    def of(cls, layers: Sequence[Policy]) -> Self | None:
        """The server of the layers' store. None if the store is in memory or in a file."""
        part = next(filter(None, (layer.root_settings.get("state") for layer in layers)), None)
        scheme, _, rest = str(getattr(part and part.plugin, "url", "")).partition("://")
        # Not `urlsplit`: a password may hold a slash, and there may be several hosts.
        place, _, query = rest.partition("?")
        if "@" in query.partition("=")[0]:
            place, _, query = rest.rpartition("@")[2].partition("?")
        hosts, ports = [], []
        for each in place.rpartition("@")[2].partition("/")[0].split(","):
            host, port = _host_and_port(each)
            hosts.append(host)
            ports.append(port)
        if scheme.startswith("postgres"):
            options = parse_qs(query)
            for key in ("host", "hostaddr"):
                for each in _items(options.get(key, [os.environ.get(f"PG{key.upper()}", "")])):
                    host, port = _host_and_port(each)
                    hosts += [host] * bool(host)
                    ports += [port] * bool(host)
            usual = options.get("port") or [os.environ.get("PGPORT") or _POSTGRESQL_PORT]
            ports += _items(usual) if "port" in options or not all(ports) else ()
            # A server on a Unix socket usually listens on the loopback too.
            hosts = ["localhost" if each.startswith("/") else each for each in hosts]
            hosts = hosts if any(hosts) else ["localhost"]
        elif scheme in ("sqlite", "memory") or not any(hosts):
            return None
        numbers = frozenset(int(port) for port in ports if port.isdecimal())
        return cls(frozenset(host.lower() for host in hosts if host), numbers)

    def may_be_on(self, port: int) -> bool:
        return not self.ports or port in self.ports

    def may_be_on_loopback(self, port: int) -> bool:
        """Whether a port of this machine may be the store's. It looks nothing up."""
        return self.may_be_on(port) and any(h == "localhost" or is_own(h) for h in self.hosts)


def is_own(address: str) -> bool:
    """Whether an address is one of this machine's. A name is not."""
    with contextlib.suppress(ValueError, OSError):
        family = socket.AF_INET if ipaddress.ip_address(address).version == 4 else socket.AF_INET6
        with socket.socket(family) as probe:
            probe.bind((address, 0))
        return True
    return False


def _host_and_port(text: str) -> tuple[str, str]:
    if text.startswith("["):
        host, _, port = text[1:].partition("]")
        return host, port.removeprefix(":")
    host, _, port = text.partition(":") if text.count(":") == 1 else (text, "", "")
    return unquote(host), port


def _items(lists: Iterable[str]) -> list[str]:
    return [item for each in lists for item in each.split(",")]
