"""What the log says about an event."""

import functools
import time
from typing import Any

import attrs

from toolveto import Event, Opinion
from toolveto_audit._json import to_json

FORMAT_VERSION = 1

_OF_AN_OPINION = ("verdict", "rule", "reason", "source", "matched", "failed")


def to_fields(event: Event) -> bytes:
    """A record's JSON without its braces. Spelt out by hand, as it is on every call's path.

    The kernel has masked the event. A result's data is left out, masked or not.
    """
    decision, call = event.decision, event.call
    fields = (
        f'"version":{FORMAT_VERSION},"time":"{_timestamp(event.time)}","event":"{event.kind}",'
        f'"call_id":{to_json(call.id or decision.id)},"decision_id":{to_json(decision.id)},'
        f'"session":{to_json(call.session)},"user":{to_json(call.user)},'
        f'"agent":{to_json(call.agent)},"tool":{to_json(call.tool or None)},'
        f'"args":{to_json(call.args)},"verdict":"{decision.verdict}",'
        f'"rule":{to_json(decision.rule)},"reason":{to_json(decision.reason)},'
        f'"source":{to_json(decision.source)},"matched":{to_json(decision.matched)},'
        f'"failed":{"true" if decision.failed else "false"},'
        f'"asks":{_opinions(decision.asks)},"shadow":{_opinions(decision.shadow)},'
        f'"approver":{to_json(decision.approver)},"duration_ms":{event.duration * 1000:.3f},'
        f'"outcome":"{event.outcome}","policies":{_policies(event.policies)}'
    )
    if event.kind == "result":
        result = event.result
        error = _fields(result.error) if result and result.error else None
        metadata = result.metadata if result else {}
        if "envelope" in metadata:  # The rest of what the tool returned.
            metadata = {key: value for key, value in metadata.items() if key != "envelope"}
        fields += f',"error":{to_json(error)},"metadata":{to_json(metadata)}'
    return fields.encode()


def _opinions(opinions: tuple[Opinion, ...]) -> str:
    if not opinions:
        return "[]"
    return to_json([{name: getattr(each, name) for name in _OF_AN_OPINION} for each in opinions])


_policies = functools.lru_cache(maxsize=16)(to_json)


def _fields(value: attrs.AttrsInstance) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False)


def _timestamp(seconds: float) -> str:
    whole, microseconds = divmod(round(seconds * 1_000_000), 1_000_000)
    return f"{_second(whole)}.{microseconds:06}Z"


@functools.lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
