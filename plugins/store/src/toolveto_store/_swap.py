"""A commit as one PostgreSQL statement, so that it takes one round trip.

The server compares and writes by itself, and so holds no lock while a message is on its way.
"""

import math
from collections.abc import Mapping

from toolveto import Changes
from toolveto_store._tables import (
    DELETE,
    GET,
    OR_OVERWRITE,
    Rows,
    Stored,
    column_text,
    place_of,
)

# The server plans a part for each key, so a large commit is quicker as many statements.
_MOST_KEYS = 32

_IS_ABSENT = f"NOT EXISTS ({GET})"
_IS_UNCHANGED = f"EXISTS ({GET} AND content = ? AND expires IS NOT DISTINCT FROM ?)"
_MAY_STAY = "NOT EXISTS (SELECT FROM toolveto_sessions WHERE session = ? AND expires <= ?)"
_KEEP_ALIVE = """INSERT INTO toolveto_sessions SELECT ?, ? FROM outcome WHERE is_made
    ON CONFLICT (session)
    DO UPDATE SET expires = greatest(toolveto_sessions.expires, excluded.expires)"""
_DROP = f"{DELETE} AND (SELECT is_made FROM outcome)"
_PUT = f"""INSERT INTO toolveto_entries SELECT ?, ?, ?, ?, ?, ? FROM outcome WHERE is_made
    {OR_OVERWRITE}"""

#: Some SQL and its parameters.
Part = tuple[str, tuple[object, ...]]


def swap_statement(
    rows: Rows, changes: Changes, alive_at: Mapping[str, float], until: float | None
) -> Part | None:
    """The statement, which answers whether the commit was made. None if it takes several.

    `alive_at` is when each session must have been alive, and a written one then lives `until`.
    The answer is null, and nothing is done, if a written session's row must first be dropped.
    """
    if changes.scanned or max(len(changes.seen), len(changes.writes)) > _MOST_KEYS:
        return None
    unchanged: list[Part] = []
    for key, entry in changes.seen.items():
        session, space, name = place_of(key)
        where = session, space, session, alive_at[key[0][0]], name
        if entry is None:
            unchanged.append((_IS_ABSENT, where))
        elif isinstance(entry, Stored) and entry.row:
            *_, content, _, expires = entry.row
            unchanged.append((_IS_UNCHANGED, (*where, content, expires)))
        else:
            return None

    dropped, put = rows.encode(changes.writes)
    writes: list[Part] = [*((_DROP, each) for each in dropped), *((_PUT, each) for each in put)]
    staying: list[Part] = []
    for session in {session for (session, _), _ in changes.writes if session}:
        name = column_text(str(session))
        # Where sessions do not expire, no row may stay.
        staying.append((_MAY_STAY, (name, math.inf if until is None else alive_at[session])))
        if until is not None:
            writes.append((_KEEP_ALIVE, (name, until)))

    outcome = (
        f"CASE WHEN NOT ({_all_of(unchanged)}) THEN false WHEN {_all_of(staying)} THEN true END"
    )
    steps = "".join(f", write_{number} AS ({sql})" for number, (sql, _) in enumerate(writes))
    values = tuple(value for _, some in (*unchanged, *staying, *writes) for value in some)
    return f"WITH outcome (is_made) AS (SELECT {outcome}){steps} TABLE outcome", values


def _all_of(conditions: list[Part]) -> str:
    return " AND ".join(sql for sql, _ in conditions) or "true"
