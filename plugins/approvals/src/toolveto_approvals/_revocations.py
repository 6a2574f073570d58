"""The revocations that no log has yet. One process at a time claims each, to log it once."""

from toolveto import State

_UNLOGGED = "unlogged"
# A process that dies while it logs a revocation holds it up for this long.
_LOGGING_SECONDS = 30.0


def add(state: State, request_id: str, keep_seconds: float) -> None:
    state.add(_UNLOGGED, request_id, ttl=keep_seconds)


def unlogged(state: State) -> frozenset[str]:
    return state.members(_UNLOGGED)


def claim(state: State, request_id: str) -> bool:
    """Whether this process may now log a revocation. If so, it must `release` it."""
    if not state.contains(_UNLOGGED, request_id) or state.get(f"logging {request_id}"):
        return False
    state.set(f"logging {request_id}", True, _LOGGING_SECONDS)
    return True


def release(state: State, request_id: str, is_logged: bool) -> None:
    state.delete(f"logging {request_id}")
    if is_logged:
        state.discard(_UNLOGGED, request_id)
