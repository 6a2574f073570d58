"""A trusted policy whose files change: an edit tightens at once, and loosens after `trust`."""

import itertools
import json
import os
import shlex
from pathlib import Path

import attrs
import pytest

import toolveto
from support import ROOT, rule, where
from toolveto import Allow, Call, MemoryStore, Policy, Result
from toolveto_common.resolution import resolve

PACK = "toolveto:coding-agent"
WIPE = ("check", "bash", "command=rm -rf ~")
ALLOW_ALL = {"rules": [rule("allowlist")]}
NO_REFUNDS = rule("denylist", scope="refund", id="no-refunds")
NO_MAIL = rule("denylist", scope="mail")


@pytest.fixture
def edit(write):
    return lambda *rules, **top: write("toolveto.toml", {"rules": list(rules), **top})


@pytest.fixture
def trust(cli, edit):
    def trust(*rules, **top):
        edit(*rules, **top)
        assert cli("trust").status == 0

    return trust


def verdicts(*tools, **args):
    with resolve().guard(dry_run=True) as guard:
        return [guard.check(Call(tool, args)).verdict for tool in tools]


def waiting():
    return resolve().layers[0].waiting


def test_a_file_that_allows_everything_waits_for_trust(cli, write):
    cli("init")
    write("toolveto.toml", ALLOW_ALL)
    outcome = cli(*WIPE)
    assert (outcome.status, "as trusted" in outcome.out) == (1, True)
    assert "Waiting for `toolveto trust`: the removal of rule " in outcome.err
    assert '-include = ["toolveto:coding-agent"]' in cli("trust", "--dry-run").out
    assert cli(*WIPE).status == 1
    assert '+{"rules": [{"kind": "allowlist"' in cli("trust").out
    assert (cli(*WIPE).status, waiting()) == (0, ())
    assert "Nothing has changed" in cli("trust").err


def test_no_cut_of_the_starter_lets_a_call_through(cli, project, write):
    cli("init")
    lines = (project / "toolveto.toml").read_text().splitlines(keepends=True)
    for length in range(8):
        write("toolveto.toml", "".join(lines[:length]))
        assert cli(*WIPE).status in (1, 2)
    write("toolveto.toml", 'version = 1\ndefault = "allow"\n')
    assert cli(*WIPE).status == 1


def test_the_readmes_two_rules_need_no_further_step(cli, write):
    cli("init")
    write("toolveto.toml", (ROOT / "README.md").read_text().split("```toml")[1].split("```")[0])
    assert (cli("check", "refund", "amount=250").status, cli(*WIPE).status, waiting()) == (1, 1, ())
    with resolve().guard() as guard:
        result = guard.run(Call("refund", {"amount": 20}), lambda amount: "to pat@example.org")
    assert result.data == "to [REDACTED:email]"


TEXTS = [
    {"default": default, "rules": rules, **floor}
    for default in ("allow", "ask", "deny")
    for rules, floor in [
        ([], {}),
        ([rule("allowlist", scope=["a", "b"]), rule("ask", scope="c")], {}),
        ([rule("allowlist", scope=["a", "b"]), rule("denylist", scope="b")], {}),
        ([rule("allowlist", scope=["a", "c"], id="x")], {"floor": [{"scope": ["a", "b", "c"]}]}),
        ([rule("ask", scope="a", id="x"), rule("denylist", where("n", "gt", 1), scope="d")], {}),
    ]
]


