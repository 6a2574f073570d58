"""Which session an event belongs to, where an agent gives each sub-agent a session of its own."""

from toolveto import Guard
from toolveto_coding_agents._events import Event
from toolveto_common.pending import BoundedTable, StoredCalls

_TOP_SESSIONS = "coding-agent-sessions-v1"
_KEPT_SECONDS = 30 * 24 * 3600.0
_MOST_CACHED = 1024


class Sessions:
    """The top session of each sub-agent. An event names only the one that started it."""

    def __init__(self, guard: Guard) -> None:
        # The store has them too, since another process may answer the next event.
        self._stored = StoredCalls(guard, _TOP_SESSIONS, None)
        self._cached = BoundedTable[str](_MOST_CACHED)

    def rejoined(self, event: Event) -> Event:
        """The event in the user's session, so that rules remember what its sub-agents do."""
        own, parent = event.session, event.parent_session
        if not own or not parent:
            return event
        top = self._cached.get(own)
        if top is None:
            top = self._stored.get(parent) or parent
            self._stored.put(own, top, _KEPT_SECONDS)
            self._cached.put(own, top)
            self._cached.drop_stale()
        return event._replace(session=top)
