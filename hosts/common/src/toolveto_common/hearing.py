"""Tells a person's message from an agent's instructions to a worker, which look the same."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Owner(NamedTuple):
    """Whose session it is: the guard's `shared`, which its forks have too, and the user."""

    store: object = None
    user: str | None = None

    def is_stranger_to(self, other: "Owner") -> bool:
        """Whether they surely only share an id. A worker may have its own guard, or no user."""
        is_another_user = bool(self.user and other.user) and self.user != other.user
        return is_another_user and self.store is not other.store


_ANYBODY = Owner()
_parents_words = ContextVar[list[str] | None]("parents_words", default=None)
# A tool may start a worker in a thread of its own, which inherits no context variables.
_busy_sessions = dict[str | None, list[Owner]]()
_counting = threading.Lock()


@contextlib.contextmanager
def as_parent(said: str, session: str | None = None, owner: Owner = _ANYBODY) -> Iterator[None]:
    """Make a worker of any run that starts in this block, or meanwhile in `session`."""
    outer, words = _parents_words.get(), [said]
    _parents_words.set(words)
    with _counting:
        _busy_sessions.setdefault(session, []).append(owner)
    try:
        yield
    finally:
        with _counting:
            _busy_sessions[session].remove(owner)
            if not _busy_sessions[session]:
                del _busy_sessions[session]
        words.clear()  # A task that outlives the block may go on to serve somebody else.
        _parents_words.set(outer)


def said_to_parent(session: str, owner: Owner = _ANYBODY) -> str | None:
    """For a run that starts now, what the person said to its parent. None if it has no parent."""
    if (words := _parents_words.get()) is not None:
        return "".join(words)
    with _counting:
        return None if all(map(owner.is_stranger_to, _busy_sessions.get(session, ()))) else ""


def is_busy(session: str | None) -> bool:
    """Whether a tool is running in a session of this id."""
    return session in _busy_sessions
