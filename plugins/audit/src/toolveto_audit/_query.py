"""Choosing records, and counting them."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Query:
    """A filter of records. A record must fit one of the values of every field that is set."""

    sessions: tuple[str, ...] = ()
    #: Names, or globs such as `mcp:*`.
    tools: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()
    #: The deciding rule, one that asked, or a shadow rule that spoke.
    rules: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    #: From this time on, and before that one. Both need a time zone.
    since: datetime | None = None
    until: datetime | None = None

    def matches(self, record: Mapping[str, Any]) -> bool:
        return (
            (not self.sessions or record.get("session") in self.sessions)
            and (not self.events or record.get("event") in self.events)
            and (not self.verdicts or self._has_verdict(record))
            and (not self.tools or self._has_tool(record.get("tool")))
            and (not self.rules or self._has_rule(record))
            and (not (self.since or self.until) or self._is_in_time(record.get("time")))
        )

    def _has_verdict(self, record: Mapping[str, Any]) -> bool:
        # Once answered, an ask is recorded as allow or deny.
        was_asked = "ask" in self.verdicts and bool(record.get("asks"))
        return was_asked or record.get("verdict") in self.verdicts

    def _has_tool(self, tool: object) -> bool:
        return isinstance(tool, str) and (
            tool in self.tools or any(fnmatch.fnmatchcase(tool, glob) for glob in self.tools)
        )

    def _has_rule(self, record: Mapping[str, Any]) -> bool:
        opinions = [record, *opinions_of(record, "asks"), *opinions_of(record, "shadow")]
        return any(opinion.get("rule") in self.rules for opinion in opinions)

    def _is_in_time(self, text: object) -> bool:
        try:
            time = datetime.fromisoformat(str(text))
        except ValueError:
            return False
        time = time if time.tzinfo else time.replace(tzinfo=UTC)
        return (not self.since or time >= self.since) and (not self.until or time < self.until)


def opinions_of(record: Mapping[str, Any], field: str) -> list[Mapping[str, Any]]:
    """A record's asks or shadows. A file may have been edited, so nothing is taken on trust."""
    value = record.get(field)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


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
