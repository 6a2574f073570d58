"""Reading a log back from wherever a rule sends it, choosing records, and counting them."""

import fnmatch
import itertools
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import attrs

from toolveto import Rule, Shared
from toolveto_audit._chain import Head, Sealer
from toolveto_audit._kind import Audit
from toolveto_audit._sources import FileSource, Source, StoreLog, UnreadableLog, trim, with_rotated
from toolveto_audit._verification import Break, Verification, Verifier

Record = dict[str, Any]
#: A callback that is given a line's file and number.
OnLine = Callable[[str], object] | None
_OpenSources = Callable[[], AbstractContextManager[Sequence[Source]]]


class Log:
    """A log to read, made by one of the class methods. Only `verify` checks the chain."""

    def __init__(self, _sources: _OpenSources, _key: str | None = None, /) -> None:
        # The sources are listed at each use, since files rotate.
        self._sources = _sources
        self._key = _key
        #: Whether it is all of a log, and whether its rule prunes it.
        self._is_whole = True
        self._is_pruned = False

    @classmethod
    def of_files(cls, *paths: str | os.PathLike[str]) -> Self:
        """The log in just these files, oldest first. `-` is stdin."""
        if not paths:
            raise ValueError("a log needs a file. Give at least one.")
        log = cls(lambda: nullcontext([FileSource(Path(path)) for path in paths]))
        log._is_whole = False
        return log

    @classmethod
    def with_rotated(cls, path: str | os.PathLike[str]) -> Self:
        """A file, after those that `max_bytes` has moved aside."""
        return cls(lambda: with_rotated(Path(path)))

    @classmethod
    def of_recent(cls, path: str | os.PathLike[str]) -> Self:
        """What a `RecentLog` at this path still holds."""
        return cls.with_rotated(path)

    @classmethod
    def of_rule(cls, rule: Rule, shared: Shared) -> Self:
        """All that an audit rule has written, with its key. `shared` is `guard.shared`."""
        audit = rule.plugin
        if not isinstance(audit, Audit):
            raise TypeError(f"the rule {rule.id} is of kind {rule.kind}. Pass an audit rule.")
        if audit.to == "file":
            path = audit.path_from(rule.folder)
            log = cls(lambda: with_rotated(path), audit.key)
            log._is_pruned = audit.is_pruned
            return log
        if audit.to == "store":
            store = StoreLog(shared, audit.name, Sealer(None))
            return cls(lambda: nullcontext([store]), audit.key)
        if audit.to == "nowhere":
            raise UnreadableLog(
                f'{rule.source or rule.id}: to = "nowhere" turns the log off. Remove that rule.'
            )
        raise UnreadableLog(
            f"the rule {rule.id} sends its records to {audit.to}, which cannot be read back. "
            "Name the file in which they were saved."
        )

    def records(self, on_skipped: OnLine = None) -> Iterator[Record]:
        """The records, oldest first. `on_skipped` hears of each line that is not one, nor blank."""
        with self._sources() as sources:
            for source in sources:
                for number, line in enumerate(source.lines(), 1):
                    if record := _parse(line):
                        yield record
                    elif on_skipped and trim(line):
                        on_skipped(f"{source.name}:{number}")

    def newest_records(self) -> Iterator[Record]:
        """The records, newest first, reading no more than is asked for."""
        with self._sources() as sources:
            for source in reversed(sources):
                yield from filter(None, map(_parse, source.newest_lines()))

    def follow(self, after: Record | None, *, pause: float = 0.2) -> Iterator[list[Record]]:
        """For ever, the records added since `after`, and then since each look. Often none."""
        while True:
            added = self._since(after)
            after = added[-1] if added else after
            yield added
            time.sleep(pause)

    def verify(
        self, *, key: str | None = None, heads: Iterable[Head] = (), on_torn: OnLine = None
    ) -> Verification:
        """Check the chain, and that it passes through `heads`, which were saved earlier.

        With a key, every record must be keyed. Raises KeyNeeded if the log is and there is none.
        """
        heads = set(heads)
        while True:
            start = self._start()
            found = self._verify_once(Sealer(key or self._key), heads, on_torn)
            # A log that was pruned while it was read seems to have a gap.
            if not (found.broken and found.broken.damage == "removed") or self._start() == start:
                break
        if not found.broken and heads and heads <= set(found.pruned_heads):
            raise UnreadableLog(
                f"this log was pruned and now starts at record {found.first}, so the head of "
                f"record {max(heads).seq} cannot be checked. Give a later head, or none."
            )
        return found

    def _verify_once(self, sealer: Sealer, heads: set[Head], on_torn: OnLine) -> Verification:
        with self._sources() as sources:
            own = {source.head() for source in sources if isinstance(source, StoreLog)}
            verifier = Verifier(
                sealer, heads | own, on_torn, is_whole=self._is_whole, is_pruned=self._is_pruned
            )
            found = verifier.verify(sources)
        if not found.broken and not own.isdisjoint(found.pruned_heads):
            message = "the head was set back to a record that was removed"
            return attrs.evolve(
                found, broken=Break("removed", found.first, sources[0].name, message)
            )
        return found

    def _start(self) -> bytes | None:
        """The first line of a whole log."""
        if not self._is_whole:
            return None
        with self._sources() as sources:
            return next((line for source in sources for line in source.lines() if line), None)

    def _since(self, seen: Record | None) -> list[Record]:
        newer = itertools.takewhile(lambda each: _is_newer(each, seen), self.newest_records())
        return list(newer)[::-1]


