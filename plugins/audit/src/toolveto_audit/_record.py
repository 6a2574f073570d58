"""What the log says about an event, in strict and compact JSON."""

import functools
import json
import math
import time
from collections import OrderedDict, deque
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

import attrs

from toolveto import (
    ARTIFACT,
    ENVELOPE,
    Call,
    Decision,
    Event,
    Opinion,
    Result,
    Revision,
    record_fields,
)

FORMAT_VERSION = 2

# The result of a call that has been forgotten is recorded in full.
_MOST_RUNNING = 10_000

_OF_AN_OPINION = ("verdict", "rule", "reason", "source", "matched", "failed")
# Keys of a result's metadata that hold more of its data.
_RETURNED_BY_THE_TOOL = frozenset({ENVELOPE, ARTIFACT})

# Records are ASCII, so that nothing in one can break a line or steer a terminal that shows it.
_encode = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":")).encode

# Python will not print an integer of more than 640 digits, at its strictest setting.
_MAX_INT_BITS = 2000
_SCALARS = frozenset({str, int, bool, type(None)})


class Recorder:
    """The writer of a record's JSON, without its braces.

    It is spelt out by hand, as it is on every call's path. The kernel has masked the event. A
    result's data is left out, masked or not.
    """

    def __init__(self) -> None:
        #: The admitted calls that this log holds, by decision id, and how many shadows each had.
        self._running: OrderedDict[str | None, int] = OrderedDict()

    def repeats_call(self, event: Event) -> bool:
        """Whether an event is the result of a call that this log already describes."""
        return event.kind == "result" and event.decision.id in self._running

    def fields(self, event: Event) -> bytes:
        decision = event.decision
        shadows = self._running.get(decision.id) if event.kind == "result" else None
        if event.kind == "revocation":
            said = _of_revocation(event)
        else:
            said = _in_full(event) if shadows is None else _in_brief(event, shadows)
        return (
            f'{opening(event.time)},"event":"{event.kind}",{_of_caller(decision)},{said},'
            f'"duration_ms":{event.duration * 1000:.3f},"outcome":"{event.outcome}"'
            f"{_of_result(event.result) if event.kind == 'result' else ''}"
        ).encode()

    def note_written(self, event: Event) -> None:
        """Note that an event's record is in the log. Only then may a later one rely on it."""
        decision = event.decision
        if event.outcome != "admitted":
            self._running.pop(decision.id, None)
        elif decision.id:
            self._running[decision.id] = len(decision.shadow)
            if len(self._running) > _MOST_RUNNING:
                self._running.popitem(last=False)


def opening(seconds: float) -> str:
    """The fields with which every record starts."""
    return f'"version":{FORMAT_VERSION},"time":"{timestamp(seconds)}"'


def _of_caller(decision: Decision) -> str:
    call = decision.call
    host = call.context.get("host")
    return (
        f'"call_id":{to_json(call.id or decision.id)},"decision_id":{to_json(decision.id)},'
        f'"session":{to_json(call.session)},"user":{to_json(call.user)},'
        f'"agent":{to_json(call.agent)},"tool":{to_json(call.tool or None)},'
        f'"root":{to_json(call.root)}'
        + (f',"host":{to_json(host)}' if isinstance(host, str) else "")
    )


def _in_full(event: Event) -> str:
    decision, resumes = event.decision, event.resumes
    request_id = decision.request_id or resumes
    earlier = f'"resumes":{to_json(resumes)},' if resumes and resumes != request_id else ""
    return (
        f'"request_id":{to_json(request_id)},{earlier}{_of_place(decision.call)},'
        f'"args":{to_json(decision.call.args)},{_of_verdict(decision)},{_of_grounds(event)},'
        f'"asks":{_opinions(_blamed(decision.asks))},"shadow":{_opinions(decision.shadow)},'
        f'"answer":{to_json(decision.answer)},"approver":{to_json(decision.approver)},'
        f'"approvers":{_texts(decision.approvers)}'
    )


def _of_revocation(event: Event) -> str:
    decision = event.decision
    return (
        f'"request_id":{to_json(decision.request_id)},"approver":{to_json(decision.approver)},'
        f'"revoked_at":"{timestamp(decision.time or event.time)}"'
    )


def _in_brief(event: Event, shadows_before: int) -> str:
    """What a result adds to its decision's record."""
    decision = event.decision
    said = _of_verdict(decision)
    if event.outcome == "withheld":
        said += f",{_of_grounds(event)}"
    if len(decision.shadow) != shadows_before:
        said += f',"shadow":{_opinions(decision.shadow)}'
    return said


