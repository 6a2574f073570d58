"""The tables: their schema and its migrations, and entries as their rows."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Double,
    Executable,
    Integer,
    MetaData,
    Table,
    Text,
    bindparam,
    exists,
    select,
)

from toolveto import Entry, ToolvetoError, UnreadableEntry
from toolveto_store._files import Cipher

_metadata = MetaData()

schema = Table("toolveto_schema", _metadata, Column("version", Integer, primary_key=True))

entries = Table(
    "toolveto_entries",
    _metadata,
    Column("session", Text, primary_key=True),
    Column("space", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # JSON of the full name and the value; encrypted if it is secret.
    Column("content", Text, nullable=False),
    Column("secret", Boolean, nullable=False),
    Column("expires", Double, index=True),
)

#: A session has a row only while it is set to expire.
sessions = Table(
    "toolveto_sessions",
    _metadata,
    Column("session", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
)

#: Each takes a database from the version of its position to the next. The first follows the tables
#: above, so give it a copy of them before they change.
MIGRATIONS: list[Callable[[Connection], None]] = [_metadata.create_all]

Space = tuple[str, str]
Key = tuple[Space, str]

_LONGEST_KEY = 200
_MOST_TRIED = 100

_of_session = entries.c.session == bindparam("session")
_in_space = _of_session & (entries.c.space == bindparam("space"))
_at_key = _in_space & (entries.c.name == bindparam("name"))
_is_idle = (sessions.c.session == bindparam("session")) & (sessions.c.expires <= bindparam("now"))
_live = select(entries).where(~exists().where(_is_idle))

_GET = _live.where(_at_key)
_GET_MANY = _live.where(_in_space & entries.c.name.in_(bindparam("names", expanding=True)))
_SCAN = _live.where(_in_space)
_DELETE = entries.delete().where(_at_key)
_INSERT = entries.insert()


class NewerSchema(ToolvetoError):
    """The database was written by a later toolveto."""


def migrate(connection: Connection) -> None:
    """Bring the tables up to date, in a transaction that keeps other processes out."""
    schema.create(connection, checkfirst=True)
    version = connection.scalar(schema.select()) or 0
    if version > len(MIGRATIONS):
        raise NewerSchema(
            f"the store has schema version {version}, and this toolveto knows only up to "
            f"{len(MIGRATIONS)}. Upgrade toolveto, or point [state] at another database"
        )
    if version < len(MIGRATIONS):
        for step in MIGRATIONS[version:]:
            step(connection)
        connection.execute(schema.delete())
        connection.execute(schema.insert().values(version=len(MIGRATIONS)))


class Rows:
    """The reader and writer of entries, which encrypts those that are secret."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def get(self, connection: Connection, key: Key, now: float) -> Entry | None:
        found = self._read(connection, _GET, {**_place(*key), "now": now})
        return found.get(key[1])

    def get_many(
        self, connection: Connection, space: Space, names: Sequence[str], now: float
    ) -> dict[str, Entry]:
        wanted = {"names": list(map(column_text, names)), "now": now}
        return self._read(connection, _GET_MANY, {**_place(space, ""), **wanted})

    def scan(self, connection: Connection, space: Space, now: float) -> dict[str, Entry]:
        return self._read(connection, _SCAN, {**_place(space, ""), "now": now})

    def can_decrypt(self, connection: Connection, now: float) -> bool:
        """Whether the key opens any of a sample of the secret entries. True if there are none."""
        is_live = entries.c.expires.is_(None) | (entries.c.expires > now)
        sample = select(entries).where(entries.c.secret & is_live).limit(_MOST_TRIED)
        rows = connection.execute(sample).all()
        for *place, content, _, _ in rows:
            with contextlib.suppress(UnreadableEntry, ValueError):
                self._cipher.decrypt(content, json.dumps(place))
                return True
        return not rows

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
                raise UnreadableEntry(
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
