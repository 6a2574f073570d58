"""Reading a log back, from files or from wherever a rule sends it."""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

from toolveto import Rule, Shared
from toolveto_audit._chain import Head, Sealer
from toolveto_audit._disk import trim
from toolveto_audit._kind import Audit
from toolveto_audit._sources import FileSource, Source, UnreadableLog, with_rotated
from toolveto_audit._store import StoreLog
from toolveto_audit._verification import Verification, Verifier

Record = dict[str, Any]
#: A callback that is given a line's file and number.
OnLine = Callable[[str], object] | None
_OpenSources = Callable[[], AbstractContextManager[Sequence[Source]]]


class Log:
    """A log to read, made by one of the class methods. Only `verify` checks the chain."""

    def __init__(self, _sources: _OpenSources, _key: str | None = None, /) -> None:
        # The sources are listed at each use, since files rotate.
        self._sources = _sources
        self._key = _key

    @classmethod
    def of_files(cls, *paths: str | os.PathLike[str]) -> Self:
        """The log in just these files, oldest first. `-` is stdin."""
        if not paths:
            raise ValueError("a log needs a file. Give at least one.")
        return cls(lambda: nullcontext([FileSource(Path(path)) for path in paths]))

    @classmethod
    def with_rotated(cls, path: str | os.PathLike[str]) -> Self:
        """A file, after those that `max_bytes` has moved aside."""
        return cls(lambda: with_rotated(Path(path)))

    @classmethod
    def of_rule(cls, rule: Rule, shared: Shared) -> Self:
        """All that an audit rule has written, with its key. `shared` is `guard.shared`."""
        audit = rule.plugin
        if not isinstance(audit, Audit):
            raise TypeError(f"the rule {rule.id} is of kind {rule.kind}. Pass an audit rule.")
        if audit.to == "file":
            path = audit.path_from(rule.folder)
            return cls(lambda: with_rotated(path), audit.key)
        if audit.to == "store":
            store = StoreLog(shared, audit.name, Sealer(None))
            return cls(lambda: nullcontext([store]), audit.key)
        raise UnreadableLog(
            f"the rule {rule.id} sends its records to logging, which cannot be read back. "
            "Name the file that its handler writes."
        )

    def records(self, on_skipped: OnLine = None) -> Iterator[Record]:
        """The records, oldest first. `on_skipped` hears of each line that is not one, nor blank."""
        with self._sources() as sources:
            for source in sources:
                for number, line in enumerate(source.lines(), 1):
                    if record := _parse(line):
                        yield record
                    elif on_skipped and trim(line):
                        on_skipped(f"{source.name}:{number}")

    def newest_records(self) -> Iterator[Record]:
        """The records, newest first, reading no more than is asked for."""
        with self._sources() as sources:
            for source in reversed(sources):
                yield from filter(None, map(_parse, source.newest_lines()))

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
        with self._sources() as sources:
            own_heads = [source.head() for source in sources if isinstance(source, StoreLog)]
            return Verifier(Sealer(key or self._key), [*heads, *own_heads], on_torn).verify(sources)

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


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(trim(line).decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and "event" in record else None
