"""What happened to a log at the line where its chain breaks."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import attrs

from toolveto_audit._chain import (
    KEYED,
    PLAIN,
    SEAL_LENGTH,
    Head,
    Link,
    Sealer,
    read_link,
)

Damage = Literal["changed", "removed", "inserted", "moved", "unkeyed"]


class Line(NamedTuple):
    """A line of a log, and where it is."""

    source: str
    number: int
    text: bytes

    @property
    def place(self) -> str:
        return f"{self.source}:{self.number}"


@attrs.frozen
class Break:
    """The first place where a log is not what was written."""

    damage: Damage
    #: The record's number. For an inserted line, that of the record that belongs there.
    seq: int
    #: The file and the line.
    place: str
    message: str


@attrs.define
class _Sequel:
    """What the rest of the log shows about a suspect line."""

    #: Where the record that should have come instead is, and whether it is the very next.
    expected: str | None = None
    expected_is_next: bool = False
    has_records: bool = False
    has_successor: bool = False
    has_predecessor: bool = False
    has_same_number: bool = False


def diagnose(
    line: Line, rest: Iterable[Line], *, last: Line | None, head: Head, start: int, sealer: Sealer
) -> Break:
    """The break at a bad line.

    `last` is the last good record, `head` its head, and `start` the first record's number.
    """
    link, due = read_link(line.text), head.seq + 1
    if link and sealer.label == KEYED and line.text[-SEAL_LENGTH:].startswith(PLAIN):
        message = f"record {link.head.seq} has no HMAC: it was written or rewritten without the key"
        return Break("unkeyed", link.head.seq, line.place, message)
    if link and not sealer.is_intact(line.text):
        link = None
    sequel = _read_sequel(rest, head, link, sealer)
    inserted = Break("inserted", due, line.place, f"a line was inserted before record {due}")
    if link is None:
        if sequel.expected:
            return inserted
        if not sequel.has_records and b'"seq"' not in line.text and b'"prev"' not in line.text:
            return attrs.evolve(inserted, message="a line that is not a record was inserted")
        may_be_key = sealer.label == KEYED and not last and not sequel.has_records
        message = f"record {due} was changed{', or the key is wrong' if may_be_key else ''}"
        return Break("changed", due, line.place, message)
    if link.head.seq > due:
        return _too_early(line, link, due, sequel) or inserted
    if link.head.seq < start:
        message = f"record {link.head.seq} was moved, or the files are not given oldest first"
        return Break("moved", link.head.seq, line.place, message)
    if sequel.expected and (link.head == head or not sequel.has_successor):
        return inserted
    return _other_history(line, link, last, head, sequel) or inserted


def _read_sequel(rest: Iterable[Line], head: Head, suspect: Link | None, sealer: Sealer) -> _Sequel:
    sequel = _Sequel()
    for line in rest:
        if not (sealer.is_intact(line.text) and (link := read_link(line.text))):
            continue
        if link.before == head and not sequel.expected:
            sequel.expected, sequel.expected_is_next = line.place, not sequel.has_records
        sequel.has_records = True
        if suspect:
            sequel.has_successor |= link.before == suspect.head
            sequel.has_predecessor |= link.head == suspect.before
            sequel.has_same_number |= link.head.seq == suspect.head.seq
    return sequel


def _too_early(line: Line, link: Link, due: int, sequel: _Sequel) -> Break | None:
    """The break at a sound record with a later number than is due. None if it was inserted."""
    seq = link.head.seq
    if not sequel.expected:
        gone = f"record {due} was" if seq == due + 1 else f"records {due} to {seq - 1} were"
        return Break("removed", due, line.place, f"{gone} removed before this line")
    if sequel.expected_is_next and (sequel.has_same_number or not sequel.has_predecessor):
        return None
    if sequel.expected_is_next and seq > due + 1:
        return Break("moved", seq, line.place, f"record {seq} was moved here, before record {due}")
    return Break("moved", due, line.place, f"record {due} was moved from here to {sequel.expected}")


def _other_history(
    line: Line, link: Link, last: Line | None, head: Head, sequel: _Sequel
) -> Break | None:
    """The break at a sound record that follows another than the last, so was hashed again."""
    seq = link.head.seq
    if seq == head.seq + 1:
        if last is None or (sequel.has_records and not sequel.has_successor):
            return Break("changed", seq, line.place, f"record {seq} was changed")
        message = f"record {head.seq} was changed and hashed again: the next names another hash"
        return Break("changed", head.seq, last.place, message)
    if link.head == head or sequel.expected or last is None:
        return None
    if seq == 1:
        message = f"a new chain was inserted after record {head.seq}; verify it on its own"
        return Break("inserted", head.seq + 1, line.place, message)
    if seq == head.seq and sequel.has_successor:
        return Break("inserted", seq, last.place, f"a line was inserted before record {seq}")
    return None
