"""A commit as one PostgreSQL statement, so that it takes one round trip.

The server compares and writes by itself, and so holds no lock while a message is on its way.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from toolveto import Changes
from toolveto_store._database import Database, Row
from toolveto_store._tables import OR_OVERWRITE, Rows, Stored, column_text, place_of

if TYPE_CHECKING:
    from toolveto_store._postgresql import Postgresql

# The outcome is null if a written session's row must go, with or without its entries.
_SWAP = f"""
WITH seen (session, space, name, content, expires, alive_at) AS (
    SELECT * FROM unnest(?::text[], ?::text[], ?::text[], ?::text[], ?::float8[], ?::float8[])
), written (session, alive_at, until) AS (
    SELECT * FROM unnest(?::text[], ?::float8[], ?::float8[])
), outcome (is_made) AS (
    SELECT CASE WHEN EXISTS (
        SELECT FROM seen LEFT JOIN LATERAL (
            SELECT content, expires FROM toolveto_entries
            WHERE (session, space, name) = (seen.session, seen.space, seen.name) AND NOT EXISTS (
                SELECT FROM toolveto_sessions
                WHERE session = seen.session AND expires <= seen.alive_at)
            LIMIT 1
        ) AS held ON true
        WHERE (held.content, held.expires) IS DISTINCT FROM (seen.content, seen.expires)
    ) THEN false WHEN NOT EXISTS (
        SELECT FROM written JOIN toolveto_sessions USING (session)
        WHERE expires <= alive_at OR until IS NULL
    ) THEN true END
), kept_alive AS (
    INSERT INTO toolveto_sessions
    SELECT session, until FROM written, outcome WHERE is_made AND until IS NOT NULL
    ON CONFLICT (session) DO UPDATE
    SET expires = greatest(toolveto_sessions.expires, excluded.expires)
), dropped AS (
    DELETE FROM toolveto_entries USING outcome WHERE is_made
    AND (session, space, name) IN (SELECT * FROM unnest(?::text[], ?::text[], ?::text[]))
), put AS (
    INSERT INTO toolveto_entries
    SELECT new.* FROM outcome,
        unnest(?::text[], ?::text[], ?::text[], ?::text[], ?::bool[], ?::float8[]) AS new
    WHERE is_made {OR_OVERWRITE}
)
SELECT is_made FROM outcome"""


def swap(
    database: Database,
    locks: set[str],
    rows: Rows,
    changes: Changes,
    alive_at: Mapping[str, float],
    until: float | None,
) -> bool | None:
    """Whether the commit was made. None if it needs several statements, and nothing was done.

    `alive_at` is when each session must have been alive, and a written one then lives `until`.
    """
    if changes.scanned:
        return None
    seen = []
    for key, entry in changes.seen.items():
        content = expires = None
        if isinstance(entry, Stored) and entry.row:
            *_, content, _, expires = entry.row
        elif entry is not None:
            return None
        seen.append((*place_of(key), content, expires, float(alive_at[key[0][0]])))
    sessions = {session for (session, _), _ in changes.writes if session}
    written = [(column_text(str(each)), float(alive_at[each]), until) for each in sessions]
    dropped, put = rows.encode(changes.writes)
    values = [*_columns(seen, 6), *_columns(written, 3), *_columns(dropped, 3), *_columns(put, 6)]
    [(is_made,)] = cast("Postgresql", database).write(locks, _SWAP, values)
    return cast("bool | None", is_made)


def _columns(rows: Sequence[Row], count: int) -> Iterator[list[object]]:
    return ([row[number] for row in rows] for number in range(count))
