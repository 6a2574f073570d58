"""`via = "inbox"`: hold an asked call in the store until a person answers it, from anywhere."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import os
import re
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Literal, TypeVar

import attrs
from attrs.validators import gt

from toolveto import Allow, Call, Context, Decision, Deny, Guard, ToolvetoError
from toolveto_approvals._webhook import Announcer, Webhook
from toolveto_approvals.identity import token_digest
from toolveto_approvals.ledger import SIGN_OF_LIFE_SECONDS, Ledger
from toolveto_approvals.openid import OpenId
from toolveto_approvals.requests import CannotAnswer, Person, Request

T = TypeVar("T")

# However many calls wait, this many threads and connections serve them.
_WORKERS = 4

_POLL_SECONDS = 0.05
# A blip should not deny every call that has waited minutes, but an outage should.
_OUTAGE_SECONDS = 2.0


@attrs.frozen
class Token:
    """An approver's token. The policy has only its digest, since the agent may read the policy."""

    sha256: str = attrs.field()
    groups: tuple[str, ...] = ()
    #: The person's other names, as a call's user or a sign-in may give them.
    aliases: tuple[str, ...] = ()

    @sha256.validator
    def _is_a_digest(self, _field: object, value: str) -> None:
        if not re.fullmatch("[0-9a-f]{64}", value):
            raise ValueError(
                "sha256 is not a digest. Make one with `toolveto approvals token NAME`."
            )


@attrs.frozen
class _Threads:
    """The threads that serve one process's waiting calls."""

    workers: ThreadPoolExecutor
    watcher: _Watcher
    announcer: Announcer | None


@attrs.define(eq=False)
class Inbox:
    """The approver that keeps each request in the store until a person answers it."""

    timeout_seconds: float = 300.0
    tokens: dict[str, Token] = attrs.Factory(dict)
    openid: OpenId | None = None
    webhook: Webhook | None = None
    #: How long a closed request stays in the history.
    keep_days: float = attrs.field(default=30.0, validator=gt(0))

    #: The store to use if the policy has no [state].
    store_url: ClassVar[str] = "sqlite:///.toolveto/state.db"

    #: The requests, to read and to answer.
    ledger: Ledger = attrs.field(init=False, repr=False)
    _announces: bool = attrs.field(init=False, repr=False)
    _is_closed: bool = attrs.field(init=False, repr=False, default=False)
    _by_process: dict[int, _Threads] = attrs.field(init=False, repr=False, factory=dict)

    def open(self, ctx: Context) -> None:
        people = [_holder(name, token) for name, token in self.tokens.items()]
        self.ledger = Ledger(ctx.shared, self.keep_days * 86400, people)
        self._announces = not ctx.dry_run

    def close(self) -> None:
        """Deny the calls that are still waiting, and withdraw their requests."""
        self._is_closed = True
        if threads := self._by_process.get(os.getpid()):
            threads.watcher.close()
            if threads.announcer:
                threads.announcer.close()

    @property
    def _threads(self) -> _Threads:
        """This process's threads. A fork leaves its parent's behind."""
        if os.getpid() not in self._by_process:
            announcer = Announcer(self.webhook) if self.webhook and self._announces else None
            workers = ThreadPoolExecutor(_WORKERS, "toolveto-inbox")
            threads = _Threads(workers, _Watcher(self.ledger), announcer)
            self._by_process.setdefault(os.getpid(), threads)
        return self._by_process[os.getpid()]

    def identify(self, token: str) -> Person | None:
        """The person whose token this is."""
        given = token_digest(token)
        for name, known in self.tokens.items():
            if hmac.compare_digest(given, known.sha256):
                return _holder(name, known)
        return None

    async def __call__(self, decision: Decision) -> Allow | Deny:
        while True:
            found = await self.wait(lambda: self._request_for(decision))
            # If a call with the same arguments used the answer, or gave up, this one asks again.
            if found is not None and (found.status != "cancelled" or self._is_closed):
                return _verdict(found)

    def poll(self, decision: Decision) -> Allow | Deny | str:
        """The answer to a call, or else the id of its pending request."""
        return self.collect(self._request_for(decision))

    def collect(self, new: Request) -> Allow | Deny | str:
        """As `poll`, for a host that writes the request itself."""
        found = self.submit(new)
        if found.status == "pending":
            return found.id
        return _verdict(found)

    def relay(self, request_id: str, answer: Allow | Deny) -> None:
        """Record the answer that a host got from its user.

        It is dropped if the request is closed, or needs a group or several people: a host cannot
        tell who answers. A call that has ended with no answer withdraws its request in any case.
        """
        host = Person(answer.by or "host", is_proven=False)
        with contextlib.suppress(CannotAnswer):
            if isinstance(answer, Allow):
                self.ledger.answer(request_id, "approved", host, answer.reason)
            elif answer.how in ("person", "standing"):
                self.ledger.answer(request_id, "rejected", host, answer.reason)
                self.ledger.take(request_id)
            else:
                self.ledger.withdraw(request_id)

    def report_revocations(self, report: Callable[[Decision], bool]) -> bool:
        """Pass on the revocations that no log has yet. Returns whether `report` took them all."""
        return self.ledger.log_revocations(lambda request: report(_revocation(request)))

    def submit(self, new: Request, waiter: str | None = None) -> Request:
        """Add a request, unless the same call already has one."""
        request, is_new = self.ledger.find_or_add(new, waiter)
        if is_new and self._threads.announcer:
            self._threads.announcer.announce(request)
        return request

    async def wait(self, make: Callable[[], Request]) -> Request | None:
        """Submit a request and wait until it closes. None if another call used its answer."""
        submitting = self._in_worker(lambda: self.submit(make(), self._threads.watcher.name))
        try:
            request: Request | None = await asyncio.shield(submitting)
            while request and request.status == "pending":
                if not self._is_closed:
                    time_left = request.expires - self.ledger.clock()
                    await self._threads.watcher.until_closed(request.id, time_left)
                if self._is_closed:
                    await self._in_worker(self.ledger.withdraw, request.id)
                request = await self._in_worker(self.ledger.take, request.id)
            return request
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):
                await self._in_worker(self.ledger.withdraw, (await submitting).id)
            raise

    def _request_for(self, decision: Decision) -> Request:
        return Request.for_call(decision, self.ledger.clock(), self.timeout_seconds)

    def _in_worker(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads.workers, function, *args)


