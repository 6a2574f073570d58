import re
from xml.etree import ElementTree

import pytest

from support import ROOT, rule, where
from toolveto import Policy, catalog

RULES = [
    rule("denylist", where("amount", "gt", 1000), id="huge", scope="refund"),
    rule("ask", where("amount", "gt", 100), id="big", scope="refund"),
]


def refund(amount, expect, **keys):
    return {"tool": "refund", "args": {"amount": amount}, "expect": expect, **keys}


@pytest.fixture
def run(cli, write):
    def run(*tests, rules=RULES, options=(), **top_level):
        policy = write("p.json", {"rules": rules, "tests": list(tests), **top_level})
        return cli("test", policy, *options)

    return run


@pytest.mark.parametrize("pack", catalog.packs.names())
def test_each_pack_has_tests_that_reach_all_its_rules(cli, pack):
    outcome = cli("test", f"toolveto:{pack}", "--strict")
    assert outcome.status == 0, outcome.out


def test_the_manuals_example_passes(cli, write):
    page = (ROOT / "docs/reference/commands/testing.md").read_text("utf-8")
    outcome = cli("test", write("p.toml", re.search(r"```toml\n(.*?)```", page, re.S)[1]))
    assert (outcome.status, outcome.out in page) == (0, True)


def test_a_failure_says_what_happened_instead(run):
    outcome = run(refund(5, "allow"), refund(500, "deny"), refund(5000, "deny", rule="big"))
    assert outcome.status == 1
    assert "test 2: refund amount=500\n     expected deny, but got ask from big" in outcome.out
    assert "expected the rule big, but got deny from huge" in outcome.out
    assert outcome.out.endswith("3 tests: 1 passed, 2 failed.\n")


def test_rules_that_no_test_reached_are_listed(run):
    tests = refund(500, "ask", rule="big"), refund("lots", "ask")
    outcome = run(*tests, include=["toolveto:coding-agent"])
    assert outcome.status == 0
    assert re.search(r"No test reached 1 rule:\n +huge ", outcome.out)
    assert run(*tests, options=["--strict"]).status == 1


def test_earlier_calls_count_for_their_own_test_only(run):
    earlier = {"tool": "refund"}
    tests = [
        refund(1, "deny", before=[earlier]),
        refund(1, "allow", rule="default"),
        refund(1, "allow", before=[earlier | {"session": "other"}]),
        refund(1, "deny", session=""),
    ]
    assert run(*tests, rules=[rule("quota", max=1)]).status == 0
    outcome = run(refund(1, "deny", before=[earlier, earlier]), rules=[rule("quota", max=1)])
    assert (outcome.status, "earlier call 2 was denied" in outcome.out) == (1, True)


@pytest.mark.parametrize(
    ("dlp", "keys", "complaint"),
    [
        ("redact", {"expect_result": {"to": "[REDACTED:email]"}}, None),
        ("redact", {"expect_result": {"to": "nobody"}}, "expected the result"),
        ("redact", {"expect_withheld": True}, "to be withheld"),
        ("withhold", {"expect_withheld": True}, None),
        ("withhold", {}, "expected a result"),
        ("redact", {"expect_args": {"amount": 1, "dry": True}}, None),
        ("redact", {"expect_args": {"amount": 1, "dry": 1}}, "expected the arguments"),
        ("redact", {"expect_args": {"amount": 1.0, "dry": True}}, None),
        ("redact", {"expect_result": {"to": "sam@example.org"}}, "a part that is masked"),
        ("redact", {"name": "to pat@example.org", "rule": "x"}, "to [REDACTED:email]"),
        ("redact", {"expect_args": {"amount": 1}}, "expected the arguments"),
    ],
)
def test_results_and_arguments(run, dlp, keys, complaint):
    rules = [rule("dlp", detect=["email"], results=dlp), rule("rewrite", set={"dry": True})]
    outcome = run(refund(1, "allow", result={"to": "pat@example.org"}, **keys), rules=rules)
    assert outcome.status == (1 if complaint else 0)
    assert (complaint or "1 passed") in outcome.out
    assert "pat@" not in outcome.out


def test_a_stop(run):
    gate = [{"kind": "stop-gate", "needs": "tests"}]
    tests = [
        {"stop": True, "expect": "deny"},
        {"stop": True, "expect": "deny", "before": {"tool": "tests", "error": "1 failed"}},
        {"stop": True, "expect": "allow", "before": {"tool": "tests"}},
    ]
    assert run(*tests, rules=gate, options=["--strict"]).status == 0
    assert run(refund(1, "allow"), rules=gate, options=["--strict"]).status == 1


def test_tests_beside_the_policy_or_in_a_named_file(cli, write):
    policy = write("p.json", {"rules": RULES, "tests": [refund(1, "allow")]})
    write("p.tests.toml", "[[Tests]]\r\nTool = 'x'\r\nexpect = 'allow'".encode("utf-16"))
    assert "2 tests: 2 passed" in cli("test", "-p", policy).out
    other = write("other.json", {"tests": [refund(1, "deny")]})
    assert "1 test: 0 passed" in cli("test", policy, "--tests", other).out
    write("p.tests.toml", 'default = "deny"')
    assert "would be ignored" in cli("test", policy).refusal


