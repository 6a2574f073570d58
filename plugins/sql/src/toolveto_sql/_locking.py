"""Reading the LOCKING clauses that come before a Teradata statement."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from toolveto_sql._lexer import Token
from toolveto_sql._mentions import find_mentions
from toolveto_sql._statement import Name

_SEVERITIES = ("access", "read", "share", "write", "excl", "exclusive", "checksum")
_KEYWORDS = ("row", "table", "view", "database", "for", "in", "mode", "nowait", ".", *_SEVERITIES)
_ACCESS_CLAUSE = re.compile(
    r"(row|((table|view|database) )?name( \. name)?)( for| in)? access( mode)?( nowait)?"
)


class Locks(NamedTuple):
    #: Every clause asks for ACCESS, which holds up no reader or writer.
    only_access: bool
    tables: frozenset[Name]
    table_doubt: str


def read_locks(tokens: Sequence[Token]) -> Locks:
    """The tokens start with LOCK or LOCKING."""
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
