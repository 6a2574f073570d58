import asyncio
import contextvars
import importlib.metadata
import queue
import subprocess
import sys
import threading
import tomllib
from typing import ClassVar, Literal

import attrs
import pytest

import toolveto
from support import ROOT, guard_of, refusal, rule, verdict, where
from toolveto import Allow, Call, Deny, Guard, Policy, PolicyError, Result, hookimpl


def no_hooks():
    return {}


def undecorated():
    return {"claim": hookimpl(lambda self: None), "pre_tool": lambda self, call: None}


def misspelt():
    return {"pretool": hookimpl(lambda self, call: None)}


def wrong_signature():
    return {"pre_tool": hookimpl(lambda self, request: None)}


def wrong_keyword():
    return {"pre_tool": hookimpl(lambda self, *, result: None)}


def wrapper():
    def pre_tool(self):
        yield

    return {"pre_tool": hookimpl(wrapper=True)(pre_tool)}


def first():
    return {"pre_tool": hookimpl(tryfirst=True)(lambda self: None)}


def last():
    return {"post_tool": hookimpl(trylast=True)(lambda self: None)}


def no_self():
    return {"pre_tool": hookimpl(lambda call: None)}


def takes_a_common_key():
    return {"__annotations__": {"mode": str}, "pre_tool": hookimpl(lambda self: None)}


def trait_as_a_field():
    return {"__annotations__": {"blocking": bool}, "blocking": True}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (trait_as_a_field, "ClassVar"),
        (no_hooks, "no hooks"),
        (undecorated, "@toolveto.hookimpl"),
        (misspelt, "Did you mean 'pre_tool'"),
        (wrong_signature, "request"),
        (wrong_keyword, "It may take: call, ctx"),
        (wrapper, "could undo a veto"),
        (first, "hooks fire in policy order"),
        (last, "give the kind a stage"),
        (no_self, "must take self"),
        (takes_a_common_key, "every rule has mode"),
    ],
)
def test_a_kind_that_could_not_govern_is_refused(make_kind, body, words):
    toolveto.kind("bad")(attrs.frozen(type("Bad", (), body())))
    text = refusal(rule("bad"))
    assert "the kind 'bad' is broken" in text
    assert words in text


def test_settings_are_structured_strictly_at_any_depth(make_kind):
    @attrs.frozen
    class Window:
        from_hour: int
        days: tuple[Literal["mon", "tue"], ...] = ()

    @toolveto.kind("hours")
    @attrs.frozen
    class Hours:
        windows: list[Window]
        note: int | str | None = None

        @hookimpl
        def pre_tool(self):
            return Deny(f"{self.windows[0].from_hour} {self.windows[0].days} {self.note}")

    guard = guard_of(rule("hours", windows={"From-Hour": 9, "days": "mon"}, note="n"))
    assert guard.check(Call("t")).reason == "9 ('mon',) n"
    text = refusal(rule("hours", windows=[{"from_hour": "9"}, {"days": ["sun"]}], note=1.5))
    places = ["windows[1].from_hour", "windows[2].from_hour", "windows[2].days[1]", "note"]
    assert [line.split(": ")[2] for line in text.splitlines()] == places


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        ("restrict", {"all": "deny", "some": "deny", "opaque": "deny", "fired": [[9], [9, 1]]}),
        ("permit", {"all": "allow", "some": "deny", "opaque": "deny", "fired": [[9], [9, 1]]}),
        (
            "inspect",
            {"all": "allow", "some": "deny", "opaque": "deny", "fired": [[9], [9, 1], "?"]},
        ),
    ],
)
def test_the_effect_decides_when_a_kind_fires_and_what_allow_is_worth(make_kind, effect, expected):
    fired = []
    make_kind(
        "k", {"effect": effect}, pre_tool=lambda s, call: fired.append(call.args["n"]) or Allow()
    )
    guard = guard_of(rule("k", where("n", "gt", 5)), default="deny")
    found = {
        name: verdict(guard, n=n) for name, n in [("all", [9]), ("some", [9, 1]), ("opaque", "?")]
    }
    assert verdict(guard, n=1) == "deny"
    assert {**found, "fired": fired} == expected


def test_a_rule_without_pre_tool_still_gives_on_opaque(two_per_session):
    guard = guard_of({**two_per_session, "matcher": where("n", "gt", 5)})
    assert [verdict(guard, n=n) for n in (9, "lots")] == ["allow", "ask"]


def test_a_kind_sees_the_results_that_it_watches(make_kind):
    seen = []

    @toolveto.kind("watcher")
    @attrs.frozen
    class Watcher:
        watches: tuple[toolveto.Selector, ...]
        stage: ClassVar[str] = "record"

        @hookimpl
        def post_tool(self, call, result):
            seen.append((call.tool, result.data))

    passed = {"scope": "test", "matcher": {"result_path": "ok", "op": "equals", "value": True}}
    guard = guard_of(rule("watcher", scope="own", watches=[passed, "own", "read"]))
    for tool, data in [("own", 1), ("other", 2), ("test", {"ok": False}), ("test", {"ok": True})]:
        guard.finish(guard.admit(Call(tool)), Result(data))
    assert seen == [("own", 1), ("test", {"ok": True})]


