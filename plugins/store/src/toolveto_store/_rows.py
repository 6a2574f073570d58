"""Entries as rows."""

import hashlib
import json
from collections.abc import Mapping

from sqlalchemy import Connection, Executable, bindparam, exists, select

from toolveto import Entry, ToolvetoError
from toolveto_store._files import Cipher
from toolveto_store._schema import entries, sessions

Space = tuple[str, str]
Key = tuple[Space, str]

_LONGEST_KEY = 200

_of_session = entries.c.session == bindparam("session")
_in_space = _of_session & (entries.c.space == bindparam("space"))
_at_key = _in_space & (entries.c.name == bindparam("name"))
_is_idle = (sessions.c.session == bindparam("session")) & (sessions.c.expires <= bindparam("now"))
_live = select(entries).where(~exists().where(_is_idle))

_GET = _live.where(_at_key)
_SCAN = _live.where(_in_space)
_DELETE = entries.delete().where(_at_key)
_INSERT = entries.insert()


class Rows:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def get(self, connection: Connection, key: Key, now: float) -> Entry | None:
        found = self._read(connection, _GET, {**_place(*key), "now": now})
        return found.get(key[1])

    def scan(self, connection: Connection, space: Space, now: float) -> dict[str, Entry]:
        return self._read(connection, _SCAN, {**_place(space, ""), "now": now})

    def write(self, connection: Connection, writes: Mapping[Key, Entry | None]) -> None:
        rows = []
        for key, entry in writes.items():
            if entry is not None:
                place, content = _place(*key), json.dumps([key[1], entry.value])
                if entry.secret:
                    content = self._cipher.encrypt(content, json.dumps(list(place.values())))
                rows.append(
                    {**place, "content": content, "secret": entry.secret, "expires": entry.expires}
                )
        connection.execute(_DELETE, [_place(*key) for key in writes])
        if rows:
            connection.execute(_INSERT, rows)

    def _read(
        self, connection: Connection, query: Executable, values: Mapping[str, object]
    ) -> dict[str, Entry]:
        found = {}
        for *place, content, secret, expires in connection.execute(query, values):
            try:
                text = self._cipher.decrypt(content, json.dumps(place)) if secret else content
                name, value = json.loads(text)
            except (TypeError, ValueError):
                raise ToolvetoError(
                    f"the entry {'/'.join(place)} was changed outside toolveto. "
                    "Restore or delete its row"
                ) from None
            found[name] = Entry(value, expires, secret)
        return found


def column_text(text: str) -> str:
    """Text that any database can index: as it is if it is short and plain, or else its digest."""
    if len(text) <= _LONGEST_KEY and text.isascii() and text.isprintable() and text[:1] != "#":
        return text
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _place(space: Space, name: str) -> dict[str, str]:
    texts = map(column_text, (str(space[0]), space[1], name))
    return dict(zip(("session", "space", "name"), texts, strict=True))
