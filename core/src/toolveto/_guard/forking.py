"""Keeping a guard's own threads still while the process forks, and ending them at exit.

A preforking server forks just after its guard is made. A child that found a store's lock held by
one of those threads would wait for it for ever.
"""

import atexit
import contextlib
import os
import sys
import threading
import weakref
from typing import Protocol


class Threaded(Protocol):
    """Something that has a thread in each process."""

    def pause(self) -> contextlib.AbstractContextManager[object]: ...
    def start_thread(self) -> None: ...
    def leave(self) -> None: ...


class _Fork(threading.local):
    #: How many registrations of `_before` have run for this thread's fork.
    depth = 0
    paused: contextlib.ExitStack


_running: weakref.WeakValueDictionary[int, Threaded] = weakref.WeakValueDictionary()
_fork = _Fork()
_modules_when_registered = 0


def attend(threaded: Threaded) -> None:
    """Pause it during each fork, and start it again in the child. Call it after each load."""
    global _modules_when_registered
    _running[id(threaded)] = threaded
    # Plugins have fork hooks too, and the latest to be registered is the outermost.
    if len(sys.modules) != _modules_when_registered:
        _modules_when_registered = len(sys.modules)
        atexit.unregister(_leave)
        atexit.register(_leave)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=_before, after_in_parent=_in_parent, after_in_child=_in_child
            )


def _all() -> list[Threaded]:
    return list(filter(None, (reference() for reference in _running.valuerefs())))


def _before() -> None:
    _fork.depth += 1
    if _fork.depth == 1:
        _fork.paused = contextlib.ExitStack()
        for each in _all():
            _fork.paused.enter_context(each.pause())


def _in_parent() -> None:
    _fork.depth -= 1
    if not _fork.depth:
        _fork.paused.close()


def _in_child() -> None:
    _fork.depth -= 1
    if not _fork.depth:
        for each in _all():
            each.start_thread()


def _leave() -> None:
    for each in _all():
        each.leave()
