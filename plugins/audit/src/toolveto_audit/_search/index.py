"""A log's index: where it is kept, how readers share it, and the questions that it answers."""

import contextlib
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import filelock

from toolveto_audit._search import counting, listing
from toolveto_audit._search.counting import Chart, Counts, RuleCounts
from toolveto_audit._search.listing import Page
from toolveto_audit._search.query import EVERYTHING, BadQuery, Query
from toolveto_audit._search.tables import VERSION, Tables
from toolveto_audit._search.updating import Progress, Skipped, Stale, Update
from toolveto_audit._sources import Source, UnreadableLog

T = TypeVar("T")

_DATABASE = "index.sqlite"
_PROGRESS = "progress"
_CACHE_KIB = 64 * 1024
_LOOK_SECONDS = 0.25
_ATTEMPTS = 3
_EXPORT_PAGE = 5000
_MOST_BARS = 500
# Errors that say nothing about the index itself, so that building it again would not help.
_ERRORS_OF_THE_MACHINE = (
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM),
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN),
)


class Index:
    """The questions that a log can answer, made by `Log.index`. Threads may share it.

    Each question first adds what the log has gained, so no answer is out of date.
    """

    def __init__(
        self,
        _sources: Callable[[], AbstractContextManager[Sequence[Source]]],
        _folder: Path | None,
        _is_read_once: bool,
        /,
    ) -> None:
        self._sources = _sources
        self._is_read_once = _is_read_once
        self._folder = _folder
        self._temporary = _Temporary()
        self._choosing = threading.Lock()
        self._skipped: Skipped | None = None

    def refresh(self, progress: Progress | None = None) -> Skipped:
        """Bring the index up to date, and return the lines that are not records.

        While that takes time, `progress` is given the work that is done and the work in all.
        """
        return self._ask(lambda _: self._skipped or Skipped(), progress)

    def records(
        self,
        query: Query = EVERYTHING,
        cursor: str | None = None,
        limit: int = 100,
        newest_first: bool = False,
    ) -> Page:
        """A page of records of every kind."""
        return self._page(listing.RECORDS, query, cursor, limit, newest_first)

    def calls(
        self,
        query: Query = EVERYTHING,
        cursor: str | None = None,
        limit: int = 100,
        newest_first: bool = False,
    ) -> Page:
        """A page of the calls that `counts` counts."""
        return self._page(listing.CALLS, query, cursor, limit, newest_first)

    def blocked(
        self,
        query: Query = EVERYTHING,
        cursor: str | None = None,
        limit: int = 100,
        newest_first: bool = False,
    ) -> Page:
        """A page of the calls that were denied or still wait, and of withheld results."""
        return self._page(listing.BLOCKED, query, cursor, limit, newest_first)

    def timeline(
        self, session: str, cursor: str | None = None, limit: int = 100, newest_first: bool = False
    ) -> Page:
        """A page of one session's calls, stops and revocations."""
        return self._page(listing.TIMELINE, Query(sessions=(session,)), cursor, limit, newest_first)

    @staticmethod
    def every(
        pages: Callable[..., Page], wanted: Query | str, newest_first: bool = False
    ) -> Iterator[listing.Entry]:
        """The entries on all the pages of a method above. No lock is held between pages."""
        cursor = None
        while True:
            page = pages(wanted, cursor, _EXPORT_PAGE, newest_first)
            yield from page.entries
            if (cursor := page.next) is None:
                return

    def counts(self, query: Query = EVERYTHING) -> Counts:
        """How many calls there are, by how they ended."""
        return self._ask(lambda tables: counting.count_calls(tables, query))

    def chart(self, query: Query = EVERYTHING, most_bars: int = 48) -> Chart | None:
        """The counts in bars of a round length of time, or None if there are no calls."""
        if not 1 <= most_bars <= _MOST_BARS:
            raise BadQuery(f"a chart must have between 1 and {_MOST_BARS} bars.")
        return self._ask(lambda tables: counting.chart(tables, query, most_bars))

    def rules(self, query: Query = EVERYTHING) -> list[RuleCounts]:
        """What each rule did, the busiest first."""
        return self._ask(lambda tables: counting.count_rules(tables, query))

    def summary(self, query: Query = EVERYTHING) -> dict[str, Any]:
        """The counts, and those of each tool, rule and approver, in a form that JSON can hold."""
        return self._ask(lambda tables: counting.summary(tables, query))

    def pruned_until(self) -> str | None:
        """When the newest record that was pruned was written, if a checkpoint tells of one."""
        return self._ask(listing.pruned_until)

    def _page(self, kind: str, query: Query, cursor: str | None, limit: int, back: bool) -> Page:
        return self._ask(lambda tables: listing.page(tables, kind, query, cursor, limit, back))

    def _ask(self, question: Callable[[Tables], T], progress: Progress | None = None) -> T:
        # One lock covers the update and the question, so nobody sees an index that is half built.
        place, cause = self._place(), None
        with place.locked(progress):
            for _ in range(_ATTEMPTS):
                try:
                    with place.opened() as tables:
                        self._update(tables, place, progress)
                        return question(tables)
                except Stale:
                    pass
                except (sqlite3.DatabaseError, zlib.error) as error:
                    # An error that comes back in a new index was not caused by damage.
                    is_repeated, cause = cause is not None, str(error)
                    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                    if is_repeated or code in _ERRORS_OF_THE_MACHINE:
                        break
                place.discard()
        raise UnreadableLog(
            f"{place.name}: the log cannot be searched ({cause or 'it keeps changing'}). "
            "See that the disk has room and that Python's SQLite has FTS5, and try again."
        )

    def _update(self, tables: Tables, place: "_Place", progress: Progress | None) -> None:
        if not (self._is_read_once and self._skipped is not None):
            with place.reporting(progress) as report, self._sources() as sources:
                self._skipped = Update(tables, report).run(sources)

    def _place(self) -> "_Place":
        with self._choosing:
            if self._folder and _prepare(self._folder):
                return _Lasting(self._folder)
            return self._temporary


