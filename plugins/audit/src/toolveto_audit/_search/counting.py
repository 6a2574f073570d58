"""Every count of a log: of its calls, over time, and for each rule."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple, Self

import attrs

from toolveto_audit._search import facts
from toolveto_audit._search.facts import Record, Shape
from toolveto_audit._search.query import EVERYTHING, Query, condition
from toolveto_audit._search.tables import Tables

_SECOND = 1_000_000
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS = (
    *(1, 5, 15),
    *(count * _MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 30, 365, 365_000, 36_500_000)),
)
_KINDS_OF_CALL = ", ".join(f"('{e}', {asked})" for e in facts.ENDINGS.values() for asked in (0, 1))
_PEOPLES_ANSWERS = ("person", facts.ANSWERED)


@attrs.frozen
class Counts:
    """Calls by how they ended. `allowed`, `denied` and `waiting` add up to `calls`."""

    calls: int = 0
    allowed: int = 0
    #: Rejected and timed-out calls too.
    denied: int = 0
    waiting: int = 0
    #: Those of the calls above for which a rule asked.
    asked: int = 0

    @classmethod
    def _of(cls, tallies: Iterable[tuple[str, int, int]]) -> Self:
        totals: Counter[str] = Counter()
        for ending, asked, count in tallies:
            totals.update({"calls": count, ending: count, "asked": count if asked else 0})
        return cls(**totals)


@attrs.frozen
class Chart:
    """Calls over time, in bars of `step` seconds from `start`, in seconds since the epoch."""

    start: int
    step: int
    bars: tuple[Counts, ...]


@attrs.frozen
class RuleCounts:
    """What one rule did, and what became of its asks."""

    rule: str
    #: The calls in which it decided, asked, or spoke as a shadow.
    fired: int = 0
    #: How the calls ended in which it decided or asked.
    allowed: int = 0
    denied: int = 0
    waiting: int = 0
    #: The results that it withheld.
    withheld: int = 0
    asked: int = 0
    approved: int = 0
    rejected: int = 0
    timed_out: int = 0
    #: The asks that an earlier answer settled.
    standing: int = 0
    #: Those of `approved` and `rejected` that are in version 1 records, and so may be standing.
    maybe_standing: int = 0
    #: The seconds that its calls waited for a person or a timeout.
    median_wait: float | None = None
    longest_wait: float | None = None
    total_wait: float = 0.0
    #: What it would have done as a shadow rule, by verdict.
    shadow: Mapping[str, int] = attrs.field(factory=dict, hash=False)


class _Group(NamedTuple):
    """The records that have one shape and one ending."""

    shape: Shape
    ending: str | None
    size: int
    first: int | None
    last: int | None


def count_calls(tables: Tables, query: Query) -> Counts:
    where = condition(query, tables)
    tallies = tables.execute(
        "SELECT ending, asked, count(*) FROM records INDEXED BY calls_by_time "
        f"WHERE ending NOTNULL AND {where.sql} GROUP BY ending, asked",
        where.values,
    )
    return Counts._of(tallies)


def chart(tables: Tables, query: Query, most_bars: int) -> Chart | None:
    where = condition(query, tables)
    calls = f"records INDEXED BY calls_by_time WHERE ending NOTNULL AND {where.sql}"
    first, last = tables.execute(
        f"SELECT min(time), max(time) FROM {calls}", where.values
    ).fetchone()
    if first is None:
        return None
    first, last = first // _SECOND, last // _SECOND
    step = next((each for each in _STEPS if last // each - first // each < most_bars), _STEPS[-1])
    starts = range(first // step * step, last + 1, step)
    # Each count is a range of the index. GROUP BY would sort every call, which takes much longer.
    rows = tables.execute(
        f"WITH bars (start) AS (VALUES {', '.join(f'({each})' for each in starts)}), "
        f"kinds (how, was_asked) AS (VALUES {_KINDS_OF_CALL}) "
        f"SELECT start, how, was_asked, (SELECT count(*) FROM {calls} AND ending = how "
        f"AND asked = was_asked AND time >= start * {_SECOND} "
        f"AND time < (start + {step}) * {_SECOND}) FROM bars, kinds",
        where.values,
    )
    tallies = defaultdict(list)
    for start, ending, asked, count in rows:
        tallies[start].append((ending, asked, count))
    return Chart(starts[0], step, tuple(Counts._of(tallies[start]) for start in starts))


def count_rules(tables: Tables, query: Query) -> list[RuleCounts]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    groups = list(_groups(tables, query))
    for shape, ending, size, _, _ in groups:
        if shape.outcome == "withheld":
            counts[shape.rule]["withheld"] += size
        if ending is None:
            continue
        for rule in shape.rules:
            counts[rule]["fired"] += size
        for rule in {shape.rule, *shape.asked_by}:
            counts[rule][ending] += size
        for rule in shape.asked_by:
            counts[rule].update(dict.fromkeys(["asked", *_answer_columns(shape)], size))
    shadow, waits = _shadow(groups), _waits(tables, query)
    found = [
        RuleCounts(
            rule,
            **counts[rule],
            median_wait=statistics.median(waits[rule]) if waits[rule] else None,
            longest_wait=max(waits[rule], default=None),
            total_wait=round(sum(waits[rule], 0.0), 6),
            shadow=dict(shadow[rule]),
        )
        for rule in {*counts, *shadow}
    ]
    return sorted(found, key=lambda each: (-each.fired, each.rule))


def _answer_columns(shape: Shape) -> Iterator[str]:
    if shape.answer in _PEOPLES_ANSWERS:
        yield "approved" if shape.is_approved else "rejected"
    columns = {"timeout": "timed_out", "standing": "standing", facts.ANSWERED: "maybe_standing"}
    if shape.answer in columns:
        yield columns[shape.answer]


def _waits(tables: Tables, query: Query) -> defaultdict[str, list[float]]:
    where, waits = condition(query, tables), defaultdict(list)
    rows = tables.execute(
        f"SELECT shape, waited FROM records INDEXED BY waits WHERE waited NOTNULL AND {where.sql}",
        where.values,
    )
    for shape, waited in rows:
        for rule in tables.shape(shape).asked_by:
            waits[rule].append(waited / _SECOND)
    return waits


def _shadow(groups: Iterable[_Group]) -> defaultdict[str, Counter[str]]:
    shadow: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for shape, ending, size, _, _ in groups:
        for rule, verdict in shape.shadow if ending else shape.added_shadow:
            shadow[rule][verdict] += size
    return shadow


def _groups(tables: Tables, query: Query) -> Iterator[_Group]:
    where = condition(query, tables)
    for shape, *rest in tables.execute(
        "SELECT shape, ending, count(*), min(time), max(time) FROM records "
        f"INDEXED BY records_by_shape WHERE {where.sql} GROUP BY shape, ending",
        where.values,
    ):
        yield _Group(tables.shape(shape), *rest)


def summary(tables: Tables, query: Query) -> dict[str, Any]:
    groups = list(_groups(tables, query))
    outcomes: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
    rules: defaultdict[str, Counter[str]] = defaultdict(Counter)
    approvers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for shape, ending, size, _, _ in groups:
        verdict = str(shape.verdict)
        outcomes[str(shape.outcome or shape.event)] += size
        if shape.event == "decision":
            verdicts[verdict] += size
        if ending:
            tools[str(shape.tool)][verdict] += size
            rules[shape.rule][verdict] += size
            for name in shape.approvers if shape.answer in _PEOPLES_ANSWERS else ():
                approvers[name]["allow" if shape.is_approved else "deny"] += size
    calls = Counts._of((g.ending, bool(g.shape.asked_by), g.size) for g in groups if g.ending)
    times = [time for each in groups for time in (each.first, each.last) if time is not None]
    return {
        "records": outcomes.total(),
        "first": facts.spell_time(min(times, default=None)),
        "last": facts.spell_time(max(times, default=None)),
        "sessions": _count_sessions(tables, query),
        **attrs.asdict(calls),
        "decisions": verdicts.total(),
        "failed": sum(each.size for each in groups if each.shape.failed),
        "verdicts": dict(verdicts.most_common()),
        "outcomes": dict(outcomes.most_common()),
        "tools": _busiest_first(tools),
        "rules": _busiest_first(rules),
        "shadow": _busiest_first(_shadow(groups)),
        "approvers": _busiest_first(approvers),
    }


def _count_sessions(tables: Tables, query: Query) -> int:
    where = condition(query, tables)
    found = f"WHERE id IN (SELECT origin FROM records NOT INDEXED WHERE {where.sql})"
    every = "SELECT count(DISTINCT session) FROM origins"
    return int(tables.value(every if query == EVERYTHING else f"{every} {found}", *where.values))


def _busiest_first(groups: Mapping[str, Counter[str]]) -> dict[str, dict[str, int]]:
    ordered = sorted(groups.items(), key=lambda group: (-group[1].total(), group[0]))
    return {name: dict(counts) for name, counts in ordered}


def summarise(records: Iterable[Record]) -> dict[str, Any]:
    """Counts that JSON can hold, as `Index.summary` gives them, of records from anywhere."""
    tables = Tables.in_memory()
    with closing(tables.connection):
        tables.add_all(records)
        return summary(tables, EVERYTHING)
