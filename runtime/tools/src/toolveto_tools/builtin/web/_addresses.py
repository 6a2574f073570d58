"""Which addresses a fetch may connect to."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from toolveto_tools import Failure

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[Sequence[str]]]

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# What `is_global` lets through in some version of Python.
_SPECIAL = (
    IPv4Network("168.63.129.16/32"),  # Azure's host agent
    IPv4Network("192.0.0.0/24"),  # protocol assignments
    IPv4Network("192.88.99.0/24"),  # 6to4 relays
    IPv4Network("224.0.0.0/4"),  # multicast
    IPv6Network("2002::/16"),  # 6to4
    IPv6Network("3fff::/20"),  # documentation
)


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


class Destinations:
    """The public internet, and the private names and networks that were allowed."""

    def __init__(self, allow_private: Iterable[str], resolver: Resolver) -> None:
        self._resolver = resolver
        self._names: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in [allow_private] if isinstance(allow_private, str) else allow_private:
            if _HOST_NAME.fullmatch(name := entry.lower().removesuffix(".")):
                self._names.add(name)
                continue
            try:
                self._networks.append(ip_network(entry))
            except ValueError:
                raise ValueError(
                    f"allow_private: {entry!r} is not a host name, an address or a network. "
                    "Write it like wiki.corp.example, 10.1.2.3 or 10.0.0.0/8, with no port."
                ) from None

    async def addresses_of(self, host: str) -> list[Address]:
        """The host's allowed addresses. Connect to these, as a second lookup may differ."""
        found = await self._look_up(host)
        if host.removesuffix(".") in self._names:
            return found
        if allowed := [address for address in found if self._allows(address)]:
            return allowed
        raise Failure(
            "private_address",
            f"{host} is a private, loopback or reserved address, or resolves to one.",
            "If it is meant to be reached, ask the user to allow it.",
        )

    async def _look_up(self, host: str) -> list[Address]:
        try:
            return [ip_address(host)]
        except ValueError:
            pass
        try:
            found = await self._resolver(host)
        except (OSError, UnicodeError):
            found = ()
        if not found:
            raise Failure("unknown_host", f"No address was found for {host}.", "Check the URL.")
        return [ip_address(each) for each in dict.fromkeys(found)]

    def _allows(self, address: Address) -> bool:
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        return _is_public(address) or any(address in network for network in self._networks)


def _is_public(address: Address) -> bool:
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _SPECIAL)
