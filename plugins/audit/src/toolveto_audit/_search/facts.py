"""What the index takes from a record. A file may have been edited, so no field is trusted."""

import hashlib
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

Record = Mapping[str, Any]

#: The name under which the policy's default is counted and found.
DEFAULT_RULE = "(default)"
#: How a call ends, by the verdict of its last decision.
ENDINGS = {"allow": "allowed", "deny": "denied", "ask": "waiting"}
#: The answer in a version 1 record, which does not say if it was given then or was standing.
ANSWERED = "answered"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Version 1 has no `answer`, but its writer began these reasons with fixed words.
_ANSWERS_IN_VERSION_1 = {
    "Approval timed out:": "timeout",
    "Approval was refused: it timed out, with no answer within the timeout.": "timeout",
    "Approval was refused: its request was cancelled.": "cancelled",
    "The request for approval was cancelled.": "cancelled",
    "The call was cancelled before it ran.": "cancelled",
    "The approver failed:": "failed",
    "The approver could not be asked:": "failed",
    "The answer was a ": "failed",
}
_SEARCHED = ("session", "user", "agent", "tool", "rule", "reason", "approver", "request_id")
# Thai, Japanese and Chinese put no spaces between words, so each character is indexed as one.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


class Origin(NamedTuple):
    """Where a record came from."""

    session: str | None
    user: str | None
    host: str | None
    root: str | None


class Shape(NamedTuple):
    """What a record has in common with many others. Counting is done a shape at a time."""

    event: str | None
    outcome: str | None
    verdict: str | None
    tool: str | None
    rule: str
    failed: bool
    asked_by: tuple[str, ...]
    #: The rule and the verdict of each shadow opinion.
    shadow: tuple[tuple[str, str], ...]
    answer: str | None
    approvers: tuple[str, ...]
    #: For a result, the shadow opinions that its decision did not have.
    added_shadow: tuple[tuple[str, str], ...] = ()

    @property
    def rules(self) -> set[str]:
        """The rules that decided, asked or spoke as a shadow."""
        deciding = [self.rule] if self.verdict else []
        return {*deciding, *self.asked_by, *(rule for rule, _ in self.shadow)}

    @property
    def is_approved(self) -> bool:
        """Whether the answer was yes. Another rule, such as a quota, may still have denied."""
        is_answered = self.answer in ("person", "standing", ANSWERED)
        return is_answered and (self.verdict == "allow" or self.rule not in self.asked_by)


def origin_of(record: Record) -> Origin:
    get = record.get
    return Origin(text(get("session")), text(get("user")), text(get("host")), text(get("root")))


def shape_of(record: Record) -> Shape:
    get = record.get
    event, asks, shadow = text(get("event")), get("asks"), get("shadow")
    asked_by = tuple(dict.fromkeys(map(_rule, _opinions(asks)))) if asks else ()
    approvers = get("approvers")
    names = approvers if approvers and isinstance(approvers, list) else [get("approver")]
    return Shape(
        event,
        text(get("outcome")),
        # A revocation is no verdict on anything, whatever its field says.
        None if event == "revocation" else text(get("verdict")),
        text(get("tool")),
        _rule(record),
        get("failed") is True,
        asked_by,
        tuple((_rule(o), str(text(o.get("verdict")))) for o in _opinions(shadow)) if shadow else (),
        _answer(record) if asked_by and event == "decision" else None,
        tuple(filter(None, map(text, names))),
    )


def _opinions(value: object) -> list[Record]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _rule(opinion: Record) -> str:
    return text(opinion.get("rule")) or DEFAULT_RULE


def _answer(record: Record) -> str | None:
    if "answer" in record:
        return text(record["answer"])
    reason = str(record.get("reason")) if record.get("verdict") == "deny" else ""
    for start, answer in _ANSWERS_IN_VERSION_1.items():
        if reason.startswith(start):
            return answer
    return ANSWERED if record.get("approver") else None


def version_1_digest(record: Record) -> bytes | None:
    """What a version 1 decision shares with a repeat of its call. None for a later version."""
    if "answer" in record:
        return None
    call = [record.get(name) for name in ("session", "user", "agent", "tool", "args")]
    return hashlib.sha256(json.dumps(call, sort_keys=True).encode()).digest()


def text(value: object) -> str | None:
    """A field as text that SQLite accepts, which a lone surrogate is not."""
    if value is None or (type(value) is str and value.isascii()):
        return value
    return str(value).encode(errors="backslashreplace").decode()


def time_of(record: Record) -> int | None:
    """A record's time in microseconds since the epoch, if it has one."""
    try:
        return microseconds(datetime.fromisoformat(record["time"]))
    except (KeyError, TypeError, ValueError):
        return None


def microseconds(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def spell_time(time: int | None) -> str | None:
    """Microseconds since the epoch, as a record has them."""
    try:
        return None if time is None else f"{_EPOCH + time * _MICROSECOND:%Y-%m-%dT%H:%M:%S.%fZ}"
    except OverflowError:
        return None


def words_of(record: Record) -> str:
    """The text in which a search looks for words."""
    found = [value for name in _SEARCHED if type(value := record.get(name)) is str]
    pending = [record.get("args"), record.get("approvers")]
    if asks := record.get("asks"):
        pending += map(_rule, _opinions(asks))
    if isinstance(error := record.get("error"), dict):
        pending.append(error.get("message"))
    for value in pending:
        if isinstance(value, dict):
            found += map(str, value)
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        elif value is not None:
            found.append(str(value))
    return spaced("\n".join(found))


def spaced(words: str) -> str:
    """Text as SQLite's tokenizer must be given it, in a record and in a search alike."""
    words = words.replace("\0", " ")
    return words if words.isascii() else _UNSPACED.sub(r" \g<0> ", str(text(words)))
