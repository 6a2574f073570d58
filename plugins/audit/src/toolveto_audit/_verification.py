"""Checking a chain in one pass, in constant memory."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs

from toolveto_audit._chain import (
    CHECKPOINT,
    FIRST,
    KEYED,
    OPENING,
    PLAIN,
    SEAL_LENGTH,
    START,
    Checkpoint,
    Head,
    Sealer,
    read_checkpoint,
    read_link,
    read_opening,
    torn_field,
)
from toolveto_audit._diagnosis import Break, Line, diagnose
from toolveto_audit._sources import KeyNeeded, Source, trim
from toolveto_audit._store_log import StoreLog

# Each torn line is a crash of its own, so more than this in a row are not taken for crashes.
_MOST_TEARS_IN_A_ROW = 1000


@attrs.frozen
class Verification:
    """What `Log.verify` found. The log is whole if `broken` is None."""

    #: How many records were good, up to any break.
    records: int
    #: The last of them.
    head: Head
    #: How many lines a crash or a full disk tore.
    torn: int
    keyed: bool
    broken: Break | None
    #: The checkpoint that reaches furthest, if the log has been pruned.
    pruned: Checkpoint | None = None
    #: The saved heads that could not be checked, since their records were pruned.
    pruned_heads: tuple[Head, ...] = ()

    @property
    def first(self) -> int:
        """The first record's number. If it is above 1, earlier ones were not checked."""
        return self.head.seq - self.records + 1


class _Broken(Exception):
    def __init__(self, found: Break) -> None:
        self.found = found


class Verifier:
    """One pass over a log's sources. Only a line that is not simply the next record is parsed.

    If the sources are all of a log (`is_whole`) that is pruned, a checkpoint must account for
    every record before the first. `is_pruned` says that it is, even if no checkpoint is left.
    """

    def __init__(
        self,
        sealer: Sealer,
        saved: Iterable[Head],
        on_torn: Callable[[str], object] | None,
        *,
        is_whole: bool = False,
        is_pruned: bool = False,
    ) -> None:
        self._is_whole = is_whole
        self._is_pruned = is_pruned
        self._checkpoint: Checkpoint | None = None
        self._first: Line | None = None
        #: Whether the first record is not the one with which its file began.
        self._starts_midway = False
        self._older_heads: list[Head] = []
        self._sealer = sealer
        self._saved = sorted(set(saved), reverse=True)
        self._on_torn = on_torn
        self._head = START
        self._start = 1
        self._last: Line | None = None
        self._fragments: list[Line] = []
        self._torn = 0
        self._rest: Iterator[Line] = iter(())

    def verify(self, sources: Sequence[Source]) -> Verification:
        broken = None
        try:
            for position, source in enumerate(sources):
                self._walk(source, sources[position + 1 :])
            self._check_start()
            self._check_end(sources[-1].name)
        except _Broken as error:
            broken = error.found
        records, keyed = self._head.seq - self._start + 1, self._sealer.label == KEYED
        pruning = self._checkpoint, tuple(self._older_heads)
        return Verification(records, self._head, self._torn, keyed, broken, *pruning)

    def _walk(self, source: Source, later: Sequence[Source]) -> None:
        lines = _numbered(source)
        self._rest = itertools.chain(
            _placed(source, lines), *(_placed(each, _numbered(each)) for each in later)
        )
        number = 0
        for number, text in lines:
            self._take(Line(source.name, number, trim(text)))
            if self._last and not self._fragments:
                number, text = self._run(source.name, lines, number)
                self._take(Line(source.name, number, trim(text)))
        if self._fragments:
            # No record vouches for these, so they must look just as a crash leaves a file.
            self._accept_fragments(self._fragments[-1].number == number, ())

    def _run(self, name: str, lines: Iterator[tuple[int, bytes]], at: int) -> tuple[int, bytes]:
        """Pass over good records quickly, and return the line after them, if any."""
        digest, label = self._sealer.digest, self._sealer.label
        seq, previous = self._head
        stop_at = self._saved[-1].seq - 1 if self._saved else None
        good, stopped = None, None
        for item in lines:
            text = item[1]
            if seq == stop_at or not text.startswith(OPENING % (seq + 1, previous)):
                stopped = item
                break
            actual = digest(text[:-SEAL_LENGTH])
            is_intact = text.endswith(b'%b%b"}' % (label, actual))
            if not is_intact or text.endswith(CHECKPOINT, 0, -SEAL_LENGTH):
                stopped = item
                break
            seq, previous, good = seq + 1, actual, item
        if good:
            self._head, self._last = Head(seq, previous), Line(name, *good)
        return stopped or (good[0] if good else at, b"")

    def _take(self, line: Line) -> None:
        if not line.text:
            return
        link = read_link(line.text)
        if link is None:
            self._fragments.append(line)
            if len(self._fragments) > _MOST_TEARS_IN_A_ROW:
                self._accept_fragments(False, ())
            return
        if self._last is None:
            self._require_key(line)
            self._first = line
            if link.fields.startswith(FIRST):
                self._begin_after(link.before)
            elif link.before.seq and not self._fragments and self._sealer.is_intact(line.text):
                self._begin_after(link.before)
                self._starts_midway = True
        follows = link.before == self._head and self._sealer.is_intact(line.text)
        if self._fragments:
            mark = torn_field(fragment.text for fragment in self._fragments)
            is_named = link.fields.removeprefix(FIRST).startswith(mark)
            self._accept_fragments(is_named and link.before == self._head, [line])
        if not follows:
            raise self._broken_at(line, ())
        self._head, self._last = link.head, line
        if (found := read_checkpoint(line.text)) and found.through.seq > self._pruned_through:
            self._checkpoint = found
        self._check_saved(line.place)

    @property
    def _pruned_through(self) -> int:
        return self._checkpoint.through.seq if self._checkpoint else 0

    def _check_start(self) -> None:
        """Require a checkpoint for the records before the first, where one is owed."""
        start, due = self._start, self._pruned_through + 1
        link = read_link(self._first.text) if self._first else None
        if self._first is None or link is None:
            return
        if start == due and self._checkpoint and self._checkpoint.through != link.before:
            raise _Broken(_foreign(self._checkpoint, self._first.place))
        if start <= due:
            return
        if self._starts_midway or (self._is_whole and (self._is_pruned or self._checkpoint)):
            gone = f"record {due} was" if start == due + 1 else f"records {due} to {start - 1} were"
            unlike = ", and not by pruning" if self._is_pruned or self._checkpoint else ""
            message = f"{gone} removed before this line{unlike}"
            raise _Broken(Break("removed", due, self._first.place, message))
        if self._older_heads:
            seq = self._older_heads[0].seq
            message = (
                f"the saved head is record {seq}, but the log starts at {start}: "
                "the records between were removed, or their files were not given"
            )
            raise _Broken(Break("removed", seq + 1, self._first.place, message))

    def _require_key(self, line: Line) -> None:
        if self._sealer.label == PLAIN and line.text[-SEAL_LENGTH:].startswith(KEYED):
            raise KeyNeeded(f"{line.place}: the record has an HMAC, so verifying needs its key.")

    def _begin_after(self, head: Head) -> None:
        if head.seq:
            self._head, self._start = head, head.seq + 1

    def _accept_fragments(self, is_vouched_for: bool, after: Iterable[Line]) -> None:
        fragments, self._fragments = self._fragments, []
        # Alone in a rotated file, a fragment has only its own word for where the chain stood.
        head = self._head if self._last else read_opening(fragments[0].text) or self._head
        if not (is_vouched_for and all(_could_be_torn(each.text, head) for each in fragments)):
            raise self._broken_at(fragments[0], [*fragments[1:], *after])
        self._torn += len(fragments)
        if self._on_torn:
            for fragment in fragments:
                self._on_torn(fragment.place)

    def _check_saved(self, place: str) -> None:
        while self._saved and self._saved[-1].seq <= self._head.seq:
            saved = self._saved.pop()
            if saved.seq < self._start - 1 and saved != START:
                self._older_heads.append(saved)
                continue
            link = read_link(self._last.text) if self._last else None
            if saved not in (START, self._head, link and link.before):
                message = f"record {saved.seq} is not the saved head: it or one before was changed"
                raise _Broken(Break("changed", saved.seq, place, message))

    def _check_end(self, name: str) -> None:
        if self._saved and (wanted := self._saved[0].seq) > self._head.seq:
            due = self._head.seq + 1
            gone = f"record {due} was" if wanted == due else f"records {due} to {wanted} were"
            raise _Broken(Break("removed", due, name, f"{gone} removed from the end"))

    def _broken_at(self, line: Line, read_already: Iterable[Line]) -> _Broken:
        rest = itertools.chain(read_already, self._rest)
        link, first, last = read_link(line.text), self._first, self._last
        if self._starts_midway and first and last and link and link.head.seq < self._start:
            # An earlier record is still here, so the fault is in the line that came first.
            rest = itertools.chain([last] if last is not first else [], [line], rest)
            return _Broken(
                diagnose(first, rest, last=None, head=START, start=1, sealer=self._sealer)
            )
        return _Broken(
            diagnose(
                line, rest, last=self._last, head=self._head, start=self._start, sealer=self._sealer
            )
        )


