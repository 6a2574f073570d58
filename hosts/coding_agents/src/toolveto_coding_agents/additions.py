"""Ready-made additions: one value in a JSON or TOML file, whose other text is left alone.

This needs more than the standard library, so an agent's class imports it inside `additions`.
"""

import contextlib
import functools
import itertools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import tomlkit

from toolveto_coding_agents._settings_file import JsonText

Keys = tuple[str, ...]


@attrs.frozen
class Value:
    """The `Addition` of a value. The file's suffix says which format it is in."""

    path: Path
    keys: Keys
    value: Any
    purpose: str
    #: Whether another value there is toolveto's too, and so may be replaced or removed.
    replaces: Callable[[Any], bool] = lambda _old: False

    def added(self, text: str) -> str:
        form = self._form(text)
        depth, old = self._reach(form.value)
        if depth < len(self.keys):
            return form.put(self.keys, depth, self.value)
        if old == self.value:
            return text
        if not self.replaces(old):
            name = ".".join(self.keys)
            raise ValueError(f"{name} is set, where {self.purpose} must go. Remove that setting.")
        return form.put(self.keys, depth - 1, self.value)

    def removed(self, text: str) -> str:
        form = self._form(text)
        depth, old = self._reach(form.value)
        is_ours = depth == len(self.keys) and (old == self.value or self.replaces(old))
        return form.drop(self.keys) if is_ours else text

    def _form(self, text: str) -> "_Json | _Toml":
        return _Toml(text) if self.path.suffix == ".toml" else _Json(text)

    def _reach(self, value: Any) -> tuple[int, Any]:
        """How many of the keys are there, and the value that they lead to."""
        for depth, key in enumerate(self.keys):
            if not isinstance(value, dict):
                name = ".".join(self.keys[:depth]) or "its content"
                raise ValueError(f"{name} is not a table of settings. Repair it.")
            if key not in value:
                return depth, value
            value = value[key]
        return len(self.keys), value


class Pin(Value):
    """A default that an administrator's file states, so that users cannot override it.

    It is taken back only from a file that holds nothing else, since other hooks may rely on it.
    """

    def removed(self, text: str) -> str:
        return text if super().removed(text) else ""


class Item(Value):
    """The `Addition` of a value to a list in a JSON file, which may hold others' values too."""

    def added(self, text: str) -> str:
        items = self._items(text)
        if items is None:
            return Value(self.path, self.keys, [self.value], self.purpose).added(text)
        return text if self.value in items else JsonText(text).add(self.keys, self.value).text

    def removed(self, text: str) -> str:
        items = self._items(text) or []
        if items == [self.value]:
            return _Json(text).drop(self.keys)
        if self.value in items:
            return JsonText(text).remove((*self.keys, items.index(self.value))).text
        return text

    def _items(self, text: str) -> list[Any] | None:
        depth, found = self._reach(_Json(text).value)
        return found if depth == len(self.keys) and isinstance(found, list) else None


class _Json:
    def __init__(self, text: str) -> None:
        self._json = JsonText(text if text.strip() else "{}\n")
        self.value = self._json.value

    def put(self, keys: Keys, depth: int, value: Any) -> str:
        """The text with a value, of whose tables the first `depth` exist."""
        if keys[depth] in self._json.at(keys[:depth]):
            return self._json.replace(keys, value).text
        for key in reversed(keys[depth + 1 :]):
            value = {key: value}
        return self._json.add(keys[:depth], value, keys[depth]).text

    def drop(self, keys: Keys) -> str:
        """The text without a value, or the tables that held nothing else."""
        json = self._json.remove(keys)
        while not (json.at(keys := keys[:-1]) or json.has_comments(keys or None)):
            if not keys:
                return ""
            json = json.remove(keys)
        return json.text


def _delete(table: Any, key: str) -> None:
    """Delete a key. At the end of an inline table, tomlkit would keep the space before it."""
    del table[key]
    body = table.value.body if isinstance(table, tomlkit.items.InlineTable) else []
    end = itertools.takewhile(lambda at: body[at][0] is None, reversed(range(len(body))))
    for number, at in enumerate(at for at in end if body[at][1].as_string().isspace()):
        body[at] = None, tomlkit.items.Null() if number else tomlkit.ws(" ")


class _Toml:
    """`_Json`'s methods, for TOML."""

    def __init__(self, text: str) -> None:
        try:
            self._document = tomlkit.parse(text)
        except tomlkit.exceptions.TOMLKitError as error:
            raise ValueError(f"is not valid TOML ({error}). Repair it.") from None
        self._text = text
        self.value = self._document.unwrap()

    def put(self, keys: Keys, depth: int, value: Any) -> str:
        wanted = self._document.unwrap()
        tables = functools.reduce(lambda table, key: table.setdefault(key, {}), keys[:-1], wanted)
        tables[keys[-1]] = value
        # Under a dotted key or an inline table, tomlkit's new header would capture other lines.
        for new_table in (tomlkit.table, tomlkit.inline_table):
            edited, item = _Toml(self._text), value
            for key in reversed(keys[depth + 1 :]):
                item = new_table().add(key, item)
            with contextlib.suppress(ValueError):
                edited._at(keys[:depth])[keys[depth]] = item
                if tomllib.loads(edited._dump()) == wanted:
                    return edited._dump()
        raise ValueError(f"has no room for {'.'.join(keys)}. Write its tables with [headers].")

    def drop(self, keys: Keys) -> str:
        _delete(self._at(keys[:-1]), keys[-1])
        text = self._dump()
        while keys := keys[:-1]:
            rest = _Toml(text)
            if rest._at(keys) == {}:
                _delete(rest._at(keys[:-1]), keys[-1])
                if rest._dump().count("#") < text.count("#") - "".join(keys).count("#"):
                    break  # The empty table holds a comment.
                text = rest._dump()
        ending = self._text[len(self._text.rstrip()) :]
        return text.rstrip() + ending if text.strip() else ""

    def _at(self, keys: Keys) -> Any:
        table: Any = self._document
        for key in keys:
            table = None if table is None else table.get(key)
        return table

    def _dump(self) -> str:
        text = self._document.as_string()
        return text.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in self._text else text
