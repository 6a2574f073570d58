"""Step 4: getting one answer to all the asks, now or after a pause."""

import functools
import hashlib
import inspect
import json
import time
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from toolveto._guard import waiting
from toolveto._guard.mapping import lost_digits, with_digits
from toolveto._guard.runtime import Poll, Settings, new_id
from toolveto._kernel.calls import Call
from toolveto._kernel.errors import describe
from toolveto._kernel.frozen import COLLECTIONS, record_fields
from toolveto._kernel.registry import Vetoed
from toolveto._kernel.verdicts import GUARD, Allow, Decision, Deny, Ending, Opinion, sentences
from toolveto._matching.paths import as_text, items
from toolveto._state.store import GLOBAL, is_same_value
from toolveto._state.transaction import Transaction

_REQUEST_VERSION = 1
_TRACE_KEYS = ("traceparent", "tracestate")
# A durable approver gets this long to close a request that is no longer wanted.
_CLOSING_SECONDS = 5.0

BY_A_PERSON = ("person", "standing")


@attrs.frozen
class Unanswered:
    """The reason why no answer came, which stands in the answer's place."""

    why: str
    #: None if nobody was asked.
    how: Ending | None = None


_NO_APPROVER = Unanswered("It needs approval, and there is no approver to ask.")
_NO_GROUPS = Unanswered(
    "Only a named group may approve it, and this approver cannot tell who answers."
)
_NO_COUNT = Unanswered("Several people must approve it, and this approver cannot count people.")
CANCELLED = Unanswered("The call was cancelled before it ran.", "cancelled")


def obstacle_to_asking(
    settings: Settings, ask: Decision, *, can_pause: bool, poll: Poll | None = None
) -> Unanswered | None:
    """Why nobody can be asked about a call, if nobody can."""
    # A host's own prompt cannot tell who answers, so a customer could approve their own refund.
    durable = settings.durable_approver
    if durable is None or not (
        poll in (None, durable.poll) or getattr(poll, "answers_from", None) is durable
    ):
        if any(each.terms.approvers for each in ask.asks):
            return _NO_GROUPS
        if ask.approvals_needed > 1:
            return _NO_COUNT
    return None if can_pause or settings.approver is not None else _NO_APPROVER


def answer_of(method: Callable[..., object], *arguments: object) -> object:
    """What an approver's method returns, or Unanswered if it raises."""
    try:
        return method(*arguments)
    except Exception as error:
        return Unanswered(f"The approver failed: {describe(error)}", "failed")


async def consult(settings: Settings, decision: Decision) -> object:
    """The approver's answer, whatever it is, or Unanswered."""
    import asyncio

    approver, timeout = settings.approver, decision.timeout(settings.wait_timeout)
    assert approver is not None

    async def ask() -> object:
        plain = functools.partial(approver, decision)
        answer = (
            plain()
            if waiting.is_async(approver)
            else await asyncio.wrap_future(waiting.in_daemon(plain))
        )
        return await answer if inspect.isawaitable(answer) else answer

    deadline = time.monotonic() + timeout
    task = asyncio.ensure_future(waiting.sparing_the_loop(ask()))
    try:
        await asyncio.wait([task], timeout=timeout)
        # An approver that blocks the loop can finish late without the wait noticing.
        if not task.done() or time.monotonic() > deadline:
            return _timed_out(timeout)
        if task.cancelled():
            return Unanswered("The request for approval was cancelled.", "cancelled")
        return answer_of(task.result)
    except asyncio.CancelledError:
        if task.cancel() and settings.durable_approver:
            await waiting.outlast_cancellation(task, _CLOSING_SECONDS)
        raise
    finally:
        if not task.cancelling() and task.cancel() and settings.durable_approver:
            await asyncio.wait([task], timeout=_CLOSING_SECONDS)


def consult_and_wait(settings: Settings, decision: Decision) -> object:
    """As `consult`, for the sync API, whose own deadline holds even if the loop is stuck."""
    timeout = decision.timeout(settings.wait_timeout)
    closing = _CLOSING_SECONDS if settings.durable_approver else 0
    try:
        return waiting.settle(consult(settings, decision), timeout + closing)
    except TimeoutError:
        return _timed_out(timeout)
    except RuntimeError as error:
        return Unanswered(f"The approver could not be asked: {error}", "failed")


def _timed_out(seconds: float) -> Unanswered:
    return Unanswered(f"Approval timed out: no answer within the {seconds:g} s timeout.", "timeout")


