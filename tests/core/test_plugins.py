import subprocess
import sys
from typing import ClassVar, Literal

import attrs
import pytest

import toolveto
from support import guard_of, refusal, rule, verdict, where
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


def install(folder, distribution, entry_points, module=""):
    info = folder / f"{distribution}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[toolveto.kinds]\n{entry_points}\n")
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
