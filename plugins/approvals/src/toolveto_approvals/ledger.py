"""Requests in the store. Each change is one transaction, so every race has one winner."""

import secrets
from collections.abc import Callable
from typing import TypeVar

import attrs

from toolveto import Shared, State
from toolveto_approvals.requests import CannotAnswer, Person, Request, Status, digest

T = TypeVar("T")

# The names of the sets in the store. Each holds ids, but the history holds "time id".
_OPEN, _JUST_CLOSED, _HISTORY, _STANDING = "open", "just-closed", "history", "standing"
_JUST_CLOSED_SECONDS = 30.0
# A wait that is cancelled this close to its end has simply timed out.
_NEARLY_EXPIRED_SECONDS = 0.25


class Ledger:
    """The inbox's requests in the store, with all that people and calls do to them."""

    def __init__(self, shared: Shared, keep_seconds: float) -> None:
        self._shared = shared
        self._keep_seconds = keep_seconds
        self.clock = shared.clock

    # For people

    def pending(self) -> list[Request]:
        """The open requests: the most urgent first, and then the oldest."""
        found = self._transact(
            lambda state: [self._get(state, each) for each in state.members(_OPEN)]
        )
        waiting = [each for each in found if each and each.status == "pending"]
        return sorted(waiting, key=lambda each: (-each.priority, each.created, each.id))

    def history(self, limit: int = 100) -> list[Request]:
        """Closed requests, the newest first."""

        def newest(state: State) -> list[Request]:
            waiting = state.members(_OPEN)
            ids = [each.split()[1] for each in sorted(state.members(_HISTORY), reverse=True)]
            closed = [each for each in ids if each not in waiting][:limit]
            return list(filter(None, (self._get(state, each) for each in closed)))

        return self._transact(newest)

    def has(self, request_id: str) -> bool:
        return self._transact(lambda state: self._get(state, request_id)) is not None

    def get(self, request_id: str) -> Request:
        return self._transact(lambda state: self._require(state, request_id))

    def answer(
        self,
        request_id: str,
        status: Status,
        person: Person,
        comment: str = "",
        *,
        always: bool = False,
    ) -> Request:
        """Approve, reject or answer a request. Raises CannotAnswer."""

        def close(state: State) -> Request:
            request = self._require(state, request_id)
            _check_answer(request, status, person, comment, always)
            answered = attrs.evolve(
                request,
                status=status,
                answered_by=person.name,
                answered_at=self.clock(),
                comment=comment,
                always=always,
            )
            own = state.in_session(request.session)
            if always:
                state.add(_STANDING, request.id)
                for key in _always_keys(request):
                    own.set(key, request.id)
            elif request.sort == "call" and own.get(_call_key(request)) == request.id:
                # An agent that has to start again first gets as long as the person had.
                own.set(_call_key(request), request.id, ttl=request.expires - request.created)
            return self._close(state, answered)

        return self._transact(close)

    def standing(self) -> list[Request]:
        """The "always" answers that are still in force."""

        def in_force(state: State) -> list[Request]:
            requests = [self._require(state, each) for each in state.members(_STANDING)]
            ended = [each for each in requests if not _standing_keys(state, each)]
            for request in ended:
                self._retire(state, request)
            return sorted((r for r in requests if r not in ended), key=lambda each: each.created)

        return self._transact(in_force)

    def revoke(self, request_id: str, person: Person) -> None:
        """End an "always" answer, so that the call is asked about again."""

        def end(state: State) -> None:
            request = self._require(state, request_id)
            keys = _standing_keys(state, request)
            if not keys:
                raise CannotAnswer(f'request {request_id} has no "always" answer in force.')
            _check_group(request, person)
            for key in keys:
                state.in_session(request.session).delete(key)
            self._retire(state, attrs.evolve(request, used=True))

        self._transact(end)

    # For calls

    def find_or_add(self, asked: Request) -> tuple[Request, bool]:
        """The request for a call, and whether it is new. An answered one is used up."""
        # A bare digest would let a reader of the store guess a short masked value.
        keyed = attrs.evolve(asked, fingerprint=self._shared.keyed(asked.fingerprint))

        def find(state: State) -> tuple[Request, bool]:
            # A request of version 1 is filed under the bare digest.
            if found := self._find(state, keyed) or self._find(state, asked):
                return found, False
            new = keyed
            while self._get(state, new.id):  # A short id may be taken.
                new = attrs.evolve(new, id=secrets.token_hex(len(new.id) // 2))
            lifetime = new.expires - new.created
            self._put(state, new)
            state.add(_OPEN, new.id, ttl=lifetime)
            state.add(_HISTORY, f"{new.created:020.6f} {new.id}", ttl=lifetime + self._keep_seconds)
            if new.sort == "call":
                state.in_session(new.session).set(_call_key(new), new.id, ttl=lifetime)
            return new, True

        return self._transact(find)

    def take(self, request_id: str) -> Request | None:
        """A request as it stands, using up its answer. None if another call has used it."""

        def take(state: State) -> Request | None:
            request = self._require(state, request_id)
            return request if request.answered_at is None else self._take(state, request)

        return self._transact(take)

    def withdraw(self, request_id: str) -> None:
        """Close a request for which nobody waits any more, and void an answer not yet used."""

        def close(state: State) -> None:
            request = self._get(state, request_id)
            if request and request.status == "pending":
                timed_out = request.expires - self.clock() < _NEARLY_EXPIRED_SECONDS
                self._close(
                    state, attrs.evolve(request, status="expired" if timed_out else "cancelled")
                )
            elif request:
                self._take(state, request)

        self._transact(close)

    def just_closed(self) -> frozenset[str]:
        """The ids of the requests that closed in the last half minute."""
        return self._transact(lambda state: state.members(_JUST_CLOSED))

    def _transact(self, work: Callable[[State], T]) -> T:
        return self._shared.transact("inbox", work)

    def _find(self, state: State, new: Request) -> Request | None:
        own = state.in_session(new.session)
        always = [self._get(state, own.get(key, "")) for key in _always_keys(new)]
        rejection = next((each for each in always if each and each.status == "rejected"), None)
        if standing := rejection or (always and all(always) and always[0]):
            return standing
        known = self._get(state, own.get(_call_key(new), "")) if new.sort == "call" else None
        if known is None or known.status == "pending":
            return known
        # An "always" answer is found in its session, and ends with it.
        return None if known.always else self._take(state, known)

    def _get(self, state: State, request_id: str) -> Request | None:
        record = state.get(f"request {request_id}") if request_id else None
        return None if record is None else Request.from_record(record, self.clock())

    def _require(self, state: State, request_id: str) -> Request:
        request = self._get(state, request_id)
        if request is None:
            raise CannotAnswer(f"no request has the id {request_id!r}. List the pending ones.")
        return request

    def _put(self, state: State, request: Request) -> None:
        ttl: float | None = max(request.expires - self.clock(), 0) + self._keep_seconds
        if state.contains(_STANDING, request.id):
            ttl = None
        # What a person types in answer to a question may well be a password.
        state.set(
            f"request {request.id}", request.to_record(), ttl, secret=request.status == "answered"
        )

    def _retire(self, state: State, request: Request) -> None:
        state.discard(_STANDING, request.id)
        self._put(state, request)

    def _close(self, state: State, request: Request) -> Request:
        self._put(state, request)
        state.discard(_OPEN, request.id)
        state.add(_JUST_CLOSED, request.id, ttl=_JUST_CLOSED_SECONDS)
        return request

    def _take(self, state: State, request: Request) -> Request | None:
        if request.used or request.answered_at is None:
            return None
        self._put(state, attrs.evolve(request, used=True))
        return request


def _call_key(request: Request) -> str:
    return f"call {digest([request.fingerprint, request.rule_keys()])}"


def _always_keys(request: Request) -> list[str]:
    return [f"always {key}" for key in request.rule_keys()]


def _standing_keys(state: State, request: Request) -> list[str]:
    own = state.in_session(request.session)
    return [key for key in _always_keys(request) if own.get(key) == request.id]


def _check_group(request: Request, person: Person) -> None:
    if not request.is_open_to(person):
        groups = " and ".join(
            dict.fromkeys(" or ".join(a.approvers) for a in request.asks if a.approvers)
        )
        raise CannotAnswer(f"request {request.id} needs a token in the group {groups}.")


def _check_answer(
    request: Request, status: Status, person: Person, comment: str, always: bool
) -> None:
    name = f"request {request.id}"
    if request.status != "pending":
        by = f" by {request.answered_by}" if request.answered_by else ""
        raise CannotAnswer(f"{name} is closed: it was {request.status}{by}.")
    _check_group(request, person)
    if always and not (request.sort == "call" and request.session):
        raise CannotAnswer(f'"always" lasts for a session\'s calls, and {name} is not one.')
    wants_text = request.sort in ("decision", "input")
    if status == "answered" and (request.sort in ("call", "approval") or not comment.strip()):
        raise CannotAnswer(
            f"{name} needs " + ("an answer in words." if wants_text else "approving or rejecting.")
        )
    if status == "approved" and wants_text:
        raise CannotAnswer(f"{name} is a question. Answer it, or reject it.")
    options = request.args.get("options") if request.sort == "decision" else None
    if status == "answered" and options and comment not in options:
        raise CannotAnswer(f"{name} takes one of: {', '.join(options)}.")
