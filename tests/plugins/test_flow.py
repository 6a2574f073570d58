import re
import tomllib

import pytest

from support import ROOT, guard_of, refusal, rule, verdict, where
from toolveto import Allow, Call, Guard, Result


def run(guard, tool, result=None, session="s", **args):
    guard.run(Call(tool, args, session=session), lambda **_: result)


def result_is(path, value):
    return {"result_path": path, "op": "equals", "value": value}


@pytest.mark.parametrize("order", [("crm:find", "webfetch"), ("webfetch", "crm:find")])
def test_sending_needs_a_person_after_private_data_and_untrusted_content(order):
    guard = Guard.from_file(ROOT / "examples" / "private-data-flow.toml")
    run(guard, order[0], n=1)
    run(guard, order[1], session="other")
    assert verdict(guard, "mail:send") == "allow"
    run(guard, order[1], Result(error="It can carry text too."), n=2)
    decision = guard.check(Call("mail:send", session="s"))
    assert (decision.verdict, verdict(guard, "read")) == ("ask", "allow")
    assert f"{order[0]}(n=1)" in decision.reason
    assert f"{order[1]}(n=2)" in decision.reason
    assert guard.check(Call("mail:send")).verdict == "deny"
    guard.forget_session("s")
    assert verdict(guard, "mail:send") == "allow"


def test_a_flow_can_read_results_and_ignores_calls_that_did_not_run():
    after = {"scope": "read", "matcher": result_is("label", "secret")}
    denied = rule("denylist", where("path", "equals", "no"), scope="read")
    guard = guard_of(rule("flow", scope="send", after=after), denied, rule("dlp", detect="email"))
    run(guard, "read", {"label": "public"})
    run(guard, "read", {"label": "secret"}, path="no")
    assert verdict(guard, "send") == "allow"
    run(guard, "read", '{"label": "secret"}', path="pat@example.org")
    decision = guard.check(Call("send", session="s"))
    assert (decision.verdict, "pat@" in decision.reason) == ("deny", False)


def test_read_before_edit():
    guard = guard_of(rule("requires", scope="edit", first="read", same="path"))
    run(guard, "read", path=["a", "b"])
    run(guard, "read", Result(error="gone"), path="c")
    run(guard, "read", session="other", path="d")
    run(guard, "read")
    paths = ["a", ["a", "b"], ["a", "c"], "c", "d", None, []]
    assert [verdict(guard, "edit", path=each) for each in paths] == ["allow"] * 2 + ["deny"] * 5
    assert "call to read, with the same path" in guard.check(Call("edit", session="s")).reason


@pytest.mark.parametrize(
    "tests",
    [{"matcher": result_is("cabin", "economy")}, {"unless": result_is("cabin", "basic")}],
    ids=["matcher", "unless"],
)
def test_the_latest_call_counts(tests):
    guard = guard_of(rule("requires", scope="change", first={"scope": "get", **tests}, same="id"))
    found = []
    for reservation, cabin in [(1, "economy"), (2, "basic"), (1, "basic"), (1, "economy")]:
        run(guard, "get", {"cabin": cabin}, id=reservation)
        found.append(verdict(guard, "change", id="1"))
    assert found == ["allow", "allow", "deny", "allow"]


def test_a_requirement_is_checked_again_after_a_wait():
    def approver(_):
        run(guard, "get", {"ok": False})
        return Allow()

    first = {"scope": "get", "matcher": result_is("ok", True)}
    rules = rule("requires", scope="go", first=first), rule("ask", scope="go")
    guard = guard_of(*rules, approver=approver)
    run(guard, "get", {"ok": True})
    assert guard.admit(Call("go", session="s")).verdict == "deny"


def test_a_requirement_can_ask_instead():
    guard = guard_of(
        rule("requires", scope="go", first="get", action="ask"), approver=lambda _: Allow()
    )
    assert (verdict(guard, "go"), guard.admit(Call("go", session="s")).verdict) == ("ask", "allow")


PYTEST = {"scope": "bash", "matcher": where("command", "shell", "pytest")}


