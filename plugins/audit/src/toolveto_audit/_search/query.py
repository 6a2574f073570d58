"""Which records are wanted, and the one SQL condition that chooses them."""

import fnmatch
import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

import attrs

from toolveto import ToolvetoError
from toolveto_audit._search import facts
from toolveto_audit._search.facts import Record
from toolveto_audit._search.tables import Tables

R = TypeVar("R", bound=Record)

_VERDICTS = {
    "allow": "+shape IN (SELECT id FROM shapes WHERE verdict = 'allow')",
    "deny": "+shape IN (SELECT id FROM shapes WHERE verdict = 'deny')",
    # Once answered, an ask is recorded as allow or deny.
    "ask": "+asked OR +shape IN (SELECT id FROM shapes WHERE verdict = 'ask')",
    "waiting": "+ending = 'waiting'",
}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_BATCH = 200

_scratch = threading.local()


class BadQuery(ToolvetoError, ValueError):
    """A time, a verdict or a cursor cannot be used. The message has the cause and the fix."""


@attrs.frozen(kw_only=True)
class Query:
    """A filter of records. A record must fit one of the values of every field that is set."""

    sessions: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    #: Names, or globs such as `mcp:*`.
    tools: tuple[str, ...] = ()
    #: `allow`, `deny`, `ask` (whatever the answer was) or `waiting` (for an answer).
    verdicts: tuple[str, ...] = attrs.field(default=())
    #: The deciding rule, one that asked, or a shadow rule that spoke.
    rules: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    #: The coding agents that made the calls, such as `codex`.
    hosts: tuple[str, ...] = ()
    #: Absolute folders, in or below which the call's project is.
    projects: tuple[str, ...] = ()
    #: From this time on, and before that one. Both need a time zone.
    since: datetime | None = None
    until: datetime | None = None
    #: Whole words, all of which the record must have. `deploy*` is any word that starts so.
    words: str = ""

    @verdicts.validator
    def _check_verdicts(self, _: object, verdicts: tuple[str, ...]) -> None:
        for verdict in verdicts:
            if verdict not in _VERDICTS:
                raise BadQuery(f"{verdict!r} is no verdict. Use one of: {', '.join(_VERDICTS)}.")

    def matches(self, record: Record) -> bool:
        """Whether one record fits. For many, `select` and `Log.index` are faster."""
        return bool(self._fitting([record]))

    def select(self, records: Iterable[R]) -> Iterator[R]:
        """The records that fit, read a batch at a time. Every pause counts as `waiting`."""
        records = iter(records)
        while batch := list(itertools.islice(records, _BATCH)):
            yield from self._fitting(batch)

    def _fitting(self, records: list[R]) -> list[R]:
        if self == EVERYTHING:
            return records
        if getattr(_scratch, "process", None) != os.getpid():
            _scratch.tables, _scratch.process = Tables.in_memory(), os.getpid()
        tables: Tables = _scratch.tables
        try:
            tables.add_all(records, has_words=bool(self.words))
            tables.execute("UPDATE records SET ending = 'waiting' WHERE " + _PAUSED)
            where = condition(self, tables)
            ids = tables.execute(f"SELECT id FROM records WHERE {where.sql}", where.values)
            return [records[id] for (id,) in sorted(ids)]
        finally:
            tables.roll_back()


EVERYTHING = Query()
_PAUSED = "+shape IN (SELECT id FROM shapes WHERE verdict = 'ask' AND event = 'decision')"


class Condition(NamedTuple):
    """A condition on the table `records`, and its parameters."""

    sql: str
    values: tuple[object, ...]


def condition(query: Query, tables: Tables) -> Condition:
    """A query as SQL. Each column has a `+`, so that the caller alone picks the index to scan."""
    terms: list[str] = []
    values: list[object] = []

    def require(term: str, wanted: Iterable[object]) -> None:
        wanted = [facts.text(each) if isinstance(each, str) else each for each in wanted]
        terms.append(term.format(", ".join("?" * len(wanted))))
        values.extend(wanted)

    def fitting(table: str, column: str, fits: Callable[[str], bool]) -> list[str]:
        known = tables.execute(f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOTNULL")
        return [value for (value,) in known if fits(value)]

    of_origin = "+origin IN (SELECT id FROM origins WHERE %s IN ({}))"
    of_shape = "+shape IN (SELECT id FROM shapes WHERE %s IN ({}))"
    for term, wanted in (
        (of_origin % "session", query.sessions),
        (of_origin % "user", query.users),
        (of_origin % "host", query.hosts),
        (of_shape % "event", query.events),
        ("+shape IN (SELECT shape FROM shape_rules WHERE rule IN ({}))", query.rules),
    ):
        if wanted:
            require(term, wanted)
    if query.tools:
        require(of_shape % "tool", fitting("shapes", "tool", functools.partial(_is_tool, query)))
    if query.projects:
        require(of_origin % "root", fitting("origins", "root", functools.partial(_is_in, query)))
    if query.verdicts:
        terms.append(f"({' OR '.join(_VERDICTS[each] for each in sorted({*query.verdicts}))})")
    if query.since:
        require("+time >= ?", [facts.microseconds(query.since)])
    if query.until:
        require("+time < ?", [facts.microseconds(query.until)])
    if words := query.words.split():
        found = "+records.id IN (SELECT rowid FROM words WHERE words MATCH ?)"
        require(found, [" ".join(map(_phrase, words))])
    return Condition(" AND ".join(terms) or "1", tuple(values))


def _is_tool(query: Query, tool: str) -> bool:
    return tool in query.tools or any(fnmatch.fnmatchcase(tool, glob) for glob in query.tools)


def _is_in(query: Query, root: str) -> bool:
    return any(map(Path(root).is_relative_to, query.projects))


def _phrase(word: str) -> str:
    """A word in quotes, so that nothing in it is taken for FTS5's syntax."""
    quoted = facts.spaced(word).replace('"', '""')
    return f'"{quoted}"*' if word.endswith("*") else f'"{quoted}"'


def parse_time(text: str) -> datetime:
    """An ISO date or time (UTC unless it has an offset), an age, `today` or `yesterday`."""
    if (days := _DAYS_AGO.get(text.strip().lower())) is not None:
        day = datetime.now(UTC).astimezone().date() - timedelta(days)
        return datetime.combine(day, datetime.min.time()).astimezone()
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        time = datetime.fromisoformat(text.strip().upper())
    except (ValueError, OverflowError):
        raise BadQuery(
            f"{text!r} is not a time. Write 2026-01-31, 2026-01-31T09:30+01:00, "
            "today, yesterday, or an age such as 15m, 2h or 7d."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