def test_each_guard_opens_and_closes_its_own_copy(make_kind):
    log = []

    @toolveto.kind("opens")
    @attrs.define
    class Opens:
        fails: bool = False

        async def open(self, ctx):
            if self.fails:
                raise OSError("no route")
            log.append(("open", id(self), ctx.dry_run))

        def close(self):
            log.append(("close", id(self)))

        @hookimpl
        def pre_tool(self):
            return None

    policy = Policy.from_dict({"rules": [rule("opens")]})
    assert log == []
    with Guard(policy) as first, Guard(policy, dry_run=True):
        assert verdict(first) == "allow"
    first.close()
    one, two = log[0][1], log[1][1]
    assert one != two
    assert log == [("open", one, False), ("open", two, True), ("close", two), ("close", one)]
    assert verdict(first) == "deny"
    with pytest.raises(PolicyError, match="no route"):
        guard_of(rule("opens"), rule("opens", fails=True))
    assert log[-1][0] == "close"


def install(folder, distribution, entry_points, module="", group="kinds"):
    info = folder / f"{distribution}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[toolveto.{group}]\n{entry_points}\n")
    (folder / f"{distribution}.py").write_text(module)


def test_a_broken_plugin_harms_only_policies_that_name_it(tmp_path, monkeypatch):
    install(tmp_path, "crashes", "crashes = crashes", "raise RuntimeError('boom')")
    install(tmp_path, "silent", "silent = silent")
    monkeypatch.syspath_prepend(tmp_path)
    assert verdict(guard_of(rule("denylist"))) == "deny"
    assert "RuntimeError: boom" in refusal(rule("crashes"))
    assert "does not register" in refusal(rule("silent"))


def test_two_distributions_cannot_claim_one_name(tmp_path, monkeypatch):
    install(tmp_path, "rival", "denylist = rival")
    monkeypatch.syspath_prepend(tmp_path)
    assert "claimed by rival 1.0 and toolveto-denylist" in refusal(rule("denylist"))


MODULE = """
from importlib.resources import files
from os import open

import toolveto

needs_scope = False

@toolveto.hookimpl
def pre_tool(call):
    return toolveto.Deny("Closed.") if call.tool == "refund" else None

@toolveto.hookimpl(optionalhook=True)
def hook_of_a_later_version(anything):
    raise AssertionError
"""