@pytest.mark.parametrize(
    ("steps", "may_stop"),
    [
        ([], True),
        (["ls"], True),
        (["edit"], False),
        (["edit", "cd app && uv run pytest -q"], True),
        (["edit", "pytest", "ls"], True),
        (["pytest", "edit"], False),
        (["edit", "pytest --fail"], False),
        (["edit", "echo pytest"], False),
        (["edit", "$RUNNER"], False),
    ],
)
def test_tests_must_pass_after_the_last_edit(steps, may_stop):
    guard = guard_of({"kind": "stop-gate", "needs": PYTEST, "since": {"scope": "edit"}})
    for step in steps:
        result = Result(error="1 failed" if "--fail" in step else None)
        run(guard, "edit" if step == "edit" else "bash", result, command=step)
    decision = guard.stop(session="s")
    assert (decision.verdict == "allow", "pytest" not in decision.reason) == (may_stop, may_stop)


@pytest.mark.parametrize(
    ("command", "may_stop"),
    [
        *((each, True) for each in ["cd a; pytest -q 2>&1", "pytest && ls", "pytest\n"]),
        *((each, False) for each in ["pytest || true", "pytest 2>&1 | tail", "pytest; ls"]),
        *((each, False) for each in ["pytest &", "pytest\nls"]),
    ],
)
def test_the_documented_stop_gate_leaves_out_a_run_whose_status_is_lost(command, may_stop):
    page = (ROOT / "docs" / "flow.md").read_text("utf-8")
    guard = Guard.from_dict(tomllib.loads(re.findall(r"(?s)```toml\n(.*?)```", page)[-1]))
    run(guard, "edit")
    run(guard, "bash", command=command)
    assert (guard.stop(session="s").verdict == "allow") == may_stop


def test_without_since_the_need_must_be_met_once_and_its_result_must_qualify():
    guard = guard_of(
        {"kind": "stop-gate", "needs": {"scope": "t", "matcher": result_is("*", "ok")}}
    )
    found = []
    for result in (["ok", "failed"], ["ok", "ok"]):
        run(guard, "t", result)
        found.append(guard.stop(session="s").verdict)
    assert found == ["deny", "allow"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (rule("flow", after=[]), "'after'"),
        (rule("flow", after=[{"matcher": where("a", "equals", 1)}]), "after[1].scope: is missing"),
        (rule("requires", first={"scope": "a", "matchr": {}}), "Did you mean 'matcher'"),
        ({"kind": "stop-gate", "since": "edit"}, "needs: is missing"),
    ],
)
def test_bad_settings_are_refused(table, words):
    assert words in refusal(table)


def test_a_flow_is_checked_again_after_a_wait():
    rules = rule("flow", scope="send", after="read"), rule("ask", scope="send")
    guard = guard_of(*rules, approver=lambda _: run(guard, "read") or Allow())
    assert guard.admit(Call("send", session="s")).verdict == "deny"


def test_a_withheld_result_satisfies_nothing_but_still_restricts():
    first = {"scope": "get", "matcher": result_is("ok", True)}
    gate = {"kind": "stop-gate", "needs": "test", "since": "edit"}
    guard = guard_of(gate, rule("requires", scope="go", first=first))
    run(guard, "get", {"ok": True})
    guard.add("post_tool", "withhold", lambda result: False)
    for tool in ("edit", "test", "get"):
        run(guard, tool, {"ok": False})
    assert (guard.stop("s").verdict, verdict(guard, "go")) == ("deny", "deny")


def test_the_same_path_means_the_same_file():
    guard = guard_of(rule("requires", scope="edit", first="read", same="path"))
    guard.run(Call("read", {"path": "./a.py"}, session="s", cwd="/one"), lambda path: "")
    edits = [("a.py", "/one"), ("/one/a.py", "/two"), ("a.py", "/two")]
    found = [guard.check(Call("edit", {"path": p}, session="s", cwd=c)).verdict for p, c in edits]
    assert found == ["allow", "allow", "deny"]
