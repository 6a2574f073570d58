import contextlib
import json
import os
import tracemalloc
from pathlib import Path

import pytest

from support import rule, where
from toolveto_cli import main

WIPE = rule("denylist", where("command", "contains", "rm"), id="no-wipe", reason="Not that.")
PAY = rule("ask", scope="pay", id="payments")
RM = {"session": "s", "tool": "bash", "args": {"command": "rm x"}}
LS = {"session": "s", "tool": "bash", "args": {"command": "ls"}}
PAYMENT = {"session": "s", "tool": "pay", "args": {"to": "pat@example.org"}}


def jsonl(calls):
    return "".join(json.dumps(call) + "\n" for call in calls)


@pytest.fixture
def diff(cli, write):
    def diff(old, new, calls, *options):
        old, new = ({"rules": each} if isinstance(each, list) else each for each in (old, new))
        files = write("old.json", old), write("new.json", new), write("t.jsonl", jsonl(calls))
        return cli("diff", *files, *options)

    return diff


def test_loosened_calls_come_first_with_a_few_examples(diff):
    outcome = diff([WIPE], [PAY], [PAYMENT] * 3 + [LS, RM], "--examples", 2)
    assert outcome.status == 1
    assert outcome.out.splitlines()[:5] == [
        "loosened   deny -> allow  no-wipe  1 call",
        "  Was: Not that.",
        '    t.jsonl:5  s  bash command="rm x"',
        "",
        "tightened  allow -> ask  payments  3 calls",
    ]
    assert outcome.out.count("  pay to=") == 2
    assert outcome.out.endswith("and 1 more\n\n5 calls: 1 loosened, 3 tightened, 1 unchanged\n")


def test_the_same_verdict_from_another_rule_is_no_change(diff):
    outcome = diff([WIPE], [{**WIPE, "id": "renamed"}, {**PAY, "mode": "shadow"}], [RM, PAYMENT])
    assert (outcome.status, outcome.out) == (0, "2 calls: no verdict would change\n")


def test_a_changed_sandbox_is_never_no_change(diff):
    old = {"kind": "sandbox", "id": "box", "writable": ["out"], "network": ["pypi.org"]}
    assert diff([old], [{**old, "id": "renamed"}], [LS]).status == 0
    outcome = diff([old], [{**old, "writable": ["~"], "reveal": [".env"]}], [LS])
    assert (outcome.status, outcome.out.splitlines()) == (
        1,
        [
            "not judged  box",
            "  Rule box changes writable, reveal, which no replay can judge.",
            "",
            "1 call: 0 loosened, 0 tightened, 1 unchanged; settings of 1 rule not judged",
        ],
    )
    [line] = diff([old], [], [LS], "--format=jsonl").records
    assert (line["change"], line["rule"]) == ("not judged", "box")


def test_json(diff):
    [report] = diff([WIPE], [], [LS, RM, RM], "--format=json", "--examples=1").records
    [group] = report.pop("groups")
    [example] = group.pop("examples")
    assert report == {
        "version": 1,
        "calls": 3,
        "loosened": 2,
        "tightened": 0,
        "not_judged": 0,
        "not_read": [],
    }
    assert group == {
        "change": "loosened",
        "rule": "no-wipe",
        "old": "deny",
        "new": "allow",
        "why": None,
        "edit": None,
        "calls": 2,
    }
    assert example["old"] == {"verdict": "deny", "rule": "no-wipe", "reason": "Not that."}
    assert (example["file"], example["line"], example["args"]) == ("t.jsonl", 2, RM["args"])


def test_jsonl_has_every_change(diff):
    outcome = diff([], [WIPE], [RM] * 9 + [LS], "--format=jsonl")
    assert [record["line"] for record in outcome.records] == list(range(1, 10))
    assert outcome.status == 1
    assert "9 tightened" in outcome.err


def test_an_exception_to_the_default_is_grouped_under_its_rule(diff):
    new = {"default": "ask", "rules": [rule("allowlist", scope="bash", id="shell")]}
    records = diff({"default": "deny"}, new, [LS, PAYMENT], "--format=jsonl").records
    assert [(each["rule"], each["change"]) for each in records] == [
        ("shell", "loosened"),
        (None, "loosened"),
    ]


