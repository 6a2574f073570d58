"""Shorthand shared by the tests."""

from pathlib import Path

import pytest

from toolveto import Call, Guard, PolicyError

ROOT = Path(__file__).resolve().parent.parent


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
