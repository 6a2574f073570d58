"""Where a server listens, and the names to which it answers."""

import ipaddress
import re
from urllib.parse import urlsplit

import attrs

from toolveto_common.errors import InputError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
# These characters are safe between the quotes of a header.
_URL_CHARACTERS = re.compile(r"[!#-\[\]-~]+")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")


def is_secure_url(url: str) -> bool:
    """Whether it is a plain address whose traffic the network cannot read or change."""
    try:
        parts = urlsplit(url)
        is_plain = _URL_CHARACTERS.fullmatch(url) and parts.hostname and parts.port != 0
    except ValueError:
        return False
    schemes = ("https", "http") if parts.hostname in LOOPBACK_NAMES else ("https",)
    return bool(is_plain) and parts.scheme in schemes and "@" not in parts.netloc and "#" not in url


def name_in(authority: str) -> str | None:
    """The name in a Host header. Its port is ignored, since a tunnel may change it."""
    found = _AUTHORITY.fullmatch(authority.lower())
    return (found[1] or found[2]) if found else None


@attrs.frozen
class Address:
    """The values of `--host` and `--allow-host`."""

    host: str
    allowed: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        # An empty host, as from an unset variable, would listen on every address.
        _name("--host", self.host)
        for each in self.allowed:
            _name("--allow-host", each)

    @property
    def names(self) -> frozenset[str]:
        """The names that a Host header may have. Any other may be a hostile site's."""
        allowed = [_name("--allow-host", each) for each in self.allowed]
        return frozenset([*LOOPBACK_NAMES, self.public_name, *allowed])

    @property
    def public_name(self) -> str:
        if not self._is_everywhere:
            return _name("--host", self.host)
        return _name("--allow-host", self.allowed[0]) if self.allowed else "localhost"

    @property
    def is_loopback(self) -> bool:
        ip = _ip(self.host)
        return self.host.lower() == "localhost" or bool(ip and ip.is_loopback)

    def warnings(self, *, has_tls: bool = False) -> list[str]:
        found = []
        if not (self.is_loopback or has_tls):
            found.append(
                f"--host {self.host} has no TLS, so the network can read tokens and arguments. "
                "Give --cert and --key, or put a TLS proxy in front."
            )
        if self._is_everywhere and not self.allowed:
            found.append("only localhost is answered. Add this machine's name with --allow-host.")
        return found

    @property
    def _is_everywhere(self) -> bool:
        ip = _ip(self.host)
        return bool(ip and ip.is_unspecified)


def _ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _name(option: str, text: str) -> str:
    name = str(ip) if (ip := _ip(text)) else name_in(text)
    if name is None:
        raise InputError(
            f"{option} {text!r} is not a host. Give a name or an address, without http:// or *."
        )
    return name
