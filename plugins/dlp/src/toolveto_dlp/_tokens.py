"""Tokens that stand for values within one session."""

import contextlib
import functools
import hmac
import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from toolveto import State
from toolveto_dlp._containers import same
from toolveto_dlp._detectors import Finder
from toolveto_dlp._findings import LABEL, Replace, Span
from toolveto_dlp._json_text import STRING, is_json, unescape
from toolveto_dlp._known import Ledger
from toolveto_dlp._scanner import Scanner

TOKEN = re.compile(rf"\[TOKEN:{LABEL.pattern}:[0-9a-f]{{16}}\]")

_SALT = "salt"
#: The set of the digests of the values in the ledger of restored ones.
_SENT = "sent"

#: The keys and list positions that lead to a value.
Location = tuple[str, ...]


class Vault:
    """One rule's tokens in one session. A token is random, so it says nothing of its value."""

    def __init__(self, state: State) -> None:
        self._state = state
        #: Each text or number within any token's value.
        self.hidden = Ledger(state, "hidden", self._hidden_before_ledgers)
        #: The hidden values that a tool has been given, if they are long enough to be distinctive.
        self.restored = Ledger(state, "restored", lambda: list(state.get("restored", ())))

    @contextlib.contextmanager
    def issuing(self) -> Iterator[Replace]:
        """A function that gives each value its token. The ledger is written once, at the end."""
        texts: list[str] = []

        def token_for(label: str, original: Any) -> str:
            spelling = json.dumps(original, default=repr, skipkeys=True)
            digest = self._digest(spelling)
            token: str | None = self._state.get(digest)
            if token is None:
                token, value = f"[TOKEN:{label}:{secrets.token_hex(8)}]", json.loads(spelling)
                self._state.set(digest, token)
                self._state.set(token, value, secret=True)
                texts.extend(_texts_in(value))
            return token

        yield token_for
        if texts:
            self.hidden.extend(texts)

    def note_restored(self, texts: Iterable[str]) -> None:
        by_digest = {self._digest(text): text for text in sorted(texts)}
        new = [digest for digest in by_digest if not self._state.contains(_SENT, digest)]
        for digest in new:
            self._state.add(_SENT, digest)
        self.restored.extend(map(by_digest.__getitem__, new))

    def _digest(self, text: str) -> str:
        data = text.encode("utf-8", "surrogatepass")
        return hmac.digest(self._salt.encode(), data, "sha256").hex()

    @functools.cached_property
    def _salt(self) -> str:
        """The session's salt. Names are not encrypted, so a plain digest could be guessed."""
        salt: str | None = self._state.get(_SALT)
        if salt is None:
            salt = secrets.token_hex(16)
            self._state.set(_SALT, salt, secret=True)
        return salt

    def knows(self, token: str) -> bool:
        return self._state.get(token) is not None

    def _hidden_before_ledgers(self) -> list[str]:
        if self._state.get(_SALT) is None:  # With no salt, no token was issued.
            return []
        values = (value for name, value in self._state.items().items() if TOKEN.fullmatch(name))
        return [text for value in values for text in _texts_in(value)]

    def restore(self, text: str) -> Any:
        """The text with each known token replaced by its value. A lone token keeps its type."""
        if TOKEN.fullmatch(text):
            return self._state.get(text, text)
        parts = [text] if _is_json(text) else text.split("\n")
        return "\n".join(map(self._restore_part, parts))

    def spell_out(self, text: str) -> str:
        """Prose with each known token replaced by its value's text."""
        return TOKEN.sub(self._text_of, text)

    def _restore_part(self, text: str) -> str:
        if TOKEN.search(text) and _is_json(text):
            return STRING.sub(self._restore_string, text)
        return self.spell_out(text)

    def _restore_string(self, string: re.Match[str]) -> str:
        inside = unescape(string[1])
        if TOKEN.fullmatch(inside) or (TOKEN.search(inside) and _is_json(inside)):
            return _as_json(self.restore(inside))
        return TOKEN.sub(lambda token: _as_json(self._text_of(token))[1:-1], string[0])

    def _text_of(self, token: re.Match[str]) -> str:
        return _as_text(self._state.get(token[0], token[0]))


def scanner_of(*finds: Callable[[str], Iterable[Span]]) -> Scanner:
    """A scanner that finds the values that these functions find, and no others."""
    scanner = Scanner([], [Finder("hidden", find) for find in finds], (), ())
    scanner.smallest_number = 0
    return scanner


def map_with_paths(value: Any, change: Callable[[str, Location], Any], at: Location = ()) -> Any:
    """Nested data with `change` applied to each string and key. The same object if none changed."""
    if isinstance(value, str):
        changed = change(value, at)
        return value if changed == value else changed
    if isinstance(value, Mapping):
        pairs = [
            (
                map_with_paths(key, lambda text, _: _as_text(change(text, at))),
                map_with_paths(item, change, (*at, str(key))),
            )
            for key, item in value.items()
        ]
        return value if all(map(same, pairs, value.items())) else dict(pairs)
    if isinstance(value, (list, tuple, set, frozenset)):
        items = [
            map_with_paths(item, change, (*at, str(position)))
            for position, item in enumerate(value)
        ]
        if same(items, value):
            return value
        return items if isinstance(value, list) else tuple(items)
    return value


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)
    elif value is not None and not isinstance(value, bool) and len(str(value)) > 1:
        yield str(value)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_json(text: str) -> bool:
    """Whether a text is a JSON object or array, and not merely in quotes."""
    return is_json(text) and not text.lstrip().startswith('"')
