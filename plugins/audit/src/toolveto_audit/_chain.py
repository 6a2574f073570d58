"""How a record is tied to the one before it.

A line is `{"seq":7,"prev":"<hash>",<fields>, "hash":"<hash>"}`. The hash covers every byte before
its comma. Compact JSON has no space before a key, so nothing in a call can pass for that ending.
"""

import hashlib
import hmac
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

PLAIN, KEYED = b', "hash":"', b', "hmac":"'
SEAL_LENGTH = len(PLAIN) + 64 + len(b'"}')
OPENING = b'{"seq":%d,"prev":"%b",'
#: In the first record of a file, so that a file which lost its first lines can be told.
FIRST = b'"first":true,'
#: In the record after a crash: the hash of the torn lines that its writer found.
TORN = b'"torn":"%b",'
#: The last field of a checkpoint, where nothing from a call can stand.
CHECKPOINT = b',"event":"checkpoint"'

_CHECKPOINT = re.compile(
    rb'"through":(\d{1,18}),"through_hash":"([0-9a-f]{64})","through_time":"([\w:.-]+)",'
    rb'"why":"keep_(days|bytes)"' + CHECKPOINT + rb"$"
)
_OPENING = re.compile(rb'\{"seq":([1-9]\d{0,17}),"prev":"([0-9a-f]{64})",')
_SEAL = re.compile(rb', "(?:hash|hmac)":"([0-9a-f]{64})"\}')
_SHORTEST_KEY = 16


class Head(NamedTuple):
    """A record's number and hash, which together stand for the whole log up to it."""

    seq: int
    hash: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str` gives. Raises ValueError."""
        match = re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())
        if not match:
            raise ValueError("a head is a record's number, a colon and 64 hex digits")
        return cls(int(match[1]), match[2].encode())

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash.decode()}"


START = Head(0, b"0" * 64)


class Link(NamedTuple):
    """What a line says of its place in the chain, true or not."""

    before: Head
    head: Head
    #: The rest of the line after `prev`.
    fields: bytes


def read_link(line: bytes) -> Link | None:
    """A line's link, or None unless it begins and ends as a record does."""
    opening, seal = _OPENING.match(line), _SEAL.fullmatch(line[-SEAL_LENGTH:])
    if not (opening and seal):
        return None
    seq = int(opening[1])
    return Link(Head(seq - 1, opening[2]), Head(seq, seal[1]), line[opening.end() :])


Limit = Literal["keep_days", "keep_bytes"]


class Checkpoint(NamedTuple):
    """A record's word that the log up to an earlier one was pruned."""

    through: Head
    #: When that earlier record was written, in ISO 8601.
    through_time: str
    why: Limit

    def fields(self) -> str:
        return (
            f'"through":{self.through.seq},"through_hash":"{self.through.hash.decode()}",'
            f'"through_time":"{self.through_time}","why":"{self.why}"{CHECKPOINT.decode()}'
        )


def read_checkpoint(line: bytes) -> Checkpoint | None:
    """What a line says was pruned, if it is a checkpoint. Its seal is not checked."""
    content = line[:-SEAL_LENGTH]
    if not (content.endswith(CHECKPOINT) and (found := _CHECKPOINT.search(content))):
        return None
    why: Limit = "keep_days" if found[4] == b"days" else "keep_bytes"
    return Checkpoint(Head(int(found[1]), found[2]), found[3].decode(), why)


def read_opening(line: bytes) -> Head | None:
    """The head that a torn line says it follows, with zeros for what is missing."""
    opening = re.match(rb'\{"seq":([1-9]\d{0,17})(?:,"prev":"([0-9a-f]{1,64}))?', line)
    return opening and Head(int(opening[1]) - 1, (opening[2] or b"").ljust(64, b"0"))


def torn_field(fragments: Iterable[bytes]) -> bytes:
    return TORN % hashlib.sha256(b"\n".join(fragments)).hexdigest().encode()


def check_key(key: str) -> None:
    if len(key) < _SHORTEST_KEY:
        raise ValueError(
            f"the key has fewer than {_SHORTEST_KEY} characters, so it could be guessed. "
            "Make one with `openssl rand -hex 32`."
        )


class Sealer:
    """The hash of a log's lines: SHA-256, or HMAC-SHA-256 if there is a key."""

    def __init__(self, key: str | None) -> None:
        self.label = PLAIN if key is None else KEYED
        self._blank = (
            hashlib.sha256()
            if key is None
            else hmac.new(key.encode(errors="surrogateescape"), digestmod="sha256")
        )

    def digest(self, content: bytes) -> bytes:
        state = self._blank.copy()
        state.update(content)
        return state.hexdigest().encode()

    def seal(self, before: Head, fields: bytes) -> tuple[bytes, Head]:
        """The line that follows `before`, without a line ending, and the new head."""
        seq = before.seq + 1
        content = OPENING % (seq, before.hash) + fields
        digest = self.digest(content)
        return b'%b%b%b"}' % (content, self.label, digest), Head(seq, digest)

    def is_intact(self, line: bytes) -> bool:
        return line[-SEAL_LENGTH:] == b'%b%b"}' % (self.label, self.digest(line[:-SEAL_LENGTH]))
