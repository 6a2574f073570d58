"""Paused calls that a stateless client is to repeat, with its user's answer."""

import secrets

from toolveto_tools import Admission

_MOST = 1000


class Rounds:
    """The client gets only a random handle, so there is nothing for it to forge or alter."""

    def __init__(self) -> None:
        self._paused: dict[str, tuple[object, Admission]] = {}

    def begin(self, call: object, admission: Admission) -> str:
        handle = secrets.token_urlsafe(24)
        self._paused[handle] = call, admission
        if len(self._paused) > _MOST:
            del self._paused[next(iter(self._paused))]
        return handle

    def take(self, handle: str, call: object) -> Admission | None:
        """Once, and only for the call that began it. The guard knows if it has expired."""
        began, admission = self._paused.pop(handle, (None, None))
        return admission if began == call else None