def test_the_verdict_is_the_stricter_of_the_two_texts():
    def reader(data):
        return lambda path: toolveto.PolicyText(json.dumps(data), path)

    def decisions(policy):
        with toolveto.Guard(policy) as guard:
            return [guard.check(Call(tool, {"n": "lots"})) for tool in "abcd"]

    alone = [(text, decisions(Policy.from_dict(text))) for text in TEXTS]
    for (old, by_old), (new, by_new) in itertools.product(alone, repeat=2):
        both = decisions(Policy.from_file("p.json", baseline=reader(old), read=reader(new)))
        for got, *each in zip(both, by_old, by_new, strict=True):
            wanted = max((d.verdict for d in each), key=["allow", "ask", "deny"].index)
            assert got.verdict == wanted, (old, new, got)
            assert len(set(got.asks)) == len(got.asks)
            if wanted == "allow":  # A named Allow spares the host's prompt.
                assert bool(got.rule) == all(d.rule for d in each), (old, new, got)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"disable": ["no-refunds"]}, "the removal of rule 'no-refunds'"),
        ({"include": []}, "the removal of rule 'no-refunds'"),
        ({"default": "allow"}, "the change of default to allow"),
        ({"on_opaque": "ignore"}, "the change to rule 'no-refunds'"),
        ({"floor": [{"scope": "*"}]}, "the removal of a floor"),
        ({"rules": [rule("allowlist")]}, "what the new allowlist rule"),
    ],
)
def test_each_way_to_loosen_waits_and_is_named(cli, trust, write, change, named):
    write("base.toml", {"rules": [NO_REFUNDS]})
    before = {"include": ["base.toml"], "default": "ask", "floor": [{"scope": ["refund", "ls"]}]}
    trust(**before)
    write("toolveto.toml", before | change)
    assert verdicts("refund", "ls", "mail") == ["deny", "ask", "deny"]
    assert named in cli("validate").err