def inbox_of(guard: Guard) -> Inbox:
    """The inbox of a guard whose policy has one."""
    if not isinstance(inbox := guard.durable_approver, Inbox):
        name = guard.policies[-1].source
        raise ToolvetoError(f'{name} has no inbox. Put via = "inbox" under [approvals].')
    return inbox


def _holder(name: str, token: Token) -> Person:
    return Person(name, token.groups, token.aliases, token=token.sha256)


def _verdict(request: Request) -> Allow | Deny:
    if request.status == "expired":
        reason = (
            f"Approval timed out: no answer within the {round(request.lifetime, 3):g} s timeout."
        )
        return Deny(reason, how="timeout", request_id=request.id)
    if request.status == "cancelled":
        reason = "The request for approval was cancelled."
        return Deny(reason, how="cancelled", request_id=request.id)
    how: Literal["person", "standing"] = "standing" if request.standing_uses else "person"
    if request.status == "rejected":
        return Deny(request.comment, by=request.answered_by, how=how, request_id=request.id)
    people = tuple(each.by for each in request.approvals) if len(request.approvals) > 1 else ()
    return Allow(
        request.comment, by=request.answered_by, approvers=people, how=how, request_id=request.id
    )


def _revocation(request: Request) -> Decision:
    return Decision(
        "deny",
        Call(
            request.tool,
            session=request.session,
            user=request.user,
            agent=request.agent,
            cwd=request.cwd,
        ),
        reason=f'The "always" answer of {request.answered_by} was revoked.',
        approver=request.revoked_by,
        request_id=request.id,
        time=request.revoked_at,
    )


class _Watcher:
    """One thread that watches the store for every waiting call, and shows that they are alive."""

    def __init__(self, ledger: Ledger) -> None:
        #: What the ledger knows this process's waiting calls by.
        self.name = secrets.token_hex(8)
        self._ledger = ledger
        self._last_sign = time.monotonic()
        self._lock = threading.Lock()
        self._waiting: dict[asyncio.Future[None], str] = {}
        self._is_running = False
        self._is_closed = False

    def close(self) -> None:
        """Wake every call, now and from now on."""
        self._is_closed = True

    async def until_closed(self, request_id: str, timeout: float) -> None:
        """Return when the request has closed, time has run out, or the store is down."""
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._lock:
            self._waiting[woken] = request_id
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._watch, name="toolveto-inbox", daemon=True).start()
        try:
            await asyncio.wait([woken], timeout=timeout)
        finally:
            with self._lock:
                self._waiting.pop(woken, None)

    def _watch(self) -> None:
        last_heard = time.monotonic()
        while True:
            time.sleep(_POLL_SECONDS)
            closed: frozenset[str] = frozenset()
            with contextlib.suppress(Exception):
                closed = self._ledger.just_closed()
                last_heard = time.monotonic()
                if last_heard - self._last_sign > SIGN_OF_LIFE_SECONDS:
                    self._last_sign = last_heard
                    self._ledger.give_sign_of_life(self.name)
            is_down = self._is_closed or time.monotonic() - last_heard > _OUTAGE_SECONDS
            with self._lock:
                for woken, request_id in list(self._waiting.items()):
                    if is_down or request_id in closed:
                        del self._waiting[woken]
                        with contextlib.suppress(RuntimeError):  # Its loop has closed.
                            woken.get_loop().call_soon_threadsafe(woken.set_result, None)
                if not self._waiting:
                    self._is_running = False
                    return
