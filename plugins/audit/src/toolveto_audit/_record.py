"""What the log says about an event."""

import functools
import time

import attrs

from toolveto import Call, Decision, Event, Opinion, Result
from toolveto_audit._json import to_json

FORMAT_VERSION = 1

_OF_AN_OPINION = ("verdict", "rule", "reason", "source", "matched", "failed")
# Keys of a result's metadata that hold more of its data.
_RETURNED_BY_THE_TOOL = frozenset({"envelope", "artifact"})


class Recorder:
    """Writes a record's JSON without its braces. Spelt out by hand, as it is on every call's path.

    The kernel has masked the event. A result's data is left out, masked or not.
    """

    def __init__(self) -> None:
        # A result repeats its decision, arguments and all, and most often comes right after it.
        self._last: tuple[Decision | None, str] = None, ""

    def fields(self, event: Event) -> bytes:
        decision, (known, said) = event.decision, self._last
        if decision is not known:
            said = _of_decision(decision, event.resumes)
        is_repeatable = event.outcome == "admitted" and not event.resumes
        self._last = (decision, said) if is_repeatable else (None, "")
        return (
            f'"version":{FORMAT_VERSION},"time":"{_timestamp(event.time)}","event":"{event.kind}",'
            f'{said},"duration_ms":{event.duration * 1000:.3f},"outcome":"{event.outcome}",'
            f'"policies":{_texts(event.policies)}'
            f"{_of_result(event.result) if event.kind == 'result' else ''}"
        ).encode()


def _of_decision(decision: Decision, resumes: str | None) -> str:
    call, request_id = decision.call, decision.request_id or resumes
    earlier = f'"resumes":{to_json(resumes)},' if resumes and resumes != request_id else ""
    return (
        f'"call_id":{to_json(call.id or decision.id)},"decision_id":{to_json(decision.id)},'
        f'"request_id":{to_json(request_id)},{earlier}'
        f'"session":{to_json(call.session)},"user":{to_json(call.user)},'
        f'"agent":{to_json(call.agent)},"tool":{to_json(call.tool or None)},'
        f"{_of_place(call)},"
        f'"args":{to_json(call.args)},"verdict":"{decision.verdict}",'
        f'"rule":{to_json(decision.rule)},"reason":{to_json(decision.reason)},'
        f'"source":{to_json(decision.source)},"matched":{to_json(decision.matched)},'
        f'"failed":{to_json(decision.failed)},'
        f'"asks":{_opinions(decision.asks)},"shadow":{_opinions(decision.shadow)},'
        f'"approver":{to_json(decision.approver)}'
    )


def _of_place(call: Call) -> str:
    """What scopes and path rules read beside the arguments, which a replay needs too."""
    others = call.context.get("other_cwds")
    return (
        f'"aliases":{_texts(call.aliases)},"cwd":{to_json(call.cwd)},"root":{to_json(call.root)}'
        + (f',"other_cwds":{to_json(others)}' if others else "")
    )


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


_texts = functools.lru_cache(maxsize=256)(to_json)


def _timestamp(seconds: float) -> str:
    whole, microseconds = divmod(round(seconds * 1_000_000), 1_000_000)
    return f"{_second(whole)}.{microseconds:06}Z"


@functools.lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