def test_each_policy_keeps_its_own_state(diff):
    gate = rule(
        "gated-allowlist",
        id="gate",
        scope="run",
        stmt_param="sql",
        source_tool="render",
        result_path="sql",
        state_key="k",
    )
    render = {"session": "s", "tool": "render", "result": {"sql": "DROP TABLE t"}}
    run = {"session": "s", "tool": "run", "args": {"sql": "DROP TABLE t"}}
    new = [gate, rule("denylist", scope="render", id="no-render")]
    records = diff([gate], new, [run, render, run], "--format=jsonl").records
    assert [(each["line"], each["rule"]) for each in records] == [(2, "no-render"), (3, "gate")]


@pytest.mark.parametrize("layout", ["table", "json", "jsonl"])
@pytest.mark.parametrize("masking", ["old", "new"])
def test_either_policy_masks(diff, layout, masking):
    masks = [rule("dlp", detect=["pii"])]
    denies = [rule("denylist", where("to", "regex", ".+@.+"))]
    policies = (masks, denies) if masking == "old" else (denies, masks)
    out = diff(*policies, [PAYMENT], "--format", layout).out
    assert "[REDACTED:email]" in out
    assert "pat@" not in out


@pytest.mark.parametrize("extra", [[], [rule("dlp")]])
def test_verdicts_are_those_of_replay(diff, cli, extra):
    rules = [WIPE, PAY, rule("ask", where("command", "equals", "ls"), approvers=["ops"]), *extra]
    changes = diff([], rules, [RM, PAYMENT, LS], "--format=jsonl").records
    rows = cli("replay", "-p", "new.json", "t.jsonl", "--format=jsonl").records
    assert [change["new"]["verdict"] for change in changes] == [row["verdict"] for row in rows]


def test_recorded_text_cannot_steer_a_terminal(diff):
    call = {"session": "\x1b[2J", "tool": "\x1b[2J", "args": {"\x1b[2J": "\u202e"}}
    assert diff([], {"default": "deny"}, [call]).out.replace("\n", "").isprintable()


def test_nothing_is_written(diff, project):
    assert diff([rule("audit")], [rule("audit"), PAY], [PAYMENT]).status == 1
    assert {path.name for path in project.iterdir()} == {"old.json", "new.json", "t.jsonl"}


def test_bad_input_is_never_taken_for_an_answer(diff):
    assert "no calls to compare" in diff([], [], []).refusal
    assert "t.jsonl:2: " in diff([], [WIPE], [RM, {"args": {}}]).refusal
    assert "new.json" in diff([], [rule("nonesuch")], [RM]).refusal


def test_memory_does_not_grow_with_changes_or_sessions(write):
    policies = write("old.json", {"rules": [WIPE]}), write("new.json", {"rules": [PAY]})

    def peak(count):
        calls = ({**[RM, PAYMENT][n % 2], "session": n} for n in range(count))
        argv = ["diff", *policies, write("t.jsonl", jsonl(calls))]
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            tracemalloc.start()
            try:
                assert main(argv) == 1
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    peak(4)  # The first run pays for imports.
    assert peak(3000) < peak(600) + 200_000


@pytest.mark.parametrize("others", [[], [rule("quota", max=5)]])
def test_a_denial_that_becomes_an_ask_for_a_group_is_loosened(diff, others):
    new = [PAY | {"approvers": ["finance"]}, *others]
    assert "loosened   deny -> ask" in diff([rule("denylist")], new, [PAYMENT]).out


@pytest.mark.parametrize(
    "change", [{"approvals_needed": 1}, {"approvers": ["finance", "interns"]}, {"approvers": None}]
)
def test_an_ask_that_is_easier_to_approve_is_loosened(diff, change):
    strict = {**PAY, "approvers": ["finance"], "approvals_needed": 2}
    lax = {key: value for key, value in (strict | change).items() if value}
    heading, note, *_ = diff([strict], [lax], [PAYMENT]).out.splitlines()
    assert heading == "loosened   ask -> ask  payments  1 call"
    assert note.startswith("  It needed 2 approvals from finance, and now needs ")
    assert diff([lax], [strict], [PAYMENT]).out.startswith("tightened  ask -> ask")
