"""Shorthand shared by the tests."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from toolveto import Call, Guard, PolicyError
from toolveto.testing import Clock as Clock

ROOT = Path(__file__).resolve().parents[2]


def guard_of(*rules, approver=None, **top_level):
    return Guard.from_dict({"rules": list(rules), **top_level}, approver=approver)


def rule(kind, *tests, scope="*", **keys):
    """A rule's table. Its tests come from `where`."""
    return {"kind": kind, "scope": scope, **({"matcher": list(tests)} if tests else {}), **keys}


def where(path, op, value, **keys):
    return {"param_path": path, "op": op, "value": value, **keys}


def verdict(guard, tool="tool", /, **args):
    return guard.check(Call(tool, args, session="s")).verdict


def refusal(*rules, **top_level):
    """The text with which a policy is refused."""
    with pytest.raises(PolicyError) as caught:
        guard_of(*rules, **top_level)
    return str(caught.value)


def watch(guard):
    """The list to which the guard's events will be added."""
    events = []
    guard.add("observe", "watch", events.append)
    return events


def in_threads(count, work):
    """Start `work(number)` in that many threads at once, and gather what each returns."""
    start = threading.Barrier(count)

    def begin(number):
        start.wait()
        return work(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(begin, range(count)))
    finally:
        sys.setswitchinterval(interval)
