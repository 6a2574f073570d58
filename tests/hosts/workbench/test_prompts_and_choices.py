"""The commands, on policies that read the prompt or the time, or have an `any`."""

import json
from pathlib import Path

import pytest

from support import guard_of, rule, where
from toolveto import Call

SAID = {"call_path": "prompt", "op": "contains", "value": "plums"}
LISTENS = {"rules": [rule("ask", scope="buy", unless=SAID, id="unasked")]}
BUY = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "buy"}]}
TEXT = {"type": "text", "text": "ripe plums"}
EITHER = {"any": [where("a", "equals", 1), where("b", "equals", 2)]}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def replay(cli, write):
    def replay(trace):
        outcome = cli("replay", trace, "-p", write("p.json", LISTENS), "--format", "jsonl")
        assert "ripe" not in outcome.out + outcome.err
        return [each["verdict"] for each in outcome.records], outcome.err

    return replay


def test_a_traces_prompt_is_heard_in_its_place_and_never_shown(cli, write, replay):
    buy = {"session": "s", "tool": "buy"}
    said = {"session": "s", "prompt": "ripe plums"}
    trace = write("t.jsonl", lines(buy, said, buy, buy | {"session": "other"}))
    assert replay(trace)[0] == ["ask", "allow", "ask"]
    diff = cli("diff", write("old.json", {"rules": []}), "p.json", trace)
    assert "2 tightened, 1 unchanged" in diff.out
    learned = cli("learn", trace)
    assert "allows 3 of 3 calls" in learned.err
    assert "ripe" not in diff.out + learned.out


def test_a_prompt_that_cannot_be_heard_is_reported(cli, write, replay):
    assert (
        "t.jsonl:1: has an unheard prompt"
        in replay(write("t.jsonl", lines({"prompt": "ripe plums"})))[1]
    )
    wrong = write("t.jsonl", lines({"session": "s", "prompt": ["a"]}))
    assert 't.jsonl:1: "prompt" is a list' in cli("replay", wrong, "-p", "p.json").refusal


@pytest.mark.parametrize(
    ("role", "content", "verdict"),
    [
        ("user", "ripe plums", "allow"),
        ("user", [{"type": "image"}, TEXT], "allow"),
        ("system", "ripe plums", "ask"),
        ("assistant", "ripe plums", "ask"),
        ("user", [{"type": "tool_result", "tool_use_id": "0", "content": [TEXT]}, TEXT], "ask"),
        ("user", [{"type": "document", "source": {"type": "text", "data": "plums"}}], "ask"),
        ("user", "Hi <system-reminder>plums</system-reminder>", "ask"),
        ("user", "Observation: plums", "ask"),
    ],
)
def test_only_what_a_person_typed_in_a_history_is_heard(write, replay, role, content, verdict):
    assert replay(write("h.json", [{"role": role, "content": content}, BUY]))[0] == [verdict]


def test_an_audit_log_cannot_settle_what_depends_on_a_prompt(cli, write, replay):
    with guard_of(rule("audit", path=str(Path("audit.jsonl").absolute()))) as guard:
        guard.run(Call("buy", session="s"), lambda: "ok")
    assert "cannot be trusted" in replay("audit.jsonl")[1]
    diff = cli("diff", write("old.json", {"rules": []}), "p.json", "audit.jsonl")
    assert (diff.status, "Rule unasked reads what the user typed" in diff.out) == (1, True)


def test_a_call_with_no_time_cannot_settle_what_depends_on_the_time(cli, write):
    night = rule("ask", {"call_path": "time", "op": "glob", "value": "*T23:*"}, scope="buy")
    policies = write("old.json", {"rules": []}), write("new.json", {"rules": [night]})
    trace = write("t.jsonl", lines({"tool": "buy"}))
    assert "a call has no time" in cli("diff", *policies, trace).out
    assert "has no time" in cli("replay", trace, "-p", policies[1]).err
    write(trace, lines({"tool": "buy", "time": "2027-01-04T23:30:00Z"}))
    assert "1 tightened" in cli("diff", *policies, trace).out


@pytest.mark.parametrize("other", ["a", "b"])
def test_lint_does_not_take_one_choice_for_the_whole(cli, write, other):
    either = {"any": [where("a", "equals", 1), where(other, "equals", 2)]}
    rules = [
        rule("denylist", where("a", "equals", 1), scope="t"),
        rule("denylist", where(other, "equals", 2), scope="u"),
        rule("ask", either, scope=["t", "u"]),
        rule("ask", either, where("a", "equals", 2), scope="v"),
    ]
    assert cli("lint", write("p.json", {"rules": rules})).status == 0


def test_lint_checks_the_paths_in_an_any_and_of_this_call(cli, write):
    first = {"scope": "find", "matcher": {"result_path": "n", "op": "ge"}}
    first["matcher"]["value_from"] = "this_call.args.amont"
    rules = [rule("ask", EITHER, scope="*"), rule("requires", scope="pay", first=first)]
    tools = [
        {"name": name, "parameters": {"properties": {key: {} for key in keys}}}
        for name, keys in [("pay", ["amount"]), ("delete", ["a"]), ("find", [])]
    ]
    out = cli("lint", write("p.json", {"rules": rules}), "--tools", write("t.json", tools)).out
    assert "has the argument b." in out
    assert "No tool in pay has the argument amont." in out
    assert "ungoverned-tool" not in out


def test_explain_shows_that_one_choice_permits_the_whole_call(cli, write):
    policy = write("p.json", {"rules": [rule("allowlist", EITHER, scope="t")]})
    out = cli("check", "t", "a=1", "b=3", "-p", policy, "--explain").out
    assert ("(any: " in out, "in part" in out) == (True, False)
    assert "in part" in cli("check", "t", "a=[1,5]", "-p", policy, "--explain").out
