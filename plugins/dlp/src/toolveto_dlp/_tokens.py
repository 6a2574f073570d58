"""Tokens that stand for values within one session."""

import functools
import hmac
import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from toolveto import State
from toolveto_dlp._escapes import spellings, unescape
from toolveto_dlp._finders import Finder
from toolveto_dlp._findings import LABEL
from toolveto_dlp._json_text import STRING, is_json
from toolveto_dlp._scanner import Scanner

TOKEN = re.compile(rf"\[TOKEN:{LABEL.pattern}:[0-9a-f]{{16}}\]")

_SALT = "salt"
#: A value this long does not turn up by chance.
DISTINCTIVE = 8

#: The keys and list positions that lead to a value.
Location = tuple[str, ...]


class Vault:
    """One rule's tokens in one session. A token is random, so it says nothing of its value."""

    def __init__(self, state: State) -> None:
        self._state = state

    def token_for(self, label: str, original: Any) -> str:
        spelling = json.dumps(original, default=repr, skipkeys=True)
        digest = hmac.digest(self._salt.encode(), spelling.encode(), "sha256").hex()
        token: str | None = self._state.get(digest)
        if token is None:
            token = f"[TOKEN:{label}:{secrets.token_hex(8)}]"
            self._state.set(digest, token)
            self._state.set(token, json.loads(spelling), secret=True)
        return token

    @functools.cached_property
    def _salt(self) -> str:
        """Names are not encrypted, and an unsalted digest of a phone number is soon guessed."""
        salt: str | None = self._state.get(_SALT)
        if salt is None:
            salt = secrets.token_hex(16)
            self._state.set(_SALT, salt, secret=True)
        return salt

    def knows(self, token: str) -> bool:
        return self._state.get(token) is not None

    def texts(self) -> set[str]:
        """Each text or number within any token's value."""
        values = (value for name, value in self._state.items().items() if TOKEN.fullmatch(name))
        return {text for value in values for text in _texts_in(value)}

    def restore(self, text: str) -> Any:
        """The text with each known token replaced by its value. A lone token keeps its type."""
        if TOKEN.fullmatch(text):
            return self._state.get(text, text)
        parts = [text] if _is_json(text) else text.split("\n")
        return "\n".join(map(self._restore_part, parts))

    def _restore_part(self, text: str) -> str:
        if TOKEN.search(text) and _is_json(text):
            return STRING.sub(self._restore_string, text)
        return TOKEN.sub(self._text_of, text)

    def _restore_string(self, string: re.Match[str]) -> str:
        inside = unescape(string[1])
        if TOKEN.fullmatch(inside) or (TOKEN.search(inside) and _is_json(inside)):
            return _as_json(self.restore(inside))
        return TOKEN.sub(lambda token: _as_json(self._text_of(token))[1:-1], string[0])

    def _text_of(self, token: re.Match[str]) -> str:
        return _as_text(self._state.get(token[0], token[0]))


def scanner_of(texts: Iterable[str]) -> Scanner:
    """Finds these values wherever they stand as whole words, also where no detector would."""
    values = sorted({each for text in texts for each in spellings(text)})

    def find(text: str) -> Iterator[tuple[int, int]]:
        for value in filter(text.__contains__, values):
            for found in re.finditer(re.escape(value), text):
                start, end = found.span()
                # A long value is itself, whatever it touches.
                joined = text[max(start - 1, 0) : start].isalnum() or text[end : end + 1].isalnum()
                if len(value) >= DISTINCTIVE or not joined:
                    yield start, end

    scanner = Scanner([], [Finder("hidden", find)], (), ())
    scanner.smallest_number = 0
    return scanner


def map_text(value: Any, change: Callable[[str, Location], Any], at: Location = ()) -> Any:
    """Nested data with `change` applied to each string and key. The same object if none changed."""
    if isinstance(value, str):
        changed = change(value, at)
        return value if changed == value else changed
    if isinstance(value, Mapping):
        pairs = [
            (
                map_text(key, lambda text, _: _as_text(change(text, at))),
                map_text(item, change, (*at, str(key))),
            )
            for key, item in value.items()
        ]
        is_same = all(
            new[0] is old[0] and new[1] is old[1]
            for new, old in zip(pairs, value.items(), strict=True)
        )
        return value if is_same else dict(pairs)
    if isinstance(value, (list, tuple, set, frozenset)):
        items = [
            map_text(item, change, (*at, str(position))) for position, item in enumerate(value)
        ]
        if all(new is old for new, old in zip(items, value, strict=True)):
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
    """A text that is merely in quotes does not count."""
    return is_json(text) and not text.lstrip().startswith('"')
