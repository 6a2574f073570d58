"""The folders that a client offers a server, which may then start relative paths from them."""

import os
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

import attrs

from toolveto_common.mcp.messages import table_of
from toolveto_common.pending import PendingCall
from toolveto_common.serving.workers import off_loop


def folders_in(answers: Iterable[object]) -> Iterator[str]:
    """The folders in those of a client's answers that are to roots/list."""
    for answer in answers:
        roots = table_of(answer).get("roots")
        for root in roots if isinstance(roots, list) else ():
            if isinstance(uri := table_of(root).get("uri"), str):
                yield _folder_at(uri)


def _folder_at(uri: str) -> str:
    from urllib.request import url2pathname  # Slow to import, and few servers ask for roots.

    # The official filesystem server also takes a bare path, and expands a tilde.
    path = url2pathname(urlsplit(uri).path) if uri.lower().startswith("file:") else uri
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (Links stay.)


async def objection(pending: PendingCall, folders: Iterable[str]) -> str | None:
    """Why a call may not go on, if it was admitted before these folders were known."""
    call, admitted, guard = pending.call, pending.decision, pending.guard
    known = call.context.get("other_cwds", ())
    new = [folder for folder in folders if folder != call.cwd and folder not in known]
    if not new or admitted is None:
        return None
    context = {**call.context, "other_cwds": [*known, *new]}
    now = await guard.acheck(await off_loop(call.args, lambda: attrs.evolve(call, context=context)))
    approved = {ask.rule for ask in admitted.asks}
    if now.verdict != "deny" and approved.issuperset(ask.rule for ask in now.asks):
        return None
    return f"The client's roots change what this call may reach. {now.message}"
