"""Op `host`: the host that a URL names, however it is spelt. It looks nothing up.

A URL stands for every host that the parsers in common use could read in it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import Any, Self
from urllib.parse import unquote

import attrs
import idna

import toolveto
from toolveto import Call, KeyIndex, Opaque

#: A name in lower-case ASCII with no trailing dot, or an address.
NameOrAddress = str | IPv4Address | IPv6Address
#: What one parser makes of a URL. None means that it names no host.
Reading = NameOrAddress | Opaque | None
#: A name or a word; or a network, as its address's bits, its prefix's bits and its prefix.
_Key = str | tuple[int, int, int]

_LONGEST_HOST = 1024
UNREADABLE = Opaque("its host is not well formed", fix="Give a plain URL or host name.")
TOO_LONG = Opaque(f"its host is over the limit of {_LONGEST_HOST:,} characters", past_limit=True)

_BLANKS = "".join(map(chr, range(0x21)))
_BLANK = re.compile(r"[\x00-\x20]")
_DROPPED_BY_BROWSERS = dict.fromkeys(map(ord, "\t\n\r"))
_WRAPPERS = re.compile(r"(?:(?:view-source|blob|jar|filesystem|url):)*+", re.IGNORECASE)
_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*+):")
#: These prefixes hand the URL after them to a driver, which connects to its host.
_DRIVER = re.compile(r"(?:jdbc:|git::)(?=[a-z][a-z0-9+.-]*+://)", re.IGNORECASE)
#: Any other schemes before a URL, or a `transport::` before an address.
_OUTER_SCHEMES = re.compile(r"(?:[a-zA-Z][a-zA-Z0-9+.-]*+::?+(?!//))++")
_SCP = re.compile(r"[^/:]*@(\[[^\]/@]*+\]|[^/:@\[]++):")
_PORT = re.compile(r"[0-9]+(?:[/?#]|\Z)")
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::[0-9]*)?")
BARE_IPV6 = re.compile(r"(?:[0-9a-fA-F]{0,4}:){2,8}[0-9a-fA-F.]*(?:%\w+)?")
_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_NUMBER = re.compile(r"0x[0-9a-f]*|[0-9]+")
#: Browsers find a host after these schemes however many slashes follow.
_WEB_SCHEMES = ("http", "https", "ws", "wss", "ftp")
#: What follows these schemes is not fetched from a server, even if it looks like a host.
_LOCAL_SCHEMES = ("file", "data", "javascript", "about")
#: IDNA 2003, which Python's standard library follows, spells these differently.
_OLDER_IDNA = str.maketrans({"ß": "ss", "ς": "\u03c3", "\u200c": None, "\u200d": None})
_CARRIES_IPV4 = tuple(map(IPv6Network, ("::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))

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


def readings_of(url: str) -> set[Reading]:
    """What the parsers in common use would make of a URL."""
    url = url.strip(_BLANKS)
    # Browsers drop tabs and line breaks. Other programs stop at the first blank.
    spellings = {url.translate(_DROPPED_BY_BROWSERS), _BLANK.split(url, 1)[0]}
    spellings |= {spelling.replace("\\", "/") for spelling in spellings}
    authorities = {authority for each in spellings for authority in _authorities(each)}
    readings: set[Reading] = set()
    for authority in authorities:
        if authority is None:
            readings.add(None)
        elif found := _HOST_AND_PORT.fullmatch(authority.rpartition("@")[2]):
            readings.update(hosts_of(found[1]))
        else:
            readings.add(UNREADABLE)
    return readings


def _authorities(url: str) -> Iterator[str | None]:
    """Each text that might be the user info, host and port. None if there might be no host."""
    if BARE_IPV6.fullmatch(url):
        yield f"[{url}]"
        return
    if (unwrapped := _WRAPPERS.sub("", url, 1)) != url:
        url = unwrapped
        yield None
    if driver := _DRIVER.match(url):
        url = url[driver.end() :]
    yield from _outer_authorities(url)
    outer = _OUTER_SCHEMES.match(url)
    if outer and url.partition(":")[0].lower() not in _LOCAL_SCHEMES:
        before, transport, address = url.partition("::")
        if transport and len(before) < outer.end():
            yield from _outer_authorities(address)
        if _SCHEME.match(url, outer.end()):
            yield from _outer_authorities(url[outer.end() :])


def _outer_authorities(url: str) -> Iterator[str | None]:
    """The authorities of a URL, without looking for another URL inside it."""
    if scp := _SCP.match(url):  # user@host:path
        yield scp[1]
        # As a URL it has another host only if the user or the path holds a delimiter.
        if _authority(url).rfind("@") == scp.start(1) - 1:
            return
    found = _SCHEME.match(url)
    scheme, rest = (found[1].lower(), url[found.end() :]) if found else ("", url)
    if not scheme:
        yield _authority(url.lstrip("/") if url.startswith("//") else url)
    elif scheme in _LOCAL_SCHEMES:
        yield None
        if rest.startswith("//"):
            yield _authority(rest[2:]) or None
    elif rest.startswith("//") and not rest.startswith("///"):
        yield _authority(rest[2:])
    elif scheme in _WEB_SCHEMES or rest.startswith("/"):
        yield None
        yield _authority(rest.lstrip("/"))
    elif _PORT.match(rest):  # example.org:8080
        yield _authority(url)
    else:  # Another scheme, or else `user:password@host` or `host:path`.
        yield None
        if "@" in _authority(url):
            yield _authority(url)
        if "." in scheme or scheme == "localhost":
            yield scheme


def _authority(text: str) -> str:
    return re.split(r"[/?#]", text, maxsplit=1)[0]


def hosts_of(text: str) -> Iterator[NameOrAddress | Opaque]:
    """The host as the URL standard reads it, then any other that the same text could reach."""
    try:
        if len(text) > _LONGEST_HOST:
            yield TOO_LONG
        elif text.startswith("[") and text.endswith("]"):
            yield from _ipv6_hosts(IPv6Address(text[1:-1].partition("%")[0]))
        else:
            name = unquote(text, errors="strict")
            name = name.lower() if name.isascii() else idna.uts46_remap(name, std3_rules=False)
            yield _name_or_ipv4(name)
            if not name.isascii():
                yield _name_or_ipv4(name.translate(_OLDER_IDNA))
    except ValueError:  # idna and the codecs raise it too.
        yield UNREADABLE


def _ipv6_hosts(address: IPv6Address) -> Iterator[NameOrAddress]:
    yield address.ipv4_mapped or address
    # A gateway would pass these on to the IPv4 address inside.
    if int(address) > 1 and any(address in network for network in _CARRIES_IPV4):
        yield IPv4Address(address.packed[12:])
    if address.sixtofour:
        yield address.sixtofour
    yield from address.teredo or ()


def _name_or_ipv4(name: str) -> NameOrAddress:
    labels = [
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}"
        for label in name.removesuffix(".").split(".")
    ]
    if not _NAME.fullmatch(name := ".".join(labels)):
        raise ValueError(name)
    return _ipv4(labels) if _NUMBER.fullmatch(labels[-1]) else name


def _ipv4(parts: Sequence[str]) -> IPv4Address:
    """The address that up to four decimal, octal or hex numbers spell. The last fills the rest."""
    if len(parts) > 4 or not all(map(_NUMBER.fullmatch, parts)):
        raise ValueError(parts)
    *leading, last = (
        int(part[2:] or "0", 16)
        if part.startswith("0x")
        else int(part, 8 if part[0] == "0" else 10)
        for part in parts
    )
    if last >= 256 ** (4 - len(leading)):
        raise ValueError(parts)
    return IPv4Address(bytes(leading) + last.to_bytes(4 - len(leading)))


@toolveto.op("host")
@attrs.frozen
class Host:
    """A URL whose host is one of these."""

    value: tuple[str, ...]
    #: Each value in the form in which `_keys` describes a host.
    _wanted: frozenset[_Key] = attrs.field(init=False, repr=False)
    _prefix_lengths: frozenset[int] = attrs.field(init=False, repr=False)

    @_wanted.default
    def _normalise_values(self) -> frozenset[_Key]:
        return frozenset(map(_value_key, self.value))

    @_prefix_lengths.default
    def _find_prefix_lengths(self) -> frozenset[int]:
        return frozenset(key[1] for key in self._wanted if isinstance(key, tuple))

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
        index = KeyIndex((at, [key]) for at, each in enumerate(ops) for key in each._wanted)
        prefix_lengths = {length for each in ops for length in each._prefix_lengths}

        def look_up(piece: Any) -> Iterable[int] | None:
            if not isinstance(piece, str):
                return () if piece is None else None
            found: list[int] = []
            for reading in readings_of(piece):
                if isinstance(reading, Opaque):
                    return None
                if reading is not None:
                    found += index.find(_keys(reading, prefix_lengths))
            return found

        return look_up


def _keys(host: NameOrAddress, prefix_lengths: Iterable[int]) -> Iterator[_Key]:
    """Every value that matches a host."""
    if isinstance(host, str):
        labels = host.split(".")
        suffixes = [".".join(labels[start:]) for start in range(len(labels))]
        yield f"={host}"
        yield from (f"*.{suffix}" for suffix in suffixes[1:])
        # A name without a dot is found only on the local network.
        is_private = len(labels) == 1 or any(suffix in _PRIVATE_NAMES for suffix in suffixes)
    else:
        bits, number = host.max_prefixlen, int(host)
        yield from [(bits, n, number >> (bits - n)) for n in prefix_lengths if n <= bits]
        is_private = any(host in network for network in _PRIVATE_NETWORKS)
    if is_private:
        yield "private"


def _value_key(value: str) -> _Key:
    if value.lower() == "private":
        return "private"
    if "/" in value:
        return _network_key(_network(value))
    name = value.removeprefix("*.")
    host = next(hosts_of(f"[{name}]" if BARE_IPV6.fullmatch(name) else name))
    if isinstance(host, str):
        return f"={host}" if name == value else f"*.{host}"
    if isinstance(host, Opaque) or name != value:
        raise _bad_value(value)
    return _network_key(ip_network(host))


def _network_key(network: IPv4Network | IPv6Network) -> _Key:
    bits, length = network.max_prefixlen, network.prefixlen
    return bits, length, int(network.network_address) >> (bits - length)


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
