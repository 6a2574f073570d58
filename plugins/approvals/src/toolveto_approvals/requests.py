"""A request for a person, and who may answer it."""

from __future__ import annotations

import hashlib
import json
import math
import secrets
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from toolveto import Decision, LongDecimal, Opinion, ToolvetoError, UnreadableEntry, record_fields

FORMAT_VERSION = 3

Status = Literal["pending", "approved", "rejected", "answered", "expired", "cancelled"]
#: A `call` is held by a rule. The others are an agent's own questions.
Sort = Literal["call", "approval", "decision", "input", "review"]
#: Whether the program that asked is waiting, will come back for the answer, or will do neither.
Caller = Literal["waiting", "paused", "gone"]

_NOT_SHOWN = ("fingerprint", "origin", "waiters", "is_paused", "is_void")


class CannotAnswer(ToolvetoError):
    """The request is unknown, closed, or not this person's to answer."""


@attrs.frozen
class Person:
    """Someone who answers requests, and the groups that they are in."""

    name: str
    groups: tuple[str, ...] = ()
    #: Their other names, such as an e-mail address or an OpenID subject.
    aliases: tuple[str, ...] = ()
    #: A token of the policy or a sign-in proves the name. Anyone can claim an account's name.
    is_proven: bool = True
    #: The digest of the policy's token by which they came, if they came by one.
    token: str = attrs.field(default="", eq=False, repr=False)


@attrs.frozen
class Approval:
    """One person's yes to a request."""

    by: str
    at: float
    comment: str = ""
    always: bool = False
    #: Their other names, by which a second yes from them is known.
    aliases: list[str] = attrs.Factory(list)
    #: As `Person.token`. The yes counts only while the policy has that token.
    token: str = attrs.field(default="", repr=False)


@attrs.frozen
class Asker:
    """A rule that asked. Its `rule` is None for a policy's default."""

    rule: str | None
    reason: str
    source: str | None = None
    matched: str = ""
    approvers: list[str] = attrs.Factory(list)
    #: The reason, with the rule's id and the piece at fault.
    message: str = attrs.Factory(lambda self: self.reason, takes_self=True)
    #: It asked only because a piece could not be read, as other rules may have.
    unreadable: bool = False
    approvals_needed: int = 1

    @staticmethod
    def of(ask: Opinion) -> Asker:
        said = ask.rule, ask.reason, ask.source, ask.matched
        groups, needed = list(ask.terms.approvers), ask.terms.approvals_needed
        return Asker(*said, groups, ask.message, ask.unreadable, needed)


@attrs.frozen
class Origin:
    """The process on this machine that started the hook which made a request."""

    pid: int
    #: When it started, since a later process may get the same id.
    started: float
    #: It is the coding agent itself, and not a script that ran the hook by hand.
    is_agent: bool