def _is_newer(record: Record, seen: Record | None) -> bool:
    """Whether a record is later: by number, or by time if the log's numbers began again."""
    if seen is None:
        return True
    seq, seen_seq = record.get("seq"), seen.get("seq")
    if isinstance(seq, int) and isinstance(seen_seq, int) and seq > seen_seq:
        return True
    return str(record.get("time")) > str(seen.get("time"))


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(trim(line).decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and "event" in record else None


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
    #: The coding agents that made the calls, such as `codex`.
    hosts: tuple[str, ...] = ()
    #: Absolute folders, in or below which the call's project is.
    projects: tuple[str, ...] = ()
    #: From this time on, and before that one. Both need a time zone.
    since: datetime | None = None
    until: datetime | None = None

    def matches(self, record: Mapping[str, Any]) -> bool:
        return (
            (not self.sessions or record.get("session") in self.sessions)
            and (not self.events or record.get("event") in self.events)
            and (not self.hosts or record.get("host") in self.hosts)
            and (not self.projects or self._is_in_project(record.get("root")))
            and (not self.verdicts or self._has_verdict(record))
            and (not self.tools or self._has_tool(record.get("tool")))
            and (not self.rules or self._has_rule(record))
            and (not (self.since or self.until) or self._is_in_time(record.get("time")))
        )

    def _is_in_project(self, root: object) -> bool:
        return isinstance(root, str) and any(map(Path(root).is_relative_to, self.projects))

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


def blocked(records: Iterable[Record]) -> list[Record]:
    """The denials of calls and results, and the last ask of each request that has no answer."""
    found: dict[object, Record] = {}
    for number, record in enumerate(records):
        request = str(record.get("request_id") or "")
        found.pop(request, None)
        if record.get("outcome") in ("denied", "withheld"):
            found[number] = record
        elif record.get("outcome") == "paused":
            found[request or number] = record
    return list(found.values())


def summarise(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Counts that JSON can hold. Verdicts, tools and rules count decisions, not their results.

    A request counts as asked once, however many records it has.
    """
    outcomes: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
    rules: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shadow: defaultdict[str, Counter[str]] = defaultdict(Counter)
    approvers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    sessions, questions = set(), set()
    first = last = None
    failed = 0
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
        if record.get("asks"):
            questions.add(str(record.get("request_id") or record.get("decision_id")))
        if approver := record.get("approver"):
            approvers[str(approver)][verdict] += 1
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
        "asked": len(questions),
        "failed": failed,
        "verdicts": dict(verdicts.most_common()),
        "outcomes": dict(outcomes.most_common()),
        "tools": _busiest_first(tools),
        "rules": _busiest_first(rules),
        "shadow": _busiest_first(shadow),
        "approvers": _busiest_first(approvers),
    }


def _busiest_first(groups: Mapping[str, Counter[str]]) -> dict[str, dict[str, int]]:
    ordered = sorted(groups.items(), key=lambda group: (-group[1].total(), group[0]))
    return {name: dict(counts) for name, counts in ordered}