def _of_verdict(decision: Decision) -> str:
    return f'"verdict":"{decision.verdict}","rule":{to_json(decision.rule)}'


def _of_grounds(event: Event) -> str:
    decision = event.decision
    return (
        f'"reason":{to_json(decision.reason)},"source":{to_json(decision.source)},'
        f'"matched":{to_json(decision.matched)},"failed":{to_json(decision.failed)},'
        f'"policies":{_texts(event.policies)},{_of_revisions(event.revisions)}'
    )


def _of_place(call: Call) -> str:
    """What scopes and path rules read beside the arguments, which a replay needs too."""
    others = call.context.get("other_cwds")
    place = f'"aliases":{_texts(call.aliases)},"cwd":{to_json(call.cwd)}'
    return f'{place},"other_cwds":{to_json(others)}' if others else place


@functools.lru_cache(maxsize=256)
def _of_revisions(revisions: tuple[Revision, ...]) -> str:
    layers = [each._asdict() for each in revisions]
    return f'"policy":{to_json(layers[-1] if layers else None)},"bases":{to_json(layers[:-1])}'


def _of_result(result: Result | None) -> str:
    error = attrs.asdict(result.error, recurse=False) if result and result.error else None
    metadata = result.metadata if result else {}
    if not _RETURNED_BY_THE_TOOL.isdisjoint(metadata):
        metadata = {key: item for key, item in metadata.items() if key not in _RETURNED_BY_THE_TOOL}
    return f',"error":{to_json(error)},"metadata":{to_json(metadata)}'


def _opinions(opinions: tuple[Opinion, ...]) -> str:
    if not opinions:
        return "[]"
    return to_json([{name: getattr(each, name) for name in _OF_AN_OPINION} for each in opinions])


def _blamed(asks: tuple[Opinion, ...]) -> tuple[Opinion, ...]:
    """The asks, with one for each unreadable piece in place of all the rules that it stopped."""
    if not asks:
        return asks
    unread = {ask.reason: ask for ask in asks if ask.unreadable}.values()
    return (
        *(ask for ask in asks if not ask.unreadable),
        *(ask._replace(rule="unreadable", source=None) for ask in unread),
    )


def timestamp(seconds: float) -> str:
    whole, microseconds = divmod(round(seconds * 1_000_000), 1_000_000)
    return f"{_second(whole)}.{microseconds:06}Z"


@functools.lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def to_json(value: Any) -> str:
    """A value as JSON. Common values skip the encoder, which costs more to start than they do."""
    if value is None:
        return "null"
    if type(value) is str:
        return _quote(value if value.isascii() else _plain(value, ()))
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is int and value.bit_length() <= _MAX_INT_BITS:
        return str(value)
    if isinstance(value, dict):
        members = []
        for key, item in value.items():
            if not (type(key) is str and key.isascii() and type(item) in _SCALARS):
                break
            members.append(f"{_quote(key)}:{to_json(item)}")
        else:
            return f"{{{','.join(members)}}}"
    return _encode(_plain(value, ()))


def _plain(value: Any, parents: tuple[int, ...]) -> Any:
    if isinstance(value, str):
        # A lone surrogate is spelt out, because strict parsers refuse it even as an escape.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None:
        return None
    if isinstance(value, int):
        return value if value.bit_length() <= _MAX_INT_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if id(value) in parents:
        return "<cycle>"
    parents = (*parents, id(value))
    if isinstance(value, (dict, Mapping)):
        return _plain_table(value, parents)
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return [_plain(item, parents) for item in value]
    if (fields := record_fields(value)) is not None:  # Its repr may leave some out.
        return _plain_table(fields, parents)
    try:
        text = repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return _plain(text, parents)


def _plain_table(table: Mapping[Any, Any], parents: tuple[int, ...]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, item in table.items():
        if type(key) is not str or not key.isascii():
            key = _free_name(key, parents, table, plain)
        is_plain = item is None or (type(item) is str and item.isascii())
        plain[key] = item if is_plain else _plain(item, parents)
    return plain


def _free_name(
    key: object, parents: tuple[int, ...], table: Mapping[Any, Any], plain: Mapping[str, Any]
) -> str:
    """A key as text that no other key has, so that 1 and "1" both keep their values."""
    shown = _plain(key, parents)
    name: str = shown if isinstance(shown, str) else _encode(shown)
    while name != key and (name in table or name in plain):
        name = f"{name}#{len(plain) + 1}"
    return name


_texts = functools.lru_cache(maxsize=256)(to_json)
