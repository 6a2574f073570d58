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

from toolveto import Decision, LongDecimal, Opinion, ToolvetoError, record_fields

FORMAT_VERSION = 2

Status = Literal["pending", "approved", "rejected", "answered", "expired", "cancelled"]
#: A `call` is held by a rule. The others are an agent's own questions.
Sort = Literal["call", "approval", "decision", "input", "review"]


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

    @staticmethod
    def of(ask: Opinion) -> Asker:
        said = ask.rule, ask.reason, ask.source, ask.matched
        return Asker(*said, list(ask.terms.approvers), ask.message, ask.unreadable)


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
    answered_by: str | None = None
    answered_at: float | None = None
    #: The person's reason. For a question, it is the answer.
    comment: str = ""
    always: bool = False
    #: The answer has reached the call, and will not reach another.
    used: bool = False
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
        fields = dict(record)
        if fields.pop("version") > FORMAT_VERSION:
            raise ToolvetoError(
                f"request {fields['id']} is from a later toolveto. Upgrade this one"
            )
        if fields["status"] == "pending" and fields["expires"] <= now:
            fields["status"] = "expired"
        fields["asks"] = [Asker(**ask) for ask in fields["asks"]]
        if "origin" in fields:
            fields["origin"] = Origin(**fields["origin"])
        return Request(**fields)

    def to_record(self) -> dict[str, Any]:
        record = {"version": FORMAT_VERSION, **self.shown(), "fingerprint": self.fingerprint}
        return record | ({"origin": attrs.asdict(self.origin)} if self.origin else {})

    def shown(self) -> dict[str, Any]:
        """What a person or a webhook may see, as JSON."""
        fields = attrs.asdict(self, recurse=False)
        del fields["fingerprint"], fields["origin"]
        return fields | {"asks": [attrs.asdict(ask) for ask in self.asks]}

    def is_open_to(self, person: Person) -> bool:
        """Whether a person is in one of the groups of each rule that names some."""
        return all(set(ask.approvers) & set(person.groups) for ask in self.asks if ask.approvers)

    def rule_keys(self) -> list[str]:
        """A key for each asking rule, together with this exact call."""
        asks = ([ask.rule, ask.approvers, self.fingerprint] for ask in self.asks)
        return sorted({digest(ask) for ask in asks})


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