@attrs.frozen(kw_only=True)
class Request:
    """A held call or a question, and its answer.

    Times are seconds since the epoch. Arguments are masked, and never cut.
    """

    id: str = attrs.Factory(lambda: secrets.token_hex(8))
    sort: Sort = "call"
    session: str | None
    agent: str | None
    user: str | None
    cwd: str | None = None
    tool: str
    args: Mapping[str, Any]
    asks: list[Asker] = attrs.Factory(list)
    priority: int = 0
    created: float
    expires: float
    status: Status = "pending"
    #: Each yes so far. The request is pending until it has `approvals_needed` of them.
    approvals: list[Approval] = attrs.Factory(list)
    #: When it was answered, timed out or was cancelled.
    closed_at: float | None = None
    #: The person whose answer closed it.
    answered_by: str | None = None
    answered_at: float | None = None
    #: The person's reason. For a question, it is the answer.
    comment: str = ""
    always: bool = False
    #: The answer has reached the call, and will not reach another.
    used: bool = False
    used_at: float | None = None
    #: The call went away, or the answer was revoked, before the answer reached it.
    is_void: bool = False
    #: How many later calls an "always" answer has decided, and when the last one was.
    standing_uses: int = 0
    last_used_at: float | None = None
    revoked_by: str | None = None
    revoked_at: float | None = None
    #: The processes that have waited for it, each of which keeps a sign of life in the store.
    waiters: list[str] = attrs.field(factory=list, repr=False)
    #: A call has paused on it, and will collect the answer by being made again.
    is_paused: bool = attrs.field(default=False, repr=False)
    #: The ledger works this out for people. None once the request has no more use for a caller.
    caller: Caller | None = attrs.field(default=None, eq=False)
    #: A digest of the call as it was before masking. It is keyed once it is stored.
    fingerprint: str = attrs.field(default="", repr=False)
    origin: Origin | None = None

    @staticmethod
    def for_call(decision: Decision, now: float, timeout: float) -> Request:
        call = decision.call
        return Request(
            session=call.session,
            agent=call.agent,
            user=call.user,
            cwd=call.cwd,
            tool=call.tool,
            args=as_json(call.args),
            asks=list(map(Asker.of, decision.asks)),
            priority=max((ask.terms.priority for ask in decision.asks), default=0),
            created=now,
            expires=now + decision.timeout(timeout),
            fingerprint=decision.fingerprint or secrets.token_hex(32),
        )

    @staticmethod
    def from_record(record: Mapping[str, Any], now: float) -> Request:
        """The request in a stored record of any version. Raises UnreadableEntry."""
        try:
            fields = dict(record)
            if fields.pop("version") > FORMAT_VERSION:
                raise UnreadableEntry(
                    f"request {fields['id']} is from a later toolveto. Upgrade this one"
                )
            if fields["status"] == "pending" and fields["expires"] <= now:
                fields["status"] = "expired"
            if fields["status"] != "pending" and fields.get("closed_at") is None:
                # Before version 3, the time of a cancellation was not kept.
                end = fields["expires" if fields["status"] == "expired" else "created"]
                fields["closed_at"] = fields["answered_at"] or end
            if fields["status"] == "approved" and "approvals" not in fields:
                fields["approvals"] = [{"by": fields["answered_by"], "at": fields["answered_at"]}]
            fields["asks"] = [Asker(**ask) for ask in fields["asks"]]
            fields["approvals"] = [Approval(**each) for each in fields.get("approvals", ())]
            fields["origin"] = fields.get("origin") and Origin(**fields["origin"])
            return Request(**fields)
        except (KeyError, TypeError, ValueError):
            raise UnreadableEntry(
                "a request was changed outside toolveto. Restore or delete its row"
            ) from None

    def to_record(self) -> dict[str, Any]:
        fields = self._fields()
        del fields["caller"]
        return {"version": FORMAT_VERSION, **fields}

    def shown(self) -> dict[str, Any]:
        """What a person or a webhook may see, as JSON."""
        fields = {name: value for name, value in self._fields().items() if name not in _NOT_SHOWN}
        for approval in fields["approvals"]:
            del approval["aliases"], approval["token"]
        return fields | {"approvals_needed": self.approvals_needed}

    def _fields(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {
            "asks": [attrs.asdict(ask) for ask in self.asks],
            "approvals": [attrs.asdict(each) for each in self.approvals],
            "origin": self.origin and attrs.asdict(self.origin),
        }

    @property
    def approvals_needed(self) -> int:
        """How many different people must approve: the most that an asking rule wants."""
        return max((ask.approvals_needed for ask in self.asks), default=1)

    @property
    def lifetime(self) -> float:
        """The seconds that people have to answer, and that the call then has to use the answer."""
        return self.expires - self.created

    @property
    def history_time(self) -> float:
        """Its time in the history: when it was revoked or closed, or else when it will time out."""
        return self.revoked_at or self.closed_at or self.expires

    @property
    def cursor(self) -> str:
        """Its place in the history, as text that sorts by time."""
        return f"{self.history_time:020.6f}-{self.id}"

    def is_open_to(self, person: Person) -> bool:
        """Whether a person is in one of the groups of each rule that names some."""
        return all(set(ask.approvers) & set(person.groups) for ask in self.asks if ask.approvers)

    def rule_keys(self) -> list[str]:
        """A key for each asking rule, together with this exact call."""
        keys = set()
        for ask in self.asks:
            # A count of one is left out, as it is in the keys of earlier versions.
            count = [ask.approvals_needed] * (ask.approvals_needed > 1)
            keys.add(digest([ask.rule, ask.approvers, self.fingerprint, *count]))
        return sorted(keys)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def as_json(value: Any) -> Any:
    """A value as JSON data. A record is shown field by field, even if its repr hides some."""
    if (fields := record_fields(value)) is not None:
        return as_json(fields)
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: as_json(item) for key, item in value.items()}
        return [[as_json(key), as_json(item)] for key, item in value.items()]
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return list(map(as_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) and not isinstance(value, LongDecimal) else repr(value)
    return value if value is None or isinstance(value, (str, int)) else repr(value)
