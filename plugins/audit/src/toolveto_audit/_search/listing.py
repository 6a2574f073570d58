"""A log's records and calls, a page at a time."""

import re
from typing import Any

import attrs

from toolveto_audit._search import facts
from toolveto_audit._search.query import BadQuery, Query, condition
from toolveto_audit._search.tables import Tables

# What each kind of list holds, as a condition on the table `records`.
RECORDS = "1"
CALLS = "+ending NOTNULL"
BLOCKED = (
    "+ending IN ('denied', 'waiting') "
    "OR +shape IN (SELECT id FROM shapes WHERE outcome = 'withheld')"
)
TIMELINE = f"{CALLS} OR +shape IN (SELECT id FROM shapes WHERE event IN ('stop', 'revocation'))"

_LAST_ID = 2**63 - 1


@attrs.frozen
class Entry:
    """A record, and what the rest of the log adds to it. A call's record is its last decision."""

    id: int
    record: dict[str, Any] = attrs.field(hash=False)
    #: Seconds since the epoch.
    time: float | None
    #: `allowed`, `denied` or `waiting`. None for a record that is not a call's last decision.
    ending: str | None
    asked_by: tuple[str, ...]
    #: As in a record, or `answered` if version 1 did not say whether the answer was standing.
    answer: str | None
    #: Whether the answer was yes. Another rule, such as a quota, may still have denied the call.
    is_approved: bool
    #: The seconds that the call waited for a person or a timeout.
    waited: float | None
    #: The record of the call's result.
    result: dict[str, Any] | None = attrs.field(hash=False)

    @property
    def asked(self) -> bool:
        return bool(self.asked_by)


@attrs.frozen
class Page:
    """Some entries, and the cursor for those that follow, if any do."""

    entries: tuple[Entry, ...]
    next: str | None


def page(
    tables: Tables, kind: str, query: Query, cursor: str | None, limit: int, newest_first: bool
) -> Page:
    if cursor and not re.fullmatch(r"[0-9]{1,18}", cursor):
        raise BadQuery(f"{cursor[:40]!r} is no cursor. Pass the one that came with the last page.")
    if limit < 1:
        raise BadQuery("a page's limit must be 1 or more.")
    beyond, order, start = ("<", "DESC", _LAST_ID) if newest_first else (">", "ASC", 0)
    where = condition(query, tables)
    rows = tables.execute(
        "SELECT id, shape, time, ending, waited FROM records NOT INDEXED "
        f"WHERE id {beyond} ? AND ({kind}) AND {where.sql} ORDER BY id {order} LIMIT ?",
        (int(cursor) if cursor else start, *where.values, min(limit + 1, _LAST_ID)),
    ).fetchall()
    entries = tuple(
        Entry(
            id,
            _with_arguments(tables, id) if kind == BLOCKED else tables.record(id),
            None if time is None else time / 1e6,
            ending,
            tables.shape(shape).asked_by,
            tables.shape(shape).answer,
            tables.shape(shape).is_approved,
            None if waited is None else waited / 1e6,
            _result(tables, id) if ending == "allowed" and kind != RECORDS else None,
        )
        for id, shape, time, ending, waited in rows[:limit]
    )
    return Page(entries, str(entries[-1].id) if len(rows) > limit else None)


def pruned_until(tables: Tables) -> str | None:
    id = tables.value(
        "SELECT max(id) FROM records INDEXED BY records_by_shape "
        "WHERE shape IN (SELECT id FROM shapes WHERE event = 'checkpoint')"
    )
    return None if id is None else facts.text(tables.record(id).get("through_time"))


def _with_arguments(tables: Tables, id: int) -> dict[str, Any]:
    """A record, with its decision's arguments if it is a result that does not repeat them."""
    record = tables.record(id)
    if "args" in record:
        return record
    first = "SELECT min(id) FROM lines WHERE decision = (SELECT decision FROM lines WHERE id = ?)"
    return record | {"args": tables.record(tables.value(first, id) or id).get("args")}


def _result(tables: Tables, call: int) -> dict[str, Any] | None:
    id = tables.value(
        "SELECT max(lines.id) FROM lines CROSS JOIN records USING (id) "
        "CROSS JOIN shapes ON shapes.id = shape "
        "WHERE decision = (SELECT decision FROM lines WHERE id = ?) AND event = 'result'",
        call,
    )
    return None if id is None else tables.record(id)
