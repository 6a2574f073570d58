"""A sandbox's asks about hosts, as requests in the user's inbox."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator

import attrs

from toolveto import Allow, Decision, Deny
from toolveto_common.hook_inbox import ID_LENGTH, HookInbox

_OPEN_SECONDS = 3600.0


@contextlib.contextmanager
def inbox_asker() -> Iterator[Callable[[Decision], Allow | Deny | str]]:
    """A function for a sandbox's `Needs.ask`. What is unanswered at the end is withdrawn."""
    pending: set[str] = set()

    def ask(decision: Decision) -> Allow | Deny | str:
        from toolveto_approvals.requests import Request

        request = Request.for_call(decision, time.time(), _OPEN_SECONDS)
        found = inbox.open().collect(attrs.evolve(request, id=secrets.token_hex(ID_LENGTH // 2)))
        if isinstance(found, str):
            pending.add(found)
        return found

    with contextlib.closing(HookInbox()) as inbox:
        try:
            yield ask
        finally:
            for request_id in list(pending):
                inbox.open().ledger.withdraw(request_id)