def check_unfinished_cut(found: Verification, sources: Sequence[Source]) -> Verification:
    """Compare the checkpoint with the record that it names, if that is still in the log."""
    if found.broken or not found.pruned or found.first > found.pruned.through.seq:
        return found
    through = found.pruned.through
    for source in sources:
        for line in _placed(source, _numbered(source)):
            if (link := read_link(line.text)) and link.head.seq >= through.seq:
                # A later record comes first if the cut has been finished meanwhile.
                if link.head == through or link.head.seq > through.seq:
                    return found
                return attrs.evolve(found, broken=_foreign(found.pruned, line.place))
    return attrs.evolve(found, broken=_foreign(found.pruned, sources[-1].name))


def _foreign(checkpoint: Checkpoint, place: str) -> Break:
    seq = checkpoint.through.seq
    message = f"the checkpoint names a record {seq} of another log, so it accounts for none here"
    return Break("changed", seq, place, message)


def _numbered(source: Source) -> Iterator[tuple[int, bytes]]:
    return enumerate(source.lines(), source.first_number() if isinstance(source, StoreLog) else 1)


def _placed(source: Source, lines: Iterable[tuple[int, bytes]]) -> Iterator[Line]:
    name = source.name
    return (Line(name, number, trim(text)) for number, text in lines)


def _could_be_torn(text: bytes, head: Head) -> bool:
    """Whether this is the record after `head`, cut short."""
    text = text.rstrip(b"\0")  # What some file systems leave after a power cut.
    opening = OPENING % (head.seq + 1, head.hash)
    if text[: len(opening)] != opening[: len(text)]:
        return False
    if any(0 <= text.find(label) <= len(text) - SEAL_LENGTH for label in (PLAIN, KEYED)):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return True
    return False
