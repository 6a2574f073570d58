"""The names by which a gateway's client knows servers' tools and prompts."""

import hashlib
import re

from toolveto_common.errors import InputError

SEPARATOR = "__"

# Model providers take names of up to 64 letters, digits, hyphens and underscores.
_LONGEST = 64
_LONGEST_PREFIX = 32
_is_safe = re.compile(r"[A-Za-z0-9_-]+").fullmatch
# The first separator in a name must be the one that ends its prefix.
_is_prefix = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*").fullmatch
is_shortened = re.compile(r"-[0-9a-f]{10}\Z").search


def check_server_name(name: str, place: str) -> None:
    """Raise InputError if no scope could hold a server's name."""
    if not name or name != name.strip() or set(name) & set(":*,|"):
        raise InputError(
            f"{place}: no rule could name it. Rename it, without any of :*,| or outer spaces."
        )


def prefix_for(server: str) -> str:
    """What the names of a server's tools start with."""
    if _is_prefix(server) and len(server) <= _LONGEST_PREFIX:
        return server
    return _shortened(server, _LONGEST_PREFIX)


def shown_name(prefix: str, name: str) -> str:
    """A tool's or a prompt's name for the client. It does not depend on what else is listed."""
    room = _LONGEST - len(prefix) - len(SEPARATOR)
    # A name that looks shortened is shortened too, so that it cannot pass for another.
    is_kept = _is_safe(name) and len(name) <= room and not is_shortened(name)
    return prefix + SEPARATOR + (name if is_kept else _shortened(name, room))


def _shortened(name: str, room: int) -> str:
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:10]
    return f"{re.sub('[^A-Za-z0-9-]+', '_', name)[: room - len(digest) - 1].strip('_')}-{digest}"
