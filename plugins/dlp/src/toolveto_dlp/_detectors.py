"""The detectors that come with the package, read from detectors.toml."""

import functools
import pkgutil
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from toolveto_dlp import _encodings, _pem, _personal, _phones, _secrets
from toolveto_dlp._findings import Span

#: Takes a text and the start and end of a match. Returns the hits, often none.
Check = Callable[[str, int, int], Sequence[Span]]
#: Takes a key, in snake case, and its value. Returns the part of the value that is a hit.
KeyCheck = Callable[[str, str], Span | None]

_CHECKS: tuple[Check, ...] = (
    _encodings.base64_run,
    _pem.private_key,
    _personal.credit_card,
    _personal.email,
    _personal.iban,
    _personal.ip_address,
    _personal.us_ssn,
    _phones.phone,
    _secrets.assigned_secret,
    _secrets.authorization,
    _secrets.literal,
    _secrets.printed_items,
    _secrets.rejected_input,
    _secrets.url_password,
)
_KEY_CHECKS: tuple[KeyCheck, ...] = (
    _personal.ssn_value,
    _phones.phone_value,
    _secrets.authorization_value,
    _secrets.netloc_value,
    _secrets.secret_value,
)
_FRAGMENT = re.compile(r"<(\w+)>")


@attrs.frozen(cache_hash=True)
class Detector:
    """One entry of detectors.toml, which explains the fields."""

    name: str
    group: str
    patterns: tuple[str, ...]
    check: Check | None
    key: str | None
    key_check: KeyCheck | None


def known_detectors() -> tuple[Detector, ...]:
    return tuple(entry for entry in _entries() if entry.group != "encodings")


def encodings() -> tuple[Detector, ...]:
    return tuple(entry for entry in _entries() if entry.group == "encodings")


@functools.cache
def _entries() -> tuple[Detector, ...]:
    groups = tomllib.loads((pkgutil.get_data("toolveto_dlp", "detectors.toml") or b"").decode())
    fragments = groups.pop("fragments")
    checks: dict[str, Any] = {check.__name__: check for check in (*_CHECKS, *_KEY_CHECKS)}

    def expand(pattern: str) -> str:
        if pattern.startswith(r"\b"):
            pattern = "<start>" + pattern[2:]
        return _FRAGMENT.sub(lambda name: expand(fragments[name[1]]), pattern)

    def read(name: str, group: str, entry: Any) -> Detector:
        table = {"pattern": entry} if isinstance(entry, str) else entry
        patterns = [table["pattern"]] if isinstance(table["pattern"], str) else table["pattern"]
        return Detector(
            table.get("name", name),
            group,
            tuple(map(expand, patterns)),
            checks[table["check"]] if "check" in table else None,
            expand(table["key"]) if "key" in table else None,
            checks[table["key_check"]] if "key" in table else None,
        )

    return tuple(
        read(name, group, entry) for group, table in groups.items() for name, entry in table.items()
    )
