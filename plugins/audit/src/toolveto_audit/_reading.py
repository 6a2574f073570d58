"""Reading a log back from wherever a rule sends it."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs

from toolveto import Rule, Shared
from toolveto_audit._chain import Head, Sealer
from toolveto_audit._diagnosis import Break
from toolveto_audit._kind import Audit
from toolveto_audit._sources import (
    STDIN,
    FileSource,
    Source,
    UnreadableLog,
    index_folder,
    lock_path,
    parse,
    rotated_files,
    trim,
    with_rotated,
)
from toolveto_audit._store_log import StoreLog
from toolveto_audit._verification import Verification, Verifier, check_unfinished_cut

if TYPE_CHECKING:
    from toolveto_audit._search.index import Index

Record = dict[str, Any]
#: A callback that is given a line's file and number.
OnLine = Callable[[str], object] | None
_OpenSources = Callable[[], AbstractContextManager[Sequence[Source]]]

_MOST_PASSES = 20


class Log:
    """A log to read, made by one of the class methods. Only `verify` checks the chain."""

    def __init__(
        self,
        _sources: _OpenSources,
        _index_folder: Path | None,
        _key: str | None = None,
        /,
        *,
        _is_whole: bool = True,
        _is_pruned: bool = False,
        _is_stream: bool = False,
    ) -> None:
        # The sources are listed at each use, since files rotate.
        self._sources = _sources
        #: Where its index is kept, or None if it gets a temporary one.
        self._index_folder = _index_folder
        self._key = _key
        #: Whether it is all of a log, and whether its writer prunes it.
        self._is_whole = _is_whole
        self._is_pruned = _is_pruned
        #: Whether it is in a pipe, which cannot be read again.
        self._is_stream = _is_stream

    @classmethod
    def of_files(cls, *paths: str | os.PathLike[str]) -> Self:
        """The log in just these files, oldest first. `-` is stdin."""
        if not paths:
            raise ValueError("a log needs a file. Give at least one.")
        files = [Path(path) for path in paths]
        is_stream = any(file == STDIN or not file.is_file() for file in files)
        # The only file of a rule's log is that whole log, so it can use the same index.
        is_all = (
            len(files) == 1
            and not is_stream
            and lock_path(files[0]).exists()
            and not rotated_files(files[0])
        )
        return cls(
            lambda: nullcontext([FileSource(file) for file in files]),
            index_folder(files[0]) if is_all else None,
            _is_whole=False,
            _is_stream=is_stream,
        )

    @classmethod
    def with_rotated(cls, path: str | os.PathLike[str]) -> Self:
        """A file, after those that `max_bytes` has moved aside."""
        return cls(lambda: with_rotated(Path(path)), index_folder(Path(path)))

    @classmethod
    def of_recent(cls, path: str | os.PathLike[str]) -> Self:
        """What a `RecentLog` at this path still holds."""
        return cls(lambda: with_rotated(Path(path)), index_folder(Path(path)), _is_pruned=True)

    @classmethod
    def of_rule(cls, rule: Rule, shared: Shared) -> Self:
        """All that an audit rule has written, with its key. `shared` is `guard.shared`."""
        audit = rule.plugin
        if not isinstance(audit, Audit):
            raise TypeError(f"the rule {rule.id} is of kind {rule.kind}. Pass an audit rule.")
        if audit.to == "file":
            path = audit.path_from(rule.folder)
            return cls(
                lambda: with_rotated(path),
                audit.index_folder(rule.folder),
                audit.key,
                _is_pruned=audit.is_pruned,
            )
        if audit.to == "store":
            store = StoreLog(shared, audit.name, Sealer(None))
            return cls(lambda: nullcontext([store]), audit.index_folder(rule.folder), audit.key)
        if audit.to == "nowhere":
            raise UnreadableLog(
                f'{rule.source or rule.id}: to = "nowhere" turns the log off. Remove that rule.'
            )
        raise UnreadableLog(
            f"the rule {rule.id} sends its records to {audit.to}, which cannot be read back. "
            "Name the file in which they were saved."
        )

    def index(self) -> "Index":
        """The means to search and count the log. It reads nothing until it is asked."""
        from toolveto_audit._search.index import Index  # SQLite is slow to import.

        return Index(self._sources, self._index_folder, self._is_stream)

    def records(self, on_skipped: OnLine = None) -> Iterator[Record]:
        """The records, oldest first. `on_skipped` hears of each line that is not one, nor blank."""
        with self._sources() as sources:
            for source in sources:
                for number, line in enumerate(source.lines(), 1):
                    if record := parse(line):
                        yield record
                    elif on_skipped and trim(line):
                        on_skipped(f"{source.name}:{number}")

    def newest_records(self) -> Iterator[Record]:
        """The records, newest first, reading no more than is asked for."""
        with self._sources() as sources:
            for source in reversed(sources):
                yield from filter(None, map(parse, source.newest_lines()))

    def follow(self, after: Record | None, *, pause: float = 0.2) -> Iterator[list[Record]]:
        """For ever, the records added since `after`, and then since each look. Often none."""
        while True:
            added = self._since(after)
            after = added[-1] if added else after
            yield added
            time.sleep(pause)

    def verify(
        self, *, key: str | None = None, heads: Iterable[Head] = (), on_torn: OnLine = None
    ) -> Verification:
        """Check the chain, and that it passes through `heads`, which were saved earlier.

        With a key, every record must be keyed. Raises KeyNeeded if the log is and there is none.
        """
        heads = set(heads)
        for _ in range(_MOST_PASSES):
            start = self._start()
            found = self._verify_once(Sealer(key or self._key), heads, on_torn)
            # A log that was pruned while it was read seems to have a gap.
            if not (found.broken and found.broken.damage == "removed") or self._start() == start:
                break
        if not found.broken and heads and heads <= set(found.pruned_heads):
            raise UnreadableLog(
                f"this log was pruned and now starts at record {found.first}, so the head of "
                f"record {max(heads).seq} cannot be checked. Give a later head, or none."
            )
        return found

    def _verify_once(self, sealer: Sealer, heads: set[Head], on_torn: OnLine) -> Verification:
        with self._sources() as sources:
            own = {source.head() for source in sources if isinstance(source, StoreLog)}
            verifier = Verifier(
                sealer, heads | own, on_torn, is_whole=self._is_whole, is_pruned=self._is_pruned
            )
            found = verifier.verify(sources)
        if found.pruned and not self._is_stream:
            with self._sources() as sources:
                found = check_unfinished_cut(found, sources)
        if not found.broken and not own.isdisjoint(found.pruned_heads):
            message = "the head was set back to a record that was removed"
            return attrs.evolve(
                found, broken=Break("removed", found.first, sources[0].name, message)
            )
        return found

    def _start(self) -> bytes | None:
        """The first line of a whole log."""
        if not self._is_whole:
            return None
        with self._sources() as sources:
            return next((line for source in sources for line in source.lines() if line), None)

    def _since(self, seen: Record | None) -> list[Record]:
        newer = itertools.takewhile(lambda each: _is_newer(each, seen), self.newest_records())
        return list(newer)[::-1]


def _is_newer(record: Record, seen: Record | None) -> bool:
    """Whether a record is later: by number, or by time if the log's numbers began again."""
    if seen is None:
        return True
    seq, seen_seq = record.get("seq"), seen.get("seq")
    if isinstance(seq, int) and isinstance(seen_seq, int) and seq > seen_seq:
        return True
    return str(record.get("time")) > str(seen.get("time"))
