"""Every hook is called by pluggy, through the Registry, and a veto stops the later ones."""

import inspect
import sys

import pluggy
import pytest

from support import guard_of, rule, verdict, where
from toolveto import Call, Registry, Result
from toolveto._kernel import hookspecs, registry

THIRD_PARTY = """
import inspect

import toolveto

calls, vetoes = [], set()

def note(hook, ctx):
    calls.append((hook, ctx.rule_id, [frame.frame for frame in inspect.stack(0)]))
    return toolveto.Deny("No.") if (hook, ctx.rule_id) in vetoes else None
"""
HOOK = """
@toolveto.hookimpl
def {0}(ctx):
    return note("{0}", ctx)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package whose kind `witness` notes who calls each of its hooks."""
    info = tmp_path / "witness-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: witness\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[toolveto.kinds]\nwitness = witness\n")
    (tmp_path / "witness.py").write_text(THIRD_PARTY + "".join(map(HOOK.format, hookspecs.HOOKS)))
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("witness")
    del sys.modules["witness"]


def live_through(guard):
    guard.hear("Go.", session="s")
    guard.finish(guard.admit(Call("tool", {"n": 1}, session="s")), Result("text"))
    guard.stop(session="s")


def assert_fired_by_pluggy(hook, frames):
    codes = [frame.f_code for frame in frames]
    by_pluggy = codes.index(pluggy.HookCaller.__call__.__code__)
    assert codes[by_pluggy + 1] is Registry.fire.__code__
    assert frames[by_pluggy].f_locals["self"].spec.function is getattr(hookspecs, hook)


def test_a_third_partys_hooks_are_called_by_pluggy_through_the_registry(plugin):
    live_through(guard_of(rule("witness")))
    assert {hook for hook, _, _ in plugin.calls} == set(hookspecs.HOOKS)
    for hook, _, frames in plugin.calls:
        assert_fired_by_pluggy(hook, frames)


@pytest.mark.parametrize("hook", hookspecs.HOOKS)
def test_so_is_a_function_that_was_added_in_code(hook):
    guard, stacks = guard_of(rule("denylist", scope="other")), []
    guard.add("observe", "so that masks fire", lambda: None)
    guard.add("prompt", "so that the guard listens", lambda: None)
    guard.add(hook, "mine", lambda: stacks.append([each.frame for each in inspect.stack(0)]))
    live_through(guard)
    assert_fired_by_pluggy(hook, stacks[0])


@pytest.mark.parametrize("hook", ["pre_tool", "claim", "post_tool", "stop"])
def test_a_veto_stops_the_later_hooks(plugin, hook):
    plugin.vetoes.add((hook, "second"))
    live_through(guard_of(*(rule("witness", id=name) for name in ("first", "second", "third"))))
    assert [name for each, name, _ in plugin.calls if each == hook] == ["first", "second"]


def test_the_cache_of_callers_is_bounded(monkeypatch):
    monkeypatch.setattr(registry, "_MOST_CACHED_HANDLERS", 8)
    guard = guard_of(*(rule("denylist", where("n", "equals", n)) for n in range(50)))
    assert {verdict(guard, n=n) for n in [*range(50)] * 2} == {"deny"}
    assert len(guard._current().layers[0].registry._callers) <= 8
