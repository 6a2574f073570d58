"""Tokens that stand for values within one session."""

import functools
import hmac
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from toolveto import State

TOKEN = re.compile(r"\[TOKEN:[^\s:\[\]]{1,80}:[0-9a-f]{16}\]")

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)
# A shorter value would also turn up within unrelated words.
_SHORTEST_PART = 4
_SALT = "salt"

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
            name = re.sub(r"[\s:\[\]]", "_", label)[:80]
            token = f"[TOKEN:{name}:{secrets.token_hex(8)}]"
            self._state.set(digest, token)
            self._state.set(token, json.loads(spelling), secret=True)
        return token

    @functools.cached_property
    def _salt(self) -> str:
        """Names are not encrypted, and an unsalted digest of a phone number is soon guessed."""
        salt: str = self._state.get(_SALT) or secrets.token_hex(16)
        if self._state.get(_SALT) is None:
            self._state.set(_SALT, salt, secret=True)
        return salt

    def knows(self, token: str) -> bool:
        return self._state.get(token) is not None

    def restore(self, text: str) -> Any:
        """The text with each known token replaced by its value. A lone token keeps its type."""
        if TOKEN.fullmatch(text):
            return self._state.get(text, text)
        if _is_json(text):
            return _JSON_STRING.sub(self._restore_literal, text)
        return TOKEN.sub(lambda token: _as_text(self._state.get(token[0], token[0])), text)

    def concealer(self) -> Callable[[str], str] | None:
        """A function that puts tokens back, also where no detector would see their values."""
        tokens = {}
        for name, value in sorted(self._state.items().items()):
            for text in _texts_in(value) if name.startswith("[") else ():
                tokens[text] = tokens[json.dumps(text)[1:-1]] = name
        parts = sorted((t for t in tokens if len(t) >= _SHORTEST_PART), key=len, reverse=True)

        def conceal(text: str) -> str:
            if text in tokens:
                return tokens[text]
            present = [re.escape(part) for part in parts if part in text]
            if not present:
                return text
            # Tokens are matched too, so that nothing within one is taken for a value.
            pattern = "|".join([TOKEN.pattern, *present])
            return re.sub(pattern, lambda found: tokens.get(found[0], found[0]), text)

        return conceal if tokens else None

    def _restore_literal(self, literal: re.Match[str]) -> str:
        if not TOKEN.search(literal[0]):
            return literal[0]
        return json.dumps(self.restore(json.loads(literal[0], strict=False)), ensure_ascii=False)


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
    elif value and not isinstance(value, bool):
        yield str(value)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_json(text: str) -> bool:
    try:
        return text.lstrip()[:1] in ("{", "[") and json.loads(text, strict=False) is not None
    except (ValueError, RecursionError):
        return False