class _Lasting:
    """An index in a folder, which processes share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = str(folder)

    def locked(self, progress: Progress | None) -> AbstractContextManager[object]:
        return _locked(self._folder, progress)

    def opened(self) -> AbstractContextManager[Tables]:
        return _opened(self._folder)

    def discard(self) -> None:
        _discard(self._folder)

    @contextlib.contextmanager
    def reporting(self, progress: Progress | None) -> Iterator[Progress]:
        """A callback that also tells those who wait for the lock."""

        def report(done: int, total: int) -> None:
            with contextlib.suppress(OSError), _open_private(self._folder / _PROGRESS) as file:
                file.write(b"%20d %20d" % (done, total))
            if progress:
                progress(done, total)

        try:
            yield report
        finally:
            (self._folder / _PROGRESS).unlink(missing_ok=True)


class _Temporary:
    """An index in SQLite's own temporary file, which has no name and ends with its process."""

    name = "the temporary index"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def locked(self, progress: Progress | None) -> AbstractContextManager[object]:
        return self._lock

    @contextlib.contextmanager
    def opened(self) -> Iterator[Tables]:
        if self._connection is None:
            self._connection = sqlite3.connect("", check_same_thread=False)
            self._close = weakref.finalize(self, self._connection.close)
            self._close.atexit = False  # A daemon thread may still be using it.
            self._connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        with self._connection:  # An update that is interrupted is rolled back.
            yield Tables(self._connection)

    def discard(self) -> None:
        if self._connection:
            self._close()
            self._connection = None

    def reporting(self, progress: Progress | None) -> AbstractContextManager[Progress]:
        return contextlib.nullcontext(progress or (lambda _done, _total: None))


_Place = _Lasting | _Temporary


def forget(folder: Path, through: int, must_stop: Callable[[], bool] = lambda: False) -> bool:
    """Remove pruned records from a log's index now, or return False if a reader holds it.

    If `must_stop` interrupts the work, the whole index goes instead.
    """
    if not (folder / _DATABASE).exists():
        return True
    try:
        held = filelock.FileLock(folder / "lock", mode=0o600).acquire(blocking=False)
    except filelock.Timeout:
        return False
    with held:
        try:
            with _opened(folder) as tables:
                tables.connection.set_progress_handler(must_stop, 1000)
                tables.remove_before(through + 1)
                tables.connection.commit()
        except (Stale, sqlite3.DatabaseError, zlib.error):
            _discard(folder)
    return True


def _prepare(folder: Path) -> bool:
    """Make an index's folder, and return whether it is this user's alone."""
    try:
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        # Root must not leave an index that the log's owner could not prune.
        if _user() == 0 and not _is_own(folder.parent):
            return False
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.is_symlink() or not _is_own(folder):
            return False
        if folder.stat().st_mode & 0o077:
            _discard(folder)  # Somebody else may have written it, or a repository brought it.
            folder.chmod(0o700)
        if not (ignore := folder / ".gitignore").exists():
            with _open_private(ignore) as file:
                file.write(b"*\n")
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _is_own(folder: Path) -> bool:
    return _user() in (None, folder.stat().st_uid)


def _user() -> int | None:
    return os.geteuid() if hasattr(os, "geteuid") else None


def _open_private(path: Path) -> BinaryIO:
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
    return os.fdopen(os.open(path, flags, 0o600), "r+b")


@contextlib.contextmanager
def _locked(folder: Path, progress: Progress | None) -> Iterator[None]:
    """Hold an index's lock. Meanwhile, pass on the progress of whoever is building it."""
    lock = filelock.FileLock(folder / "lock", mode=0o600)
    while True:
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(_LOOK_SECONDS, poll_interval=0.01)
            break
        try:
            done, total = map(int, (folder / _PROGRESS).read_bytes().split())
        except (OSError, ValueError):
            continue
        if progress:
            progress(done, total)
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[Tables]:
    _open_private(folder / _DATABASE).close()  # SQLite gives its journal the same mode.
    with closing(sqlite3.connect(folder / _DATABASE)) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        if connection.execute("PRAGMA user_version").fetchone()[0] not in (0, VERSION):
            raise Stale
        yield Tables(connection)


def _discard(folder: Path) -> None:
    for name in (f"{_DATABASE}-journal", _DATABASE):
        (folder / name).unlink(missing_ok=True)
