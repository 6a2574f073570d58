"""Paused calls that a stateless client is to repeat, with its user's answer."""

import secrets

from toolveto_common.serving.keeper import DROPPED, Keeper, weigh
from toolveto_tools import Admission, Executor

_MOST = 1000


class Rounds:
    """The client gets only a random handle, so there is nothing for it to forge or alter."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._paused = Keeper[tuple[object, Admission]](_MOST)

    async def begin(self, call: object, admission: Admission) -> str:
        handle = secrets.token_urlsafe(24)
        size = await weigh(call, admission.decision and vars(admission.decision.call))
        self._paused.put(handle, (call, admission), size)
        for _, oldest in self._paused.drop_stale():
            await self._executor.resume(oldest, DROPPED)
        return handle

    def take(self, handle: str, call: object) -> Admission | None:
        """Once, and only for the call that began it. The guard knows if it has expired."""
        began, admission = self._paused.pop(handle) or (None, None)
        return admission if began == call else None
