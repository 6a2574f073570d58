"""Tells a person's message from an agent's instructions to a worker, which look the same."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar

_parents_words = ContextVar[list[str] | None]("parents_words", default=None)
# A tool may start a worker in a thread of its own, which inherits no context variables.
_busy_sessions = Counter[str | None]()
_counting = threading.Lock()


@contextlib.contextmanager
def as_parent(said: str, session: str | None = None) -> Iterator[None]:
    """Make a worker of any run that starts in this block, or meanwhile in `session`."""
    outer, words = _parents_words.get(), [said]
    _parents_words.set(words)
    with _counting:
        _busy_sessions[session] += 1
    try:
        yield
    finally:
        with _counting:
            _busy_sessions[session] -= 1
            if not _busy_sessions[session]:
                del _busy_sessions[session]
        words.clear()  # A task that outlives the block may go on to serve somebody else.
        _parents_words.set(outer)


def said_to_parent(session: str) -> str | None:
    """For a run that starts now, what the person said to its parent. None if it has no parent."""
    if (words := _parents_words.get()) is not None:
        return "".join(words)
    return "" if session in _busy_sessions else None
