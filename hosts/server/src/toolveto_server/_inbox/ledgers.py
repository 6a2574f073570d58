"""The requests that one person sees: the policy's, and for the local user those of hooks too."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from toolveto import Guard
from toolveto_approvals.inbox import Inbox
from toolveto_approvals.ledger import Ledger
from toolveto_approvals.requests import CannotAnswer, Person, Request, Status
from toolveto_common.hook_inbox import HookInbox, is_from_hook
from toolveto_common.origins import Ancestry, sign_of_agent


class Held(NamedTuple):
    """A request, and the ledger that holds it."""

    request: Request
    ledger: Ledger


class Ledgers:
    """The ledgers behind one web inbox. Its methods block, so they are used off the loop."""

    def __init__(self, guard: Guard, hooks: HookInbox) -> None:
        self._guard = guard
        self._hooks = hooks
        # Read now, since the shell that started the inbox may exit and leave no trace of an agent.
        self._sign_of_agent = functools.partial(sign_of_agent, ancestry=Ancestry.of_this_process())

    def pending(self, person: Person) -> list[Held]:
        found = _visible(person, self._read(person, Ledger.pending))
        return sorted(found, key=lambda held: (-held.request.priority, held.request.created))

    def standing(self, person: Person) -> list[Held]:
        return _visible(person, self._read(person, Ledger.standing))

    def history(
        self, person: Person, limit: int, search: str, before: str | None
    ) -> tuple[list[Held], str | None]:
        """A page of closed requests, the last answered first, and the next page's cursor."""
        found = self._read(
            person, lambda each: each.history(limit + 1, search=search, before=before)
        )
        found.sort(key=lambda held: held.request.cursor, reverse=True)
        page = found[:limit]
        return _visible(person, page), page[-1].request.cursor if len(found) > limit else None

    def find(self, person: Person, request_id: str) -> Held:
        found = self._read(
            person, lambda each: [each.get(request_id)] if each.has(request_id) else []
        )
        if not _visible(person, found):
            raise CannotAnswer(f"no request has the id {request_id!r}. List the pending ones.")
        return found[0]

    def why_not(self, held: Held, person: Person, status: Status) -> str | None:
        """Why a person may not give this answer here, if they may not."""
        return self.why_nobody(held.request) or held.ledger.why_not(held.request, person, status)

    def why_nobody(self, request: Request) -> str | None:
        """Why nobody may answer a request in this inbox: a coding agent could be behind it."""
        if is_from_hook(request) and (sign := self._sign_of_agent(request.origin)):
            return (
                f"Only the user may answer this, and this inbox is inside a coding agent: {sign}. "
                "The user must start it in a terminal of their own."
            )
        return None

    def _read(self, person: Person, read: Callable[[Ledger], Iterable[Request]]) -> list[Held]:
        inboxes = [self._guard.durable_approver]
        if _is_local(person) and self._hooks.path.exists():
            inboxes.append(self._hooks.open())
        ledgers = [each.ledger for each in inboxes if isinstance(each, Inbox)]
        # By id, since a policy may name the hooks' database as its own store.
        found = {each.id: Held(each, ledger) for ledger in ledgers for each in read(ledger)}
        return list(found.values())


def _is_local(person: Person) -> bool:
    """Whether this is the account that started the inbox. Only its printed token proves no name."""
    return not person.is_proven


def _visible(person: Person, found: list[Held]) -> list[Held]:
    return [each for each in found if _is_local(person) or not is_from_hook(each.request)]
