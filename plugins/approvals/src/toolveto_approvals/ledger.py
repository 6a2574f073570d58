"""Requests in the store. Each change is one transaction, so every race has one winner."""

import functools
import itertools
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import attrs

from toolveto import Shared, State, UnreadableEntry
from toolveto_approvals import _history, _revocations
from toolveto_approvals._people import People, covering
from toolveto_approvals.requests import (
    Approval,
    Caller,
    CannotAnswer,
    Person,
    Request,
    Status,
    digest,
)

T = TypeVar("T")

# The names of the sets in the store, each of which holds ids.
_OPEN, _JUST_CLOSED, _STANDING = "open", "just-closed", "standing"
_MOVED_AT_ONCE = 50
_JUST_CLOSED_SECONDS = 30.0
# A wait that is cancelled this close to its end has simply timed out.
_NEARLY_EXPIRED_SECONDS = 0.25

#: How often a process with waiting calls gives a sign of life. Five may be missed.
SIGN_OF_LIFE_SECONDS = 3.0
_SILENCE_SECONDS = 5 * SIGN_OF_LIFE_SECONDS

_log = logging.getLogger("toolveto")


class Ledger:
    """The inbox's requests in the store, with all that people and calls do to them.

    `people` are those whom the policy knows, each with all their names.
    """

    def __init__(self, shared: Shared, keep_seconds: float, people: Sequence[Person] = ()) -> None:
        self._shared = shared
        self._keep_seconds = keep_seconds
        self._people = People(people)
        self._reported_unreadable: set[str] = set()
        self.clock = shared.clock

    # For people

    def pending(self) -> list[Request]:
        """The open requests: the most urgent first, and then the oldest."""
        found = self._transact(lambda state: list(self._listed(state, state.members(_OPEN))))
        waiting = [each for each in found if each.status == "pending"]
        return sorted(waiting, key=lambda each: (-each.priority, each.created, each.id))

    def history(
        self, limit: int = 100, *, search: str = "", before: str | None = None
    ) -> list[Request]:
        """Closed requests that hold every word of `search`, the latest answer first.

        The next page is the one `before` the last request's `cursor`.
        """
        words = search.casefold().split()

        def newest(state: State) -> list[Request]:
            waiting = state.members(_OPEN)
            ids = (each for each in _history.ids(state, before) if each not in waiting)
            closed = (each for each in self._listed(state, ids) if each.status != "pending")
            return list(itertools.islice((r for r in closed if _history.mentions(r, words)), limit))

        self._place_earlier_requests()
        return self._transact(newest)

    def has(self, request_id: str) -> bool:
        return self._transact(lambda state: self._get(state, request_id)) is not None

    def get(self, request_id: str) -> Request:
        return self._transact(lambda s: self._for_people(s, self._require(s, request_id)))

    def why_not(self, request: Request, person: Person, status: Status = "approved") -> str | None:
        """Why a person may not give a request this answer. None if they may, while it is open."""
        return self._people.why_not(request, person, status)

    def answer(
        self,
        request_id: str,
        status: Status,
        person: Person,
        comment: str = "",
        *,
        always: bool = False,
    ) -> Request:
        """Approve, reject or answer a request. Raises CannotAnswer.

        It stays pending while it needs more people. Their answer stands only if each said `always`.
        """

        def record(state: State) -> Request:
            request, now, stands = self._require(state, request_id), self.clock(), always
            _check_open(request)
            if obstacle := self.why_not(request, person, status):
                raise CannotAnswer(obstacle)
            _check_answer(request, status, comment, always)
            if status == "approved":
                aliases = self._people.all_names(person.name, *person.aliases)[1:]
                approval = Approval(person.name, now, comment, always, aliases, person.token)
                approvals = [*self._people.counted(request), approval]
                request = attrs.evolve(request, approvals=approvals)
                if len(approvals) < request.approvals_needed:
                    return self._put(state, request)
                stands = all(each.always for each in approvals)
            own = state.in_session(request.session)
            if stands:
                state.add(_STANDING, request.id)
                for key in _always_keys(request):
                    own.set(key, request.id)
            elif request.sort == "call" and own.get(_call_key(request)) == request.id:
                # An agent that has to start again first gets as long as the person had.
                own.set(_call_key(request), request.id, ttl=request.lifetime)
            answered = attrs.evolve(
                request, answered_by=person.name, answered_at=now, comment=comment, always=stands
            )
            return self._close(state, answered, status, now)

        return self._transact(lambda state: self._for_people(state, record(state)))

    def standing(self) -> list[Request]:
        """The "always" answers that are still in force."""

        def in_force(state: State) -> list[Request]:
            requests = list(self._listed(state, state.members(_STANDING)))
            ended = [each for each in requests if not _standing_keys(state, each)]
            for request in ended:
                self._retire(state, request)
            kept = (r for r in requests if r not in ended and not self._people.has_lapsed(r))
            return sorted(kept, key=lambda each: each.created)

        return self._transact(in_force)

    def revoke(self, request_id: str, person: Person) -> Request:
        """End an "always" answer, so that the call is asked about again. Raises CannotAnswer."""

        def end(state: State) -> Request:
            request = self._require(state, request_id)
            keys = _standing_keys(state, request)
            if not keys:
                raise CannotAnswer(f'request {request_id} has no "always" answer in force.')
            if obstacle := self.why_not(request, person, "rejected"):
                raise CannotAnswer(obstacle)
            for key in keys:
                state.in_session(request.session).delete(key)
            revoked = attrs.evolve(
                request, revoked_by=person.name, revoked_at=self.clock(), is_void=not request.used
            )
            _history.remove(state, request)
            self._place(state, revoked)
            _revocations.add(state, request.id, self._keep_seconds)
            return self._retire(state, revoked)

        return self._transact(end)

    def log_revocations(self, log: Callable[[Request], bool]) -> bool:
        """Pass each revoked request to `log`, until that returns True. Returns whether all did."""

        def log_one(request_id: str) -> bool:
            def claim(state: State) -> Request | None:
                is_mine = _revocations.claim(state, request_id)
                return next(self._listed(state, [request_id]), None) if is_mine else None

            if (request := self._transact(claim)) is None:
                return True
            is_logged = log(request)
            self._transact(lambda state: _revocations.release(state, request_id, is_logged))
            return is_logged

        # One that belongs in another log must not hold up the rest.
        refused = [each for each in self._transact(_revocations.unlogged) if not log_one(each)]
        return not refused

    # For calls

    def find_or_add(self, asked: Request, waiter: str | None = None) -> tuple[Request, bool]:
        """The request for a call, and whether it is new. An answered one is used up.

        `waiter` names the process in which the call waits. Without one, the call is paused.
        """
        # A bare digest would let a reader of the store guess a short masked value.
        keyed = attrs.evolve(asked, fingerprint=self._shared.keyed(asked.fingerprint))

        def find(state: State) -> tuple[Request, bool]:
            # A request of version 1 is filed under the bare digest.
            if found := self._find(state, keyed) or self._find(state, asked):
                if found.status == "pending" and (joined := _join(state, found, waiter)) != found:
                    return self._put(state, joined), False
                return found, False
            new = _join(state, keyed, waiter)
            while self._get(state, new.id):  # A short id may be taken.
                new = attrs.evolve(new, id=secrets.token_hex(len(new.id) // 2))
            state.add(_OPEN, new.id, ttl=new.lifetime)
            self._place(state, new)
            if new.sort == "call":
                state.in_session(new.session).set(_call_key(new), new.id, ttl=new.lifetime)
            return self._put(state, new), True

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
            request, now = self._get(state, request_id), self.clock()
            if request and request.status == "pending":
                timed_out = request.expires - now < _NEARLY_EXPIRED_SECONDS
                self._close(state, request, "expired" if timed_out else "cancelled", now)
            elif request and _is_unspent(request):
                self._put(state, attrs.evolve(request, is_void=True))

        self._transact(close)

    def just_closed(self) -> frozenset[str]:
        """The ids of the requests that closed in the last half minute."""
        return self._transact(lambda state: state.members(_JUST_CLOSED))

    def give_sign_of_life(self, waiter: str) -> None:
        """Say that a process still waits. It is one write, however many calls wait there."""
        self._transact(lambda state: state.set(f"waiter {waiter}", True, _SILENCE_SECONDS))

    def _transact(self, work: Callable[[State], T]) -> T:
        return self._shared.transact("inbox", work)

    def _find(self, state: State, new: Request) -> Request | None:
        own = state.in_session(new.session)
        always = [self._get_valid(state, own.get(key, "")) for key in _always_keys(new)]
        if rejection := next((r for r in always if r and r.status == "rejected"), None):
            return self._use_standing(state, rejection, new)
        if all(always) and (standing := covering(list(filter(None, always)), new)):
            return self._use_standing(state, standing, new)
        known_id = own.get(_call_key(new), "") if new.sort == "call" else ""
        known = self._get_valid(state, known_id)
        if known is None or known.status == "pending":
            return known
        # An "always" answer is found in its session, and ends with it.
        return None if known.always else self._take(state, known)

    def _use_standing(self, state: State, standing: Request, new: Request) -> Request:
        """Note that an "always" answer has decided a call: the one it was given to, or a later."""
        if standing.rule_keys() == new.rule_keys() and (first := self._take(state, standing)):
            return first
        now = self.clock()
        used = attrs.evolve(standing, used=True, used_at=standing.used_at or now, last_used_at=now)
        return self._put(state, attrs.evolve(used, standing_uses=used.standing_uses + 1))

    def _get(self, state: State, request_id: str) -> Request | None:
        record = state.get(f"request {request_id}") if request_id else None
        return None if record is None else Request.from_record(record, self.clock())

    def _get_valid(self, state: State, request_id: str) -> Request | None:
        """As `_get`, but None for an approved request whose approvals no longer suffice."""
        request = self._get(state, request_id)
        return None if request and self._people.has_lapsed(request) else request

    def _require(self, state: State, request_id: str) -> Request:
        request = self._get(state, request_id)
        if request is None:
            raise CannotAnswer(f"no request has the id {request_id!r}. List the pending ones.")
        return request

    def _listed(self, state: State, ids: Iterable[str]) -> Iterator[Request]:
        """The requests with some ids, for people. One that cannot be read is left out."""
        for request_id in ids:
            try:
                request = self._get(state, request_id)
            except UnreadableEntry as error:
                if request_id not in self._reported_unreadable:
                    self._reported_unreadable.add(request_id)
                    _log.warning("Request %s is left out of the list: %s.", request_id, error)
            else:
                if request:
                    yield self._for_people(state, request)

    def _for_people(self, state: State, request: Request) -> Request:
        """A request as people see it. While it is pending, it has only the approvals that count."""
        if request.status == "pending":
            request = attrs.evolve(request, approvals=self._people.counted(request))
        return attrs.evolve(request, caller=self._caller(state, request))

    def _caller(self, state: State, request: Request) -> Caller | None:
        if request.status != "pending" and not _is_unspent(request):
            return "gone" if request.is_void and not request.used else None
        if any(state.get(f"waiter {each}") for each in request.waiters):
            return "waiting"
        usable_until = (request.answered_at or request.created) + request.lifetime
        if not request.always and usable_until <= self.clock():
            return "gone"
        return "paused" if request.is_paused else "gone" if request.waiters else None

    def _put(self, state: State, request: Request) -> Request:
        ttl: float | None = max(request.expires - self.clock(), 0) + self._keep_seconds
        if state.contains(_STANDING, request.id):
            ttl = None
        # What a person types in answer to a question may well be a password.
        state.set(
            f"request {request.id}", request.to_record(), ttl, secret=request.status == "answered"
        )
        return request

    def _place(self, state: State, request: Request) -> None:
        _history.add(state, request, self.clock() - self._keep_seconds)

    def _place_earlier_requests(self) -> None:
        """Give the closed requests of earlier versions their places in the history, once."""

        def closed(state: State) -> dict[str, str]:
            found = _history.unplaced(state)
            waiting = state.members(_OPEN) if found else ()
            return {each: entry for each, entry in found.items() if each not in waiting}

        def move(ids: list[str], state: State) -> None:
            kept_since = self.clock() - self._keep_seconds
            _history.place_earlier(state, self._listed(state, ids), entries, kept_since)

        left = iter(entries := self._transact(closed))
        while some := list(itertools.islice(left, _MOVED_AT_ONCE)):
            self._transact(functools.partial(move, some))

    def _retire(self, state: State, request: Request) -> Request:
        state.discard(_STANDING, request.id)
        return self._put(state, request)

    def _close(self, state: State, request: Request, status: Status, now: float) -> Request:
        closed = attrs.evolve(request, status=status, closed_at=now)
        _history.remove(state, request)
        self._place(state, closed)
        state.discard(_OPEN, request.id)
        state.add(_JUST_CLOSED, request.id, ttl=_JUST_CLOSED_SECONDS)
        return self._put(state, closed)

    def _take(self, state: State, request: Request) -> Request | None:
        if not _is_unspent(request):
            return None
        return self._put(state, attrs.evolve(request, used=True, used_at=self.clock()))


def _is_unspent(request: Request) -> bool:
    """Whether a request has an answer that can still reach its call."""
    return request.answered_at is not None and not (request.used or request.is_void)


def _join(state: State, request: Request, waiter: str | None) -> Request:
    """A request with one more call that waits for it, or that has paused on it."""
    if waiter is None:
        return attrs.evolve(request, is_paused=True)
    if not state.get(f"waiter {waiter}"):
        state.set(f"waiter {waiter}", True, _SILENCE_SECONDS)
    return attrs.evolve(request, waiters=list(dict.fromkeys([*request.waiters, waiter])))


def _call_key(request: Request) -> str:
    return f"call {digest([request.fingerprint, request.rule_keys()])}"


def _always_keys(request: Request) -> list[str]:
    return [f"always {key}" for key in request.rule_keys()]


def _standing_keys(state: State, request: Request) -> list[str]:
    own = state.in_session(request.session)
    return [key for key in _always_keys(request) if own.get(key) == request.id]


def _check_open(request: Request) -> None:
    if request.status != "pending":
        by = f" by {request.answered_by}" if request.answered_by else ""
        raise CannotAnswer(f"request {request.id} is closed: it was {request.status}{by}.")


def _check_answer(request: Request, status: Status, comment: str, always: bool) -> None:
    name = f"request {request.id}"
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
