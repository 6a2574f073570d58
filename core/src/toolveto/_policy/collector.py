"""Keeping Python's garbage collector from walking a large policy again and again as it grows."""

import contextlib
import gc
import os
from collections.abc import Iterator

_FEWEST_RULES = 1000

_pauses: set[object] = set()


@contextlib.contextmanager
def collector_paused(rule_count: int) -> Iterator[None]:
    """Pause the collector while many rules are built, which makes no garbage for it to find."""
    if rule_count < _FEWEST_RULES or not gc.isenabled():
        yield
        return
    _pauses.add(pause := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    """The thread that paused the collector may not be in a forked process."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
