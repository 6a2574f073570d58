"""Reading tokens where there is no tree: what may be tables, and Teradata's LOCKING clauses."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolveto_sql._lexer import Token, key_at
from toolveto_sql._statement import MOST_PARTS, Name
from toolveto_sql._vocabulary import words

_INTRODUCERS = words("before_described_tables")

_SEVERITIES = ("access", "read", "share", "write", "excl", "exclusive", "checksum")
_KEYWORDS = ("row", "table", "view", "database", "for", "in", "mode", "nowait", ".", *_SEVERITIES)
_ACCESS_CLAUSE = re.compile(
    r"(row|((table|view|database) )?name( \. name)?)( for| in)? access( mode)?( nowait)?"
)


def find_mentions(tokens: Sequence[Token]) -> Iterator[Name]:
    """Every name, for a statement whose grammar is not known well enough to pick out tables."""
    name: Name = ()
    for position, token in enumerate(tokens):
        if token.kind in ("word", "name"):
            qualifiers = name if key_at(tokens, position - 1) == "." else ()
            name = (*qualifiers, *token.text.lower().split("."))[-MOST_PARTS:]
            if key_at(tokens, position + 1) != ".":
                yield name


def find_described(tokens: Sequence[Token]) -> Iterator[Name]:
    """The names in a SHOW, DESCRIBE or PRAGMA, without the words that say what to show."""
    verb = tokens[0].key
    if verb == "pragma":
        start = next(
            (at for at, token in enumerate(tokens) if token.key in ("(", "=")), len(tokens)
        )
        return ((token.text.lower(),) for token in tokens[start:] if token.kind != "symbol")
    start = 1
    if verb == "show":
        start = next((at for at, t in enumerate(tokens) if t.key in _INTRODUCERS), len(tokens))
    if key_at(tokens, start) in _INTRODUCERS and start + 1 < len(tokens):
        start += 1
    return find_mentions(tokens[start:])


class Locks(NamedTuple):
    """What a statement's LOCKING clauses ask for."""

    #: Whether every clause asks for ACCESS, which holds up no reader or writer.
    only_access: bool
    tables: frozenset[Name]
    table_doubt: str


def read_locks(tokens: Sequence[Token]) -> Locks:
    """The clauses in tokens that start with LOCK or LOCKING."""
    clauses: list[list[Token]] = []
    for token in tokens:
        if token.key in ("lock", "locking"):
            clauses.append([])
        else:
            clauses[-1].append(token)
    names = [t for t in tokens if t.key == "." or t.key not in (*_KEYWORDS, "lock", "locking")]
    locks_database = any(token.key == "database" for token in tokens)
    return Locks(
        only_access=all(_ACCESS_CLAUSE.fullmatch(" ".join(map(_shape, c))) for c in clauses),
        tables=frozenset(find_mentions(names)),
        table_doubt="it locks every table of a database" if locks_database else "",
    )


def _shape(token: Token) -> str:
    if token.key in _KEYWORDS:
        return token.key
    return "name" if token.kind in ("word", "name") else token.kind
