"""Calls that have been let through and have not finished, for their later events to find."""

import hashlib
import json
import os
import time
from collections.abc import Callable

import attrs

from toolveto import Decision, Guard
from toolveto_coding_agents._dialects import Event
from toolveto_coding_agents._tools import ToolUse, subject_of
from toolveto_common.pending import BoundedTable, StoredCalls

# Open calls are only a cache. The result of a forgotten call still passes `post_tool`.
_MOST_OPEN_CALLS = 256
_TWIN_SECONDS = 60.0
_PAUSED = "coding-agent-paused"
_PAUSED_VERSION = 1
_PAUSED_SECONDS = 24 * 3600.0


@attrs.define(eq=False)
class OpenCall:
    """An event that was let through, with the decision on each of its calls."""

    event: Event
    uses: list[ToolUse]
    decisions: list[Decision]
    opened: float = attrs.Factory(time.monotonic)
    has_twin: bool = False

    def is_about(self, event: Event, uses: list[ToolUse]) -> bool:
        ids = {self.event.call_id, event.call_id} - {None}
        same_subjects = list(map(subject_of, self.uses)) == list(map(subject_of, uses))
        return self.event.session == event.session and len(ids) < 2 and same_subjects


class OpenCalls:
    """The open calls of one host. Those that are paused are noted in the guard's store too."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._calls = BoundedTable[OpenCall](_MOST_OPEN_CALLS)

    def add(self, call: OpenCall) -> bool:
        """Keep a call, and return False if it is paused and the store would not note that."""
        if self._calls.get(call.decisions[0].id):
            return True
        # The user may take long enough over the host's prompt for this process to leave.
        requests = [each.request_id for each in call.decisions if each.request_id]
        if requests and not self._stored(call.event).put(
            _key(call.uses), requests, _PAUSED_SECONDS
        ):
            return False
        self._calls.put(call.decisions[0].id, call)
        self._calls.drop_stale()
        return True

    def twin_of(self, event: Event, uses: list[ToolUse]) -> OpenCall | None:
        """The same call, just admitted under another of the host's events."""
        for _, call in reversed(self._calls.items()):
            is_waiting = not call.has_twin and time.monotonic() - call.opened < _TWIN_SECONDS
            is_other_event = call.event.name != event.name and _is_alike(call.uses[0], uses[0])
            if is_waiting and is_other_event and call.is_about(event, uses):
                call.has_twin = True
                return call
        return None

    def take(self, event: Event, uses: list[ToolUse]) -> OpenCall | None:
        """Remove the call that a result is for."""

        def is_meant(call: OpenCall) -> bool:
            has_id = event.call_id and call.event.call_id == event.call_id
            return (has_id and call.event.session == event.session) or call.is_about(event, uses)

        return self._take_newest(is_meant)

    def take_by_id(self, call_id: str) -> OpenCall | None:
        return self._take_newest(lambda call: call.event.call_id == call_id)

    def stored_requests(self, event: Event, uses: list[ToolUse]) -> list[str]:
        """The requests on which another process paused this call."""
        return list(self._stored(event).get(_key(uses)) or ())

    def _take_newest(self, is_meant: Callable[[OpenCall], object]) -> OpenCall | None:
        """Remove the newest match. An older one that looks the same was declined at the prompt."""
        keys = (key for key, call in reversed(self._calls.items()) if is_meant(call))
        return self._calls.pop(next(keys, None))

    def _stored(self, event: Event) -> StoredCalls:
        return StoredCalls(self._guard, _PAUSED, event.session)


def _is_alike(one: ToolUse, other: ToolUse) -> bool:
    """Whether two uses agree on the server and the folder, which a later event may know better."""
    folders = {os.path.normpath(each.cwd or "") for each in (one, other)}
    return one.tool == other.tool and (one.tool != "bash" or len(folders) == 1)


def _key(uses: list[ToolUse]) -> str:
    subjects = json.dumps([_PAUSED_VERSION, *map(subject_of, uses)], sort_keys=True)
    return hashlib.sha256(subjects.encode()).hexdigest()
