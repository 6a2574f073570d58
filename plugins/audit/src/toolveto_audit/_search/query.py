"""Which records are wanted, as a test of one record and as a condition on the index."""

import fnmatch
import functools
import itertools
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

import attrs

from toolveto import ToolvetoError
from toolveto_audit._search import facts
from toolveto_audit._search.facts import Record
from toolveto_audit._search.tables import WORDS, Tables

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
        """Whether one record fits. Every pause counts as `waiting`."""
        return self._fits_fields(record) and (not self.words or bool(self._with_words([record])))

    def select(self, records: Iterable[R]) -> Iterator[R]:
        """The records that `matches` accepts. With `words`, this is the faster way."""
        records = iter(records)
        while batch := list(itertools.islice(records, _BATCH)):
            yield from self._with_words(list(filter(self._fits_fields, batch)))

    def _fits_fields(self, record: Record) -> bool:
        get = record.get
        if (
            (self.events and not _is_among(get("event"), self.events))
            or (self.sessions and not _is_among(get("session"), self.sessions))
            or (self.users and not _is_among(get("user"), self.users))
            or (self.hosts and not _is_among(get("host"), self.hosts))
            or (self.tools and not _is_tool(self, facts.text(get("tool"))))
            or (self.projects and not _is_in(self, facts.text(get("root"))))
        ):
            return False
        if (self.since or self.until) and not self._fits_time(facts.time_of(record)):
            return False
        return not (self.rules or self.verdicts) or self._fits_shape(facts.shape_of(record))

    def _fits_time(self, time: int | None) -> bool:
        return (
            time is not None
            and (not self.since or time >= facts.microseconds(self.since))
            and (not self.until or time < facts.microseconds(self.until))
        )

    def _fits_shape(self, shape: facts.Shape) -> bool:
        if self.rules and shape.rules.isdisjoint(map(facts.text, self.rules)):
            return False
        is_paused = shape.verdict == "ask" and shape.event == "decision"
        return (
            not self.verdicts
            or shape.verdict in self.verdicts
            or (bool(shape.asked_by) and "ask" in self.verdicts)
            or (is_paused and "waiting" in self.verdicts)
        )

    def _with_words(self, records: list[R]) -> list[R]:
        """Those that have the words. SQLite finds them, so that they are split as in the index."""
        if not (records and (phrases := _phrases(self))):
            return records
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(WORDS)
            texts = enumerate(map(facts.words_of, records))
            connection.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)
            found = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid"
            return [records[id] for (id,) in connection.execute(found, (phrases,))]


EVERYTHING = Query()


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
    if phrases := _phrases(query):
        found = "+records.id IN (SELECT rowid FROM words WHERE words MATCH ?)"
        require(found, [phrases])
    return Condition(" AND ".join(terms) or "1", tuple(values))


def _is_among(value: object, wanted: tuple[str, ...]) -> bool:
    return value in wanted or facts.text(value) in map(facts.text, wanted)


def _is_tool(query: Query, tool: str | None) -> bool:
    return tool is not None and (
        tool in query.tools or any(fnmatch.fnmatchcase(tool, glob) for glob in query.tools)
    )


def _is_in(query: Query, root: str | None) -> bool:
    return root is not None and any(map(Path(root).is_relative_to, query.projects))


def _phrases(query: Query) -> str:
    return " ".join(map(_phrase, query.words.split()))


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