def checked(decision: Decision, answer: object) -> Allow | Deny | Unanswered:
    """An answer as it counts. An Allow must name as many people as the asks need."""
    if not isinstance(answer, Allow | Deny | Unanswered):
        return Unanswered(f"The answer was a {type(answer).__name__}, not Allow or Deny.", "failed")
    if isinstance(answer, Allow) and answer.how not in BY_A_PERSON:
        return Unanswered(f"The answer was Allow(how={answer.how!r}), which nobody gave.", "failed")
    if isinstance(answer, Allow) and max(len(set(answer.approvers)), 1) < decision.approvals_needed:
        return Unanswered(_NO_COUNT.why, "failed")
    return answer


def asks_no_more(now: Decision, approved: Decision) -> bool:
    """Whether an approval under one policy is also an answer to what the next one asks."""

    def questions(decision: Decision) -> set[object]:
        # A rule's source is left out, since any edit above the rule changes it.
        return {
            (ask.rule, ask.reason, frozenset(ask.terms.approvers), ask.terms.approvals_needed)
            for ask in decision.asks
        }

    same_args = is_same_value(approved.call.args, now.call.args)
    return not now.asks or (same_args and questions(now) <= questions(approved))


def refusal(decision: Decision, answer: Allow | Deny | Unanswered) -> Opinion | None:
    """Why an answer denies the call. None for Allow, the only answer that does not."""
    if isinstance(answer, Allow):
        return None
    why = answer.reason if isinstance(answer, Deny) else answer.why
    if answer.how in BY_A_PERSON:
        why = f"Approval was refused{': ' if why else '.'}{why}"
    reason = sentences(why, f"Asked because: {decision.message}" if decision.asks else "")
    details = decision.source, decision.matched, answer.how == "failed"
    return Opinion("deny", decision.rule, reason, *details, piece=decision.piece)


@attrs.frozen
class Request:
    """A paused call, and exactly what an answer to it covers."""

    call: Call
    args: Any
    askers: frozenset[tuple[str | None, str | None]]

    def covers(self, decision: Decision) -> bool:
        same_rules = self.askers.issuperset(_askers(decision.asks))
        return same_rules and is_same_value(self.args, decision.call.args)


class Requests:
    """One guard's paused calls. They are kept in the store, under their sessions."""

    def __init__(self, namespace: str) -> None:
        self._name = f"{namespace}/requests"

    def save(
        self, original: Call, decision: Decision, lifetime: float, transaction: Transaction
    ) -> str:
        """Keep a paused call for `lifetime` seconds, and return its request's id."""
        request_id = decision.request_id or new_id() + new_id()
        session = original.session or GLOBAL
        record = {
            "version": _REQUEST_VERSION,
            "call": attrs.asdict(original, recurse=False),
            "args": decision.call.args,
            "askers": _askers(decision.asks),
        }
        record["digits"] = lost_digits(record)
        transaction.put(((GLOBAL, f"{self._name}/sessions"), request_id), session, lifetime)
        transaction.put(((session, self._name), request_id), record, lifetime, secret=True)
        return request_id

    def take(self, request_id: str, transaction: Transaction) -> Request:
        """Remove a request and return it, so that it is answered once. Raises Stopped."""
        pointer = (GLOBAL, f"{self._name}/sessions"), request_id
        session = transaction.get(pointer)
        key = (session.value if session else GLOBAL, self._name), request_id
        entry = transaction.get(key) if session else None
        if entry is None:
            reason = "This request is unknown, has expired or was already answered."
            raise Vetoed(Opinion("deny", GUARD, reason))
        transaction.delete(pointer)
        transaction.delete(key)
        record = with_digits(entry.value, entry.value.get("digits", ()))
        askers = frozenset(map(tuple, record["askers"]))
        return Request(Call(**record["call"]), record["args"], askers)


def fingerprint(call: Call) -> str:
    """A digest of a call without its id and trace, which change when it is made again."""
    context = {key: value for key, value in call.context.items() if key not in _TRACE_KEYS}
    fields = {**vars(call), "context": context}
    parts = [value for name, value in fields.items() if name != "id"]
    parts += lost_digits(parts)
    try:
        text = json.dumps(parts, sort_keys=True, default=_spell)
    except (TypeError, ValueError):  # Keys or numbers that JSON cannot hold.
        text = new_id()
    return hashlib.sha256(text.encode()).hexdigest()


def _spell(value: Any) -> Any:
    """An object as JSON. One that cannot be spelt out in full is never the same twice."""
    content = record_fields(value) or as_text(next(items([value]), None))
    is_whole = content is not None and not isinstance(value, COLLECTIONS)
    return [type(value).__qualname__, content if is_whole else new_id()]


def _askers(asks: Iterable[Opinion]) -> list[tuple[str | None, str | None]]:
    return [(ask.rule, ask.source) for ask in asks]
