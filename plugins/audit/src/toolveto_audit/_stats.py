"""Totals over records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from toolveto_audit._query import opinions_of


def summarise(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Counts that JSON can hold. Verdicts, tools and rules count decisions, not their results."""
    outcomes: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
    rules: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shadow: defaultdict[str, Counter[str]] = defaultdict(Counter)
    sessions = set()
    first = last = None
    asked = failed = 0
    for record in records:
        outcomes[str(record.get("outcome"))] += 1
        failed += record.get("failed") is True
        if (session := record.get("session")) is not None:
            sessions.add(str(session))
        if isinstance(time := record.get("time"), str):
            first, last = min(first or time, time), max(last or time, time)
        if record.get("event") != "decision":
            continue
        verdict = str(record.get("verdict"))
        verdicts[verdict] += 1
        asked += bool(record.get("asks"))
        tools[str(record.get("tool"))][verdict] += 1
        rules[str(record.get("rule") or "(default)")][verdict] += 1
        for opinion in opinions_of(record, "shadow"):
            shadow[str(opinion.get("rule"))][str(opinion.get("verdict"))] += 1
    return {
        "records": outcomes.total(),
        "first": first,
        "last": last,
        "sessions": len(sessions),
        "decisions": verdicts.total(),
        "asked": asked,
        "failed": failed,
        "verdicts": dict(verdicts.most_common()),
        "outcomes": dict(outcomes.most_common()),
        "tools": _busiest_first(tools),
        "rules": _busiest_first(rules),
        "shadow": _busiest_first(shadow),
    }


def _busiest_first(groups: Mapping[str, Counter[str]]) -> dict[str, dict[str, int]]:
    ordered = sorted(groups.items(), key=lambda group: (-group[1].total(), group[0]))
    return {name: dict(counts) for name, counts in ordered}