@pytest.mark.parametrize(
    ("test", "complaint"),
    [
        ({"tool": "a", "expects": "deny"}, "Did you mean 'expect'"),
        ({"tool": "a"}, "expect is missing"),
        ({"tool": "a", "expect": "denied"}, "one of: allow, ask, deny"),
        ({"tool": "a", "expect": "deny", "rule": ""}, "rule is empty"),
        ({"stop": True, "expect": "allow", "error": "failed"}, "a stop has no"),
        ({"expect": "deny"}, "either a tool or stop"),
        ({"tool": "a", "expect": "deny", "args": "ls"}, "args must be a table"),
        ({"tool": "a", "expect": "deny", "expect_result": "x"}, "no tool runs"),
        ({"tool": "a", "expect": "deny", "before": [{"args": {}}]}, "before: tool is missing"),
    ],
)
def test_a_test_that_cannot_be_read_is_refused(run, test, complaint):
    refusal = run(refund(1, "allow"), test).refusal
    assert ("p.json: test 2" in refusal, complaint in refusal) == (True, True)


def test_an_id_cannot_come_from_the_environment(run, monkeypatch):
    monkeypatch.setenv("HIDDEN", "zq9zq9")
    refusal = run(refund(1, "ask"), rules=[rule("ask", id={"env": "HIDDEN"})]).refusal
    assert ("write it out" in refusal, "zq9" in refusal) == (True, False)


def test_no_tests_is_an_error(run):
    assert "has no tests" in run().refusal


def test_junit_holds_any_text(run, project):
    name = 'a <b> & "c" \x1b'
    run(refund(1, "allow"), refund(1, "deny", name=name), options=["--junit", "out.xml"])
    report = ElementTree.parse(project / "out.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("2", "1")
    [failed] = report.findall("*/testcase[failure]")
    assert failed.get("name") == 'a <b> & "c" \\x1b'


def test_tests_survive_conversion_and_are_not_part_of_the_digest(write):
    tested = Policy.from_dict({"rules": RULES, "tests": [refund(1, "allow")]})
    assert tested.digest == Policy.from_dict({"rules": RULES}).digest
    again = Policy.from_file(write("p.toml", tested.to_toml()))
    assert again.document["tests"] == tested.document["tests"]


def test_an_ask_that_only_a_group_may_answer_is_still_an_ask(run):
    assert run(refund(1, "ask"), rules=[rule("ask", approvers=["finance"])]).status == 0


def reads(name, pattern):
    return {"call_path": name, "op": "glob", "value": pattern}


def test_a_test_sets_the_time_for_itself_and_between_its_calls(run):
    rules = [
        rule("denylist", reads("time", "*T23:*"), scope="refund"),
        rule("quota", scope="refund", max=1, window_seconds=60),
    ]
    first = {"tool": "refund", "time": "2027-01-04T09:00:00Z"}
    outcome = run(
        refund(1, "deny", time="2027-01-05T00:30:00+01:00"),
        refund(1, "deny", before=[first]),
        refund(1, "allow", before=[first], time="2027-01-04T09:02:00"),
        refund(1, "allow", before=[first, {"time": "2027-01-05"}]),
        rules=rules,
    )
    assert outcome.status == 0, outcome.out


def test_a_policy_that_reads_the_time_is_tested_at_a_fixed_one(run):
    rules = [rule("denylist", reads("time", "2025-01-15T12:00:00*"), scope="refund")]
    assert run(refund(1, "deny"), rules=rules).status == 0


def test_the_manuals_example_of_a_time_and_a_prompt_passes(cli, write):
    page = (ROOT / "docs/reference/commands/testing.md").read_text("utf-8")
    text = re.findall(r"```toml\n(.*?)```", page, re.S)[1]
    assert cli("test", write("p.toml", text), "--strict").out.endswith("1 passed, 0 failed.\n")


def test_a_time_may_be_a_toml_date_time(cli, write):
    text = """rules = [{ kind = "ask", scope = "a", matcher = { call_path = "time", op = "glob", \
value = "2027-01-04T08*" } }]
tests = [{ tool = "a", time = 2027-01-04T09:00:00+01:00, expect = "ask" }]"""
    assert cli("test", write("p.toml", text)).status == 0


@pytest.mark.parametrize("keys", [{"time": "monday"}, {"time": 20270104}, {"before": [{}]}])
def test_a_wrong_time_or_an_empty_step_is_refused(run, keys):
    assert run(refund(1, "allow", **keys)).status == 2


def test_a_test_sets_the_prompt_for_itself_and_between_its_calls(run):
    rules = [rule("ask", scope="refund", unless=reads("prompt", "*refund*"))]
    outcome = run(
        refund(1, "ask", prompt="hello"),
        refund(1, "allow", prompt="refund me"),
        refund(1, "allow", before=[{"tool": "find"}, {"prompt": "refund me"}]),
        refund(1, "ask", before=[{"prompt": "refund me", "session": "other"}]),
        rules=rules,
    )
    assert outcome.status == 0, outcome.out
    assert "not heard" in run(refund(1, "ask", prompt="x", session=""), rules=rules).out


def test_check_takes_the_time_and_the_prompt(cli, write):
    tests = [reads("time", "2027-01-04T08*"), reads("prompt", "*plums*")]
    policy = write("p.json", {"rules": [rule("ask", scope="a", matcher=tests)]})
    when = ("--time", "2027-01-04T09:00+01:00")
    asked = cli("check", "a", "-p", policy, *when, "--prompt", "ripe plums", "--explain")
    assert (asked.status, "ripe" in asked.out) == (3, False)
    assert cli("check", "a", "-p", policy, *when, "--prompt", "pears").status == 0
    assert cli("check", "a", "-p", policy, "--time", "soon").status == 2
