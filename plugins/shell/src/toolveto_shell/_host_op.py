"""Op `host`: the host that a URL names, however it is spelt. It looks nothing up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, Self

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell._urls import (
    BARE_IPV6,
    TOO_LONG,
    UNREADABLE,
    NameOrAddress,
    Reading,
    hosts_of,
    readings_of,
)

__all__: list[str] = []

_PRIVATE_NAMES = ("localhost", "localdomain", "local", "internal", "home.arpa")
# The private networks are listed because `is_global` differs between Python releases.
_PRIVATE_NETWORKS = tuple(
    ip_network(block)
    for block in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15"),
        *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
        *("::/96", "64:ff9b:1::/48", "100::/64", "2001:db8::/32", "fc00::/7", "fe80::/9"),
        *("2001:2::/48", "3fff::/20", "ff00::/8"),
    )
)
_MAPPED = IPv6Network("::ffff:0:0/96")


@toolveto.op("host")
@attrs.frozen
class Host:
    """A URL whose host is one of these."""

    value: tuple[str, ...]
    #: Each value in the form in which `_keys` describes a host.
    _wanted: frozenset[str] = attrs.field(init=False, repr=False)
    _prefix_lengths: frozenset[int] = attrs.field(init=False, repr=False)

    @_wanted.default
    def _normalise_values(self) -> frozenset[str]:
        return frozenset(map(_value_key, self.value))

    @_prefix_lengths.default
    def _find_prefix_lengths(self) -> frozenset[int]:
        return frozenset(int(key.partition("/")[2]) for key in self._wanted if "/" in key)

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        if not isinstance(piece, str):
            return piece is not None and Opaque("it is not text")
        answers = {self._judge(reading) for reading in readings_of(piece)}
        decisive = not permitting
        if decisive in answers:
            return decisive
        return next((doubt for doubt in (TOO_LONG, UNREADABLE) if doubt in answers), permitting)

    def _judge(self, reading: Reading) -> bool | Opaque:
        if reading is None or isinstance(reading, Opaque):
            return reading or False
        return not self._wanted.isdisjoint(_keys(reading, self._prefix_lengths))

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Any], Iterable[int] | None]:
        positions: dict[str, list[int]] = {}
        for position, each in enumerate(ops):
            for key in each._wanted:
                positions.setdefault(key, []).append(position)
        prefix_lengths = {length for each in ops for length in each._prefix_lengths}

        def look_up(piece: Any) -> Iterable[int] | None:
            if not isinstance(piece, str):
                return () if piece is None else None
            found: list[int] = []
            for reading in readings_of(piece):
                if isinstance(reading, Opaque):
                    return None
                if reading is not None:
                    for key in _keys(reading, prefix_lengths):
                        found += positions.get(key, ())
            return found

        return look_up


def _keys(host: NameOrAddress, prefix_lengths: Iterable[int]) -> Iterator[str]:
    """Every value that matches a host."""
    if isinstance(host, str):
        labels = host.split(".")
        suffixes = [".".join(labels[start:]) for start in range(len(labels))]
        yield f"={host}"
        yield from (f"*.{suffix}" for suffix in suffixes[1:])
        # A name without a dot is found only on the local network.
        is_private = len(labels) == 1 or any(suffix in _PRIVATE_NAMES for suffix in suffixes)
    else:
        lengths = (length for length in prefix_lengths if length <= host.max_prefixlen)
        yield from (str(ip_network((host, length), strict=False)) for length in lengths)
        is_private = any(host in network for network in _PRIVATE_NETWORKS)
    if is_private:
        yield "private"


def _value_key(value: str) -> str:
    if value.lower() == "private":
        return "private"
    if "/" in value:
        return str(_network(value))
    name = value.removeprefix("*.")
    host = next(hosts_of(f"[{name}]" if BARE_IPV6.fullmatch(name) else name))
    if isinstance(host, str):
        return f"={host}" if name == value else f"*.{host}"
    if isinstance(host, Opaque) or name != value:
        raise _bad_value(value)
    return str(ip_network(host))


def _network(value: str) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(value, strict=False)
    except ValueError:
        raise _bad_value(value) from None
    if network.network_address != ip_network(value.partition("/")[0]).network_address:
        raise ValueError(f"{value!r} has bits set past its prefix. Did you mean '{network}'?")
    if isinstance(network, IPv6Network) and network.subnet_of(_MAPPED):
        return IPv4Network((network.network_address.packed[12:], network.prefixlen - 96))
    return network


def _bad_value(value: str) -> ValueError:
    return ValueError(
        f"{value!r} is not a host. Use a name such as example.org, with no scheme, port or path; "
        "*.example.org; an address; a CIDR block; or private."
    )
