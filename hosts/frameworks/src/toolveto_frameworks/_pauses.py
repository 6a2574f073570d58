"""Which of a framework's calls are paused. It is in the guard's store, for any process to find."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto import Call
from toolveto_common.pending import call_record

_VERSION = 1


@attrs.frozen
class Pause:
    """A call that waits either for an answer or, once admitted, for its own tool to go on."""

    #: The fields of the Call, as it was first judged.
    call: dict[str, Any]
    #: What a person is shown, with the guard's `request_id`.
    question: dict[str, Any] | None = None
    #: The fields of the Decision that admitted it, with the `args` that it runs with.
    admission: dict[str, Any] | None = None
    #: How many times the run has been paused for this call.
    turns: int = 0

    def record(self) -> dict[str, Any]:
        return {"version": _VERSION, **attrs.asdict(self, recurse=False)}


def key_of(call: Call, given: Mapping[str, Any], place: str) -> str:
    """Call ids are reused, so the key covers the whole call.

    It has the arguments as the model gave them, since validation may add a new value each time.
    """
    text = json.dumps([place, call_record(call) | {"args": given}], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()


def pause_in(record: Any) -> Pause | None:
    """The pause in a stored record, or None if there is none in this version's format."""
    fields = dict(record or {})
    return Pause(**fields) if fields.pop("version", None) == _VERSION else None
