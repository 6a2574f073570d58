"""The names by which a client knows servers' tasks and resources."""

import re
from collections.abc import Callable

from toolveto_common.mcp.messages import Message, table_of

_QUALIFIED = "toolveto://"
_RELATED_TASK = "io.modelcontextprotocol/related-task"
_MOST_URIS = 100_000
_has_scheme = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:").match


def with_task_ids(body: Message, change: Callable[[str], str]) -> Message:
    """A message's params or result, with the id of each task that it names changed."""

    def changed(task: object) -> object:
        id = table_of(task).get("taskId")
        return {**table_of(task), "taskId": change(id)} if isinstance(id, str) else task

    body = table_of(changed(body))
    if "task" in body:
        body = {**body, "task": changed(body["task"])}
    if _RELATED_TASK in (meta := table_of(body.get("_meta"))):
        body = {**body, "_meta": {**meta, _RELATED_TASK: changed(meta[_RELATED_TASK])}}
    return body


class Claims:
    """Which servers have offered each resource.

    A URI stays as it is while one server alone claims it, since clients open some URIs themselves.
    Claims outlast their server, so that another cannot take its URIs while it is down.
    """

    def __init__(self) -> None:
        self._uris: dict[str, set[str]] = {}
        #: The fixed start of each of a server's templates.
        self._starts: dict[str, set[str]] = {}

    def add(self, prefix: str, uri: str) -> None:
        """Note a server's claim to a URI, or to all that a template may stand for."""
        start, brace, _ = uri.partition("{")
        claimed = (self._starts if brace else self._uris).setdefault(prefix, set())
        if len(claimed) < _MOST_URIS and not _is_too_wide(uri):
            claimed.add(start)

    def owners(self, uri: str) -> set[str]:
        found = {prefix for prefix, uris in self._uris.items() if uri in uris}
        return found | {p for p, starts in self._starts.items() if uri.startswith(tuple(starts))}

    def shown(self, prefix: str, uri: str) -> str:
        """A server's URI or template for the client, which leads back to that server alone."""
        if self.owners(uri) - {prefix} or uri.startswith(_QUALIFIED) or _is_too_wide(uri):
            return qualified(prefix, uri)
        self.add(prefix, uri)
        return uri


def _is_too_wide(uri: str) -> bool:
    """Whether a template leaves its scheme open, and so could stand for any server's URIs."""
    return "{" in uri and not _has_scheme(uri)


def qualified(prefix: str, uri: str) -> str:
    return f"{_QUALIFIED}{prefix}/{uri}"


def unqualified(uri: str) -> tuple[str | None, str]:
    """The prefix of the server that a URI names, if any, and that server's own URI."""
    if not uri.startswith(_QUALIFIED):
        return None, uri
    prefix, _, own = uri.removeprefix(_QUALIFIED).partition("/")
    return prefix, own