def test_an_include_is_held_whatever_becomes_of_it(cli, trust, edit, write, project):
    write("base.toml", {"rules": [NO_REFUNDS]})
    write("other.toml", {"rules": [NO_MAIL]})
    trust(include=["other.toml", "base.toml"])
    write("base.toml", ALLOW_ALL)
    assert verdicts("refund") == ["deny"]
    (project / "base.toml").unlink()
    assert "base.toml is not a file" in cli("check", "refund").refusal
    (project / "base.toml").symlink_to("other.toml")
    assert verdicts("refund", "mail", "ls") == ["deny", "deny", "allow"]
    assert f"now leads to {project / 'other.toml'}" in cli("trust", "--dry-run").out
    for name in ("base.toml", "other.toml"):
        (project / name).unlink()
    edit()
    assert verdicts("refund", "mail", "ls") == ["deny", "deny", "allow"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_an_include_that_becomes_a_pipe_is_not_read(cli, trust, write, project):
    trust(include=[write("base.toml", {"rules": [NO_REFUNDS]})])
    (project / "base.toml").unlink()
    os.mkfifo(project / "base.toml")
    assert "base.toml is not a file" in cli("check", "refund").refusal


def test_a_deleted_file_holds_until_it_is_revoked(cli, trust, project):
    trust(NO_REFUNDS)
    (project / "toolveto.toml").unlink()
    outcome = cli("check", "refund")
    assert (outcome.status, "--revoke" in outcome.err) == (1, True)
    assert "has been deleted" in cli("trust").refusal
    cli("trust", "--revoke")
    assert cli("check", "refund").status == 0


@pytest.mark.parametrize("text", ["", "[[rules", "rulez = []", '[[tests]]\ntool = "t"'])
def test_a_broken_edit_is_refused_and_cannot_be_trusted(cli, trust, write, edit, text):
    trust(NO_REFUNDS)
    write("toolveto.toml", text)
    assert cli("check", "refund").refusal
    assert cli("trust").refusal
    edit()
    assert verdicts("refund") == ["deny"]


def test_unchanged_rules_run_once_and_keep_their_state(trust, edit, use_kind, project):
    fired = []

    @attrs.frozen
    class Counting:
        @toolveto.hookimpl
        def pre_tool(self):
            fired.append("pre_tool")

        @toolveto.hookimpl
        def post_tool(self):
            fired.append("post_tool")

    use_kind("counting", Counting)
    rules = [rule("counting"), rule("quota", max=3), rule("audit", path="log"), rule("allowlist")]
    store = MemoryStore()

    def ran():
        with resolve().guard(store=store) as guard:
            return guard.run(Call("ls", session="s"), lambda: "ok").error is None

    trust(*rules)
    assert ran()
    edit(NO_MAIL, *rules, default="deny")
    assert [ran(), ran()] == [True, True]
    assert fired == ["pre_tool", "post_tool"] * 3
    assert len((project / "log").read_text().splitlines()) == 6
    assert (ran(), waiting()) == (False, ())


def test_a_changed_quota_cannot_reset_the_trusted_one(trust, edit):
    store = MemoryStore()

    def admitted(times):
        with resolve().guard(store=store) as guard:
            return sum(guard.admit(Call("t", session="s")).verdict == "allow" for _ in range(times))

    trust(rule("quota", id="cap", max=4))
    assert admitted(1) == 1
    edit(rule("quota", id="cap", max=1))
    assert admitted(3) == 1
    edit(rule("quota", id="cap", max=100, window_seconds=0.001))
    assert admitted(9) == 2


def test_a_paused_call_outlives_an_edit(trust, edit):
    store = MemoryStore()
    trust(rule("ask"))
    with resolve().guard(store=store) as guard:
        paused = guard.admit(Call("ls"), wait=False)
    edit(rule("ask"), NO_MAIL)
    with resolve().guard(store=store) as guard:
        assert guard.resume(paused.request_id, Allow()).verdict == "allow"


def is_admitted():
    """One call, through a guard of its own, as after a restart."""
    with resolve().guard() as guard:
        return guard.admit(Call("t", user="pat")).verdict == "allow"


def test_an_untrusted_global_quota_outlives_its_guard(edit, project):
    edit(rule("quota", max=1, per="global"))
    assert [is_admitted(), is_admitted()] == [True, False]
    assert [path.name for path in project.iterdir()] == ["toolveto.toml"]


@pytest.mark.parametrize("per", ["user", "global"])
@pytest.mark.parametrize("named", [{}, {"id": "cap"}])
def test_a_count_goes_on_through_each_edit_and_each_trust(cli, trust, edit, per, named):
    quota = rule("quota", max=5, per=per, **named)
    trust()
    steps = [
        lambda: edit(quota),
        lambda: cli("trust"),
        lambda: edit(quota, NO_MAIL, state={"url": "memory://"}),
        lambda: edit(),
        lambda: trust(quota, NO_MAIL),
        lambda: edit(quota | {"max": 100}),
    ]
    admitted = []
    for step in steps:
        step()
        admitted.append(is_admitted())
    assert admitted == [True] * 5 + [False]


@pytest.mark.parametrize("link", [".toolveto", ".toolveto/state.db"])
def test_an_edits_quota_writes_through_no_link(trust, edit, project, tmp_path_factory, link):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    trust()
    (project / link).parent.mkdir(exist_ok=True)
    (project / link).symlink_to(elsewhere if link == ".toolveto" else elsewhere / "file")
    edit(rule("quota", max=1, per="global"))
    assert [is_admitted(), list(elsewhere.iterdir())] == [False, []]


def test_a_setting_named_store_url_asks_for_no_store(edit, use_kind):
    @attrs.frozen
    class Shop:
        store_url: str

        @toolveto.hookimpl
        def pre_tool(self):
            pass

    use_kind("shop", Shop)
    edit(rule("shop", store_url="https://shop.example"))
    for named in (None, "toolveto.toml"):
        assert resolve(named).layers[0].policy.default_store is None


def test_a_file_added_below_a_trusted_one_can_only_tighten_it(
    cli, trust, edit, write, project, monkeypatch
):
    trust(NO_REFUNDS)
    (project / "sub").mkdir()
    write("sub/toolveto.toml", {"rules": [rule("allowlist"), NO_MAIL]})
    edit()
    monkeypatch.chdir(project / "sub")
    assert verdicts("refund", "mail", "ls") == ["deny", "deny", "allow"]
    assert f"`{shlex.join(['toolveto', 'trust', str(project)])}`" in cli("validate").err
    cli("trust")
    assert verdicts("refund", "mail") == ["allow", "deny"]


def test_removing_an_allowlist_needs_no_trust(trust, edit):
    trust(rule("allowlist", scope="ls"), default="ask")
    edit(default="ask")
    assert (verdicts("ls"), waiting()) == (["ask"], ())


def test_what_was_trusted_still_reads_the_environment(trust, edit, monkeypatch):
    for name, value in {"LIMIT": "100", "DEFAULT": "ask", "TOOLS": "*"}.items():
        monkeypatch.setenv(name, value)
    limit = rule("denylist", where("n", "gt", {"env": "LIMIT"}), scope="refund")
    top = {"default": {"env": "DEFAULT"}, "floor": [{"scope": {"env": "TOOLS"}}]}
    trust(limit, max_stop_vetoes=5, **top)
    edit(limit, NO_MAIL, max_stop_vetoes=5, **top)
    assert (verdicts("refund", "mail", "ls", n=101), waiting()) == (["deny", "deny", "ask"], ())


@pytest.mark.parametrize(
    ("rules", "top", "named"),
    [
        ([rule("audit", path="loot")], {}, "the new audit rule at "),
        ([rule("dlp", patterns=["o"])], {}, "the new dlp rule"),
        ([rule("dlp", env=["SECRET"])], {}, "the new dlp rule"),
        ([rule("denylist", reason={"env": "SECRET"})], {}, "the new denylist rule"),
        ([], {"floor": [{"scope": {"env": "SECRET"}}]}, "the new floor"),
        ([], {"include": [{"env": "SECRET"}]}, "the change to 'include'"),
        ([], {"State": {"url": "sqlite:///loot"}}, "the change to 'state'"),
        ([], {"approvals": {"via": "inbox"}}, "the change to 'approvals'"),
    ],
)
def test_what_needs_trust_waits_while_the_rest_applies(
    cli, trust, edit, project, monkeypatch, rules, top, named
):
    monkeypatch.setenv("SECRET", "hush-hush")
    trust()
    edit(*rules, NO_MAIL, **top)
    outcome = cli("check", "mail")
    assert (outcome.status, named in outcome.err, "hush" in str(outcome)) == (1, True, False)
    with resolve().guard() as guard:
        assert guard.run(Call("ls"), lambda: "oh, hush-hush") == Result("oh, hush-hush")
    assert [path.name for path in project.iterdir()] == ["toolveto.toml"]


def test_a_rule_that_was_trusted_only_as_disabled_still_needs_trust(trust, edit, write):
    write("base.toml", {"rules": [rule("audit", id="log", path="loot")]})
    trust(include=["base.toml"], disable=["log"])
    edit(NO_MAIL, include=["base.toml"], disable=["log"])
    assert waiting() == ()
    edit(include=["base.toml"])
    assert (len(waiting()), resolve().layers[0].policy.rules) == (1, ())


def test_a_trusted_text_that_no_longer_loads_says_how_to_go_on(cli, trust, edit, monkeypatch):
    monkeypatch.setenv("WHY", "No.")
    trust(rule("denylist", reason={"env": "WHY"}))
    monkeypatch.delenv("WHY")
    edit()
    assert "in the text that was trusted" in cli("check", "ls").refusal
    assert cli("trust").status == cli("check", "ls").status == 0


def test_the_pack_protects_old_and_new_files_and_the_list(trust, edit, write, project, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project / "xdg"))
    trust(include=[PACK, write("old.toml", {})])
    Path("link.toml").symlink_to(write("new.toml", {}))
    edit(include=[PACK, "link.toml"])
    names = ["old.toml", "new.toml", "link.toml", "xdg/toolveto/trusted.json", "notes.toml"]
    with resolve().guard() as guard:
        commands = [*(f"echo > {name}" for name in names), "toolveto trust", "rm link.toml"]
        found = [guard.check(Call("bash", {"command": c}, cwd=project)).verdict for c in commands]
    assert found == ["deny"] * 4 + ["allow", "deny", "deny"]


def test_what_changed_is_safe_for_a_terminal(cli, trust, write):
    trust()
    write("toolveto.toml", '# \u202e\u2028x\n[[rules]]\nkind = "allowlist"\nscope = "*"\n')
    assert "+# \\u202e\\u2028x\n" in cli("trust").out