def test_a_module_of_hooks_is_a_kind_with_no_settings(tmp_path, monkeypatch):
    install(tmp_path, "hours", "hours = hours", MODULE)
    install(tmp_path, "forgetful", "forgetful = forgetful", f"{MODULE}\ndef stop(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    guard = guard_of({"kind": "hours"})
    assert (guard.check(Call("refund")).reason, verdict(guard)) == ("Closed.", "allow")
    assert "unknown key 'start'" in refusal(rule("hours", start=9))
    assert "its stop would never run" in refusal(rule("forgetful"))


def test_a_module_declares_as_a_class_does(tmp_path, monkeypatch):
    install(tmp_path, "wary", "wary = wary", f"{MODULE}\nneeds_trust = True")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(PolicyError, match="untrusted"):
        Policy.from_dict({"rules": [rule("wary")]}, trusted=False)


@pytest.mark.parametrize(("name", "marker"), [("both", "@toolveto.kind('both')"), ("bare", "")])
def test_no_marked_hook_in_a_kinds_module_is_dropped(
    make_kind, tmp_path, monkeypatch, name, marker
):
    body = "@attrs.frozen\nclass Other:\n  @toolveto.hookimpl\n  def stop(self): pass"
    install(tmp_path, name, f"{name} = {name}", f"{MODULE}\nimport attrs\n{marker}\n{body}")
    monkeypatch.syspath_prepend(tmp_path)
    assert "would never run" in refusal(rule(name))


def test_an_untrusted_policy_cannot_use_a_kind_with_an_async_hook(make_kind):
    async def pre_tool(self):
        return None

    make_kind("remote", pre_tool=pre_tool)
    with pytest.raises(PolicyError, match="untrusted"):
        Policy.from_dict({"rules": [rule("remote")]}, trusted=False)


def test_a_missing_package_is_reported_once(monkeypatch):
    monkeypatch.setattr(toolveto.catalog.ops, "_registered", {})
    monkeypatch.setattr(toolveto.catalog.ops, "_installed", dict)
    tests = [where("command", "shell", "rm", exact=True), where("path", "path", "/")]
    [line] = refusal(*(rule("denylist", test) for test in tests)).splitlines()
    assert line.endswith("run `pip install ./plugins/shell`.")


def test_an_entry_point_cannot_take_a_built_in_name(tmp_path, monkeypatch):
    install(tmp_path, "acme_ops", "equals = acme_ops:Equals", group="ops")
    monkeypatch.syspath_prepend(tmp_path)
    text = refusal(rule("denylist", where("n", "equals", 1)))
    assert "the op 'equals' in acme_ops clashes with the built-in one" in text


def test_code_cannot_replace_a_built_in_kind():
    script = (
        "import attrs, toolveto\n"
        "hooks = {'pre_tool': toolveto.hookimpl(lambda self: None)}\n"
        "toolveto.kind('denylist')(attrs.frozen(type('Mine', (), hooks)))\n"
        "toolveto.Guard.from_dict({'rules': [{'kind': 'denylist', 'scope': '*'}]})"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "the kind 'denylist' in __main__ clashes with the built-in one" in done.stderr


def test_the_directory_names_the_package_of_every_plugin_that_ships(monkeypatch):
    shipped = {}
    for path in ROOT.glob("[phr]*/*/pyproject.toml"):
        project = tomllib.loads(path.read_text("utf-8"))["project"]
        advice = f"{project['name']}. In .* `pip install ./{'/'.join(path.parts[-3:-1])}`"
        for group, names in project.get("entry-points", {}).items():
            shipped |= {(group, name): advice for name in names}
    monkeypatch.setattr(toolveto.catalog.Catalog, "_installed", lambda self: {})
    for (group, name), advice in shipped.items():
        with pytest.raises(toolveto.PluginError, match=advice):
            toolveto.catalog.Catalog(group, "plugin").load(name)
    directory = importlib.metadata.entry_points(group="toolveto_directory")
    assert directory.names == {f"{group}.{name}" for group, name in shipped}


@pytest.mark.parametrize("hook", ["pre_tool", "post_tool"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_blocking_hook_has_a_time_limit(make_kind, hook, is_async):
    released = threading.Event()
    make_kind("slow", {"blocking": True}, **{hook: lambda self: released.wait() and None})
    guard = guard_of(rule("slow", id="r"), hook_timeout_seconds=0.05)
    try:
        run = (lambda *args: asyncio.run(guard.arun(*args))) if is_async else guard.run
        message = run(Call("tool"), lambda: "text").error.message
    finally:
        released.set()
    assert f"r failed in {hook}: timed out after 0.05 seconds (in the kind 'slow')" in message


def test_late_hooks_hold_few_threads_and_cannot_write_state(make_kind):
    released, outcomes = threading.Event(), queue.SimpleQueue()

    def claim(self, ctx):
        released.wait()
        try:
            outcomes.put(ctx.remember("cleared", True))
        except RuntimeError as error:
            outcomes.put(error)

    make_kind("slow", {"blocking": True}, claim=claim)
    guard = guard_of(rule("slow"), hook_timeout_seconds=0.001)
    reasons = [guard.admit(Call("tool", session="s")).reason for _ in range(40)]
    released.set()
    assert sum("have still not returned" in reason for reason in reasons) == 8
    assert all("after a timeout" in str(outcomes.get(timeout=30)) for _ in range(32))


def test_a_blocking_hook_sees_its_callers_context_variables(make_kind):
    who = contextvars.ContextVar("who")
    make_kind("k", {"blocking": True}, pre_tool=lambda self: Deny(who.get()))
    who.set("kim")
    assert guard_of(rule("k")).check(Call("tool")).reason == "kim"


@pytest.mark.parametrize(
    ("error", "shown"),
    [(KeyError("the result"), "KeyError"), (toolveto.PluginError("no service"), "no service")],
)
def test_a_failure_after_the_tool_names_the_kind_but_cannot_quote_the_result(
    make_kind, error, shown
):
    def post_tool(self):
        raise error

    make_kind("k", post_tool=post_tool)
    message = guard_of(rule("k", id="r")).run(Call("tool"), lambda: "text").error.message
    assert message.endswith(f"Rule r failed in post_tool: {shown} (in the kind 'k').")


def test_only_the_plugins_that_a_policy_names_are_imported():
    script = (
        "import sys, toolveto\n"
        "toolveto.Guard.from_dict({'rules': [{'kind': 'denylist', 'scope': '*'}]})\n"
        "print(*[name for name in sys.modules if name.startswith('toolveto_')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"toolveto_denylist"]


@pytest.mark.parametrize("method", ["open", "close"])
def test_a_kind_may_have_open_or_close_alone(make_kind, tmp_path, method):
    calls = []
    methods = {
        "open": lambda self, ctx: calls.append((ctx.rule_id, ctx.folder)),
        "close": lambda self: calls.append("closed"),
    }
    hooks = {"pre_tool": hookimpl(lambda self: None), method: methods[method]}
    toolveto.kind("k")(attrs.frozen(type("Made", (), hooks)))
    (tmp_path / "p.toml").write_text('rules = [{ kind = "k", scope = "*", id = "r" }]')
    Guard.from_file(tmp_path / "p.toml").close()
    assert calls == [("r", tmp_path) if method == "open" else "closed"]
