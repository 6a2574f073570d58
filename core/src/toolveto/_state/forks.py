"""Noticing that the process has forked, and surviving it."""

import os
import threading

_generation = 0


def generation() -> int:
    """How many forks lie behind this process. It is cheaper than asking for the process's id."""
    return _generation


def fork_safe_lock() -> threading.RLock:
    """A lock for a module, which a fork waits for, so that the child never finds it held."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock


def _count_fork() -> None:
    global _generation
    _generation += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
