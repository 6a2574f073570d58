"""State in SQLite or PostgreSQL, shared by every process that names the same database."""

import contextlib
import importlib.util
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

import attrs
from attrs.validators import gt, min_len, optional
from sqlalchemy import URL, Connection, bindparam, make_url, select
from sqlalchemy.exc import ArgumentError

from toolveto import Changes, Context, Entry, ToolvetoError
from toolveto_store.cipher import Cipher
from toolveto_store.database import Database, StoreUnavailable
from toolveto_store.rows import Key, Rows, Space, column_text
from toolveto_store.schema import entries, sessions

__all__: list[str] = []

_SWEEP_SECONDS = 60.0
_MOST_SWEPT_SESSIONS = 20
_MOST_REMEMBERED_SESSIONS = 10_000

_is_named = sessions.c.session == bindparam("session")
_GET_EXPIRY = select(sessions.c.expires).where(_is_named)
_ADD_SESSION = sessions.insert()
_DROP_SESSION = sessions.delete().where(_is_named)
_DROP_ENTRIES = entries.delete().where(entries.c.session == bindparam("session"))


@attrs.define(eq=False)
class SqlStore:
    """The store for `sqlite:` and `postgresql:` URLs."""

    url: str = attrs.field(repr=False)
    password: str | None = attrs.field(default=None, repr=False)
    #: For secret entries. By default, one that is made on first use and kept in a file.
    key: str | None = attrs.field(default=None, repr=False, validator=optional(min_len(32)))
    idle_seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    timeout_seconds: float = attrs.field(default=3.0, validator=gt(0))

    blocking: ClassVar[bool] = True

    _url: URL = attrs.field(init=False, repr=False)
    _database: Database = attrs.field(init=False, repr=False)
    _rows: Rows = attrs.field(init=False, repr=False)
    _clock: Callable[[], float] = attrs.field(init=False, repr=False)
    _touched: dict[str, float] = attrs.field(init=False, repr=False, factory=dict)
    _swept: float = attrs.field(init=False, repr=False, default=0.0)

    @_url.default
    def _parse_url(self) -> URL:
        try:
            url = make_url(self.url)
        except (ArgumentError, ValueError):
            raise ValueError(
                "its url cannot be read. Use sqlite:///FILE or postgresql://USER@HOST/NAME."
            ) from None
        if url.get_backend_name() == "sqlite":
            if url.host or url.query or url.database in (None, "", ":memory:"):
                raise ValueError("its url must name a file and no more, as in sqlite:///state.db.")
            return url.set(drivername="sqlite")
        if "@" in (url.host or ""):
            raise ValueError(
                "its url has an @ in the password. Write it as %40, or use `password`."
            )
        if importlib.util.find_spec("psycopg") is None:
            raise ValueError("PostgreSQL needs psycopg. Install toolveto's `postgresql` extra.")
        return url.set(drivername="postgresql+psycopg", password=self.password)

    @property
    def files(self) -> tuple[str, ...]:
        """The key's file, and SQLite's."""
        if self._url.drivername == "sqlite":
            return f"{self._url.database}.key", str(self._url.database)
        return (".toolveto/state.key",)

    def open(self, ctx: Context) -> None:
        key_file, *database = (
            (ctx.folder / Path(each).expanduser()).absolute() for each in self.files
        )
        url = self._url.set(database=str(database[0])) if database else self._url
        self._database = Database(url, self.timeout_seconds)
        self._rows = Rows(Cipher(self.key, key_file))
        self._clock = ctx.clock
        # A newer schema is refused now. An outage denies only the calls that need the store.
        with contextlib.suppress(StoreUnavailable), self._database.connect():
            pass

    def close(self) -> None:
        self._database.close()

    def get(self, key: Key) -> Entry | None:
        with self._database.connect() as connection:
            return self._rows.get(connection, key, self._clock())

    def scan(self, space: Space) -> Mapping[str, Entry]:
        with self._database.connect() as connection:
            return self._rows.scan(connection, space, self._clock())

    def commit(self, changes: Changes, now: float) -> bool:
        spaces = {*changes.scanned, *(space for space, _ in (*changes.seen, *changes.writes))}
        with self._database.transaction(map(_lock_for, spaces)) as connection:
            for key, seen in changes.seen.items():
                if not _is_same(self._rows.get(connection, key, now), seen):
                    return False
            for space, scanned in changes.scanned.items():
                if not _is_same(self._rows.scan(connection, space, now), scanned):
                    return False
            for session in {session for (session, _), _ in changes.writes if session}:
                self._keep_alive(connection, session, now)
            self._rows.write(connection, changes.writes)
        self._sweep(now)
        return True

    def touch(self, session: str) -> None:
        if self.idle_seconds is None:
            return
        now = self._clock()
        if now - self._touched.get(session, float("-inf")) >= self._slack:
            if len(self._touched) >= _MOST_REMEMBERED_SESSIONS:
                self._touched.clear()
            lock = _lock_for((session, ""))
            # A call that needs the store will be denied with the cause, and others go on.
            with (
                contextlib.suppress(ToolvetoError),
                self._database.transaction([lock]) as connection,
            ):
                self._keep_alive(connection, session, now)
            self._touched[session] = now

    def forget_session(self, session: str) -> None:
        with self._database.transaction([_lock_for((session, ""))]) as connection:
            for statement in (_DROP_ENTRIES, _DROP_SESSION):
                connection.execute(statement, {"session": column_text(str(session))})
        self._touched.pop(session, None)

    @property
    def _slack(self) -> float:
        """A session is touched at most this often, and lives this much longer to make up for it."""
        return min(1.0, (self.idle_seconds or 0) / 100)

    def _keep_alive(self, connection: Connection, session: str, now: float) -> None:
        # Not DELETE … RETURNING, which SQLite lacks before 3.35.
        named = {"session": column_text(str(session))}
        expires = connection.scalar(_GET_EXPIRY, named)
        if expires is not None:
            connection.execute(_DROP_SESSION, named)
            if expires <= now:
                connection.execute(_DROP_ENTRIES, named)
        if self.idle_seconds is not None:
            expires = now + self.idle_seconds + self._slack
            connection.execute(_ADD_SESSION, {**named, "expires": expires})

    def _sweep(self, now: float) -> None:
        """Readers ignore what has expired. This only gives the room back."""
        if now - self._swept < _SWEEP_SECONDS:
            return
        self._swept = now
        # The margin keeps it clear of any transaction that saw these rows alive.
        long_ago = now - _SWEEP_SECONDS
        idle = select(sessions.c.session).where(sessions.c.expires < long_ago)
        with contextlib.suppress(StoreUnavailable):
            with self._database.connect() as connection:
                connection.execute(entries.delete().where(entries.c.expires < long_ago))
                names = connection.scalars(idle.limit(_MOST_SWEPT_SESSIONS)).all()
            for name in names:
                self._drop_if_idle(name, long_ago)
            if len(names) == _MOST_SWEPT_SESSIONS:
                self._swept = 0.0  # The next commit goes on with it.

    def _drop_if_idle(self, name: str, before: float) -> None:
        with self._database.transaction([name]) as connection:
            is_idle = (sessions.c.session == name) & (sessions.c.expires < before)
            if connection.execute(sessions.delete().where(is_idle)).rowcount:
                connection.execute(_DROP_ENTRIES, {"session": name})


def _lock_for(space: Space) -> str:
    """Each session has a lock, and so has each space that belongs to no session."""
    return column_text(str(space[0])) if space[0] else f"#{column_text(space[1])}"


def _is_same(one: object, other: object) -> bool:
    # As JSON, where NaN equals itself and 1 is not true.
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
