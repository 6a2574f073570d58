"""The inbox's routes for the audit log. Each asks the log's index, as the CLI does."""

from __future__ import annotations

import asyncio
import itertools
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import attrs
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from toolveto import Guard, Rule
from toolveto_approvals.requests import Person
from toolveto_audit import BadQuery, Index, Log, Query, parse_time
from toolveto_common import default_log
from toolveto_common.answering import written_rules
from toolveto_common.audit_export import export
from toolveto_common.serving.messages import json_response
from toolveto_common.serving.workers import in_thread
from toolveto_server._inbox.audit_rows import call_row, rule_rows

_PAGE_ROWS = 100
_RECENT_CALLS = 8
#: How long a request with `progress` waits for the index before it is told how far that is.
_PATIENCE_SECONDS = 0.5
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
_NO_LOG: dict[str, Any] = {"logs": [], "log": None, "found": 0, "decisions": [], "chart": None}


class OpenLog:
    """A log's index, and the one thread that brings it up to date for all who wait."""

    def __init__(self, log: Log) -> None:
        self.index: Index = log.index()
        self.progress = {"done": 0, "total": 0}
        self._refreshing: asyncio.Future[None] | None = None

    async def catch_up(self, timeout: float | None) -> bool:
        """Whether the index was brought up to date in time. Waiting takes up no thread."""
        if self._refreshing is None or self._refreshing.done():
            done = Future[None]()
            self._refreshing = asyncio.wrap_future(done)
            # A daemon, so that stopping the server does not wait for a first build.
            threading.Thread(target=self._refresh, args=(done,), daemon=True).start()
        finished, _ = await asyncio.wait([self._refreshing], timeout=timeout)
        for refreshed in finished:
            refreshed.result()
        return bool(finished)

    def _refresh(self, done: Future[None]) -> None:
        self.progress = {"done": 0, "total": 0}
        try:
            self.index.refresh(self._note_progress)
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    def _note_progress(self, done: int, total: int) -> None:
        self.progress = {"done": done, "total": total}


@attrs.frozen
class Search:
    """One request: its parameters, and the log that it reads. Two logs may record one call."""

    parameters: QueryParams
    logs: list[str]
    name: str
    log: OpenLog
    is_hooks_log: bool

    @property
    def cursor(self) -> str | None:
        return self.parameters.get("cursor") or None

    def query(self) -> Query:
        since, until = (self.parameters.get(name) for name in ("since", "until"))
        return Query(
            sessions=self._values("session"),
            users=self._values("user"),
            tools=self._values("tool"),
            rules=self._values("rule"),
            verdicts=self._values("verdict"),
            since=parse_time(since) if since else None,
            until=parse_time(until) if until else None,
            words=self.parameters.get("q", ""),
        )

    def respond(self, **fields: Any) -> Response:
        source = {"logs": self.logs, "log": self.name, "is_hooks_log": self.is_hooks_log}
        return json_response(source | fields)

    def _values(self, name: str) -> tuple[str, ...]:
        return tuple(filter(None, self.parameters.getlist(name)))


class AuditRoutes:
    """The routes that search, count and export the audit log."""

    def __init__(self, guard: Guard, audit_rules: Callable[[], Iterable[Rule]]) -> None:
        self._guard = guard
        self._audit_rules = audit_rules
        #: By name, with the rule that each was opened for. The hooks' log has none.
        self._open: dict[str, tuple[Rule | None, OpenLog]] = {}
        self._opening = threading.Lock()

    def routes(self) -> list[Route]:
        answers = {
            "/audit": _calls,
            "/audit/timeline": _timeline,
            "/audit/rules": self._rules,
            "/audit/export": _export,
            "/recent": _recent,
        }
        return [Route(path, self._endpoint(answer)) for path, answer in answers.items()]

    def _endpoint(
        self, answer: Callable[[Search], Response]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(http: Request) -> Response:
            search = await in_thread(self._search, http.query_params, http.user)
            if search is None and answer is _export:
                raise HTTPException(404, "there is no log to export. Add an audit rule.")
            if search is None:
                return json_response(_NO_LOG)
            patience = _PATIENCE_SECONDS if http.query_params.get("progress") else None
            if not await search.log.catch_up(patience):
                return search.respond(indexing=search.log.progress)
            try:
                return await in_thread(answer, search)
            except BadQuery as error:
                raise HTTPException(400, str(error)) from None

        return endpoint

    def _search(self, parameters: QueryParams, person: Person) -> Search | None:
        rules: dict[str, Rule | None] = {rule.id: rule for rule in self._audit_rules()}
        # The hooks' log has all of this account's projects, so it is not for a team's tokens.
        if not person.is_proven and default_log.path().parent.is_dir():
            rules.setdefault(default_log.NAME, None)
        name = parameters.get("log") or next(iter(rules), None)
        if name is None:
            return None
        if name not in rules:
            raise HTTPException(404, f"no audit rule has the id {name!r}. Leave out `log`.")
        rule = rules[name]
        return Search(parameters, list(rules), name, self._opened(name, rule), rule is None)

    def _opened(self, name: str, rule: Rule | None) -> OpenLog:
        with self._opening:
            if name not in self._open or self._open[name][0] is not rule:
                shared = self._guard.shared
                log = Log.of_rule(rule, shared) if rule else Log.of_recent(default_log.path())
                self._open[name] = rule, OpenLog(log)
            return self._open[name][1]

    def _rules(self, search: Search) -> Response:
        counts = search.log.index.rules(search.query())
        return search.respond(rules=rule_rows(counts, written_rules(self._guard)))


def _calls(search: Search) -> Response:
    index, query = search.log.index, search.query()
    page = index.calls(query, search.cursor, _PAGE_ROWS, newest_first=True)
    counts, chart = index.counts(query), index.chart(query)
    return search.respond(
        found=counts.calls,
        counts=attrs.asdict(counts),
        chart=chart and attrs.asdict(chart),
        decisions=list(map(call_row, page.entries)),
        pruned_until=None if page.entries else index.pruned_until(),
        next=page.next,
    )


def _timeline(search: Search) -> Response:
    index, session = search.log.index, search.parameters.get("session")
    if not session:
        raise HTTPException(400, "a timeline is of one session. Give `session`.")
    page = index.timeline(session, search.cursor, _PAGE_ROWS)
    return search.respond(
        counts=attrs.asdict(index.counts(Query(sessions=(session,)))),
        records=list(map(call_row, page.entries)),
        pruned_until=None if page.entries else index.pruned_until(),
        next=page.next,
    )


def _recent(search: Search) -> Response:
    query = Query(sessions=(search.parameters.get("session", ""),))
    page = search.log.index.calls(query, None, _RECENT_CALLS, newest_first=True)
    return search.respond(decisions=list(map(call_row, page.entries)))


def _export(search: Search) -> Response:
    index, layout = search.log.index, search.parameters.get("format", "jsonl")
    if layout not in _MEDIA_TYPES:
        raise HTTPException(400, f"format must be one of: {', '.join(_MEDIA_TYPES)}.")
    texts: Iterator[str] = export(index.every(index.calls, search.query()), layout)
    # The first piece is read now, while a fault can still be answered with its own status.
    started = itertools.chain([next(texts, "")], texts)
    headers = {"Content-Disposition": f'attachment; filename="audit.{layout}"'}
    return StreamingResponse(started, headers=headers, media_type=_MEDIA_TYPES[layout])
