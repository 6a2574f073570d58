import contextlib
import gzip
import json
import os
import sys
import tracemalloc
from pathlib import Path

import attrs
import pytest

import toolveto
from support import rule, where
from toolveto_cli import main

EMAIL = "pat@example.org"
CALLS = [
    {"session": "7", "tool": "bash", "args": {"command": "ls é\u2028\x85日😀"}, "result": "a"},
    {"session": "7", "tool": "bash", "args": {"command": "rm -rf x"}, "result": "gone"},
    {"session": "7", "tool": "refund", "args": {"amount": 250, "to": EMAIL}, "result": [EMAIL]},
    {"session": "7", "tool": "bash", "args": {"command": "curl x"}, "error": f"no {EMAIL}"},
]


def jsonl(calls):
    return "".join(json.dumps(call, ensure_ascii=False) + "\n" for call in calls)


TRACE = jsonl(CALLS)


@pytest.fixture
def replay(cli, write, policy):
    def replay(trace, *rules, layout="jsonl"):
        named = write("p.json", {"rules": rules}) if rules else policy
        content = jsonl(trace) if isinstance(trace, list) else trace
        return cli("replay", write("t.jsonl", content), "-p", named, "--format", layout)

    return replay


def test_jsonl(replay):
    outcome = replay(CALLS)
    allowed, denied, asked, failed = outcome.records
    assert outcome.status == 0
    assert (allowed["verdict"], allowed["rule"], allowed["result"]) == ("allow", None, "a")
    assert allowed["args"] == CALLS[0]["args"]
    assert (denied["verdict"], denied["rule"], denied["result"]) == ("deny", "no-wipe", None)
    assert list(asked.items()) == [
        ("line", 3),
        ("session", "7"),
        ("tool", "refund"),
        ("verdict", "ask"),
        ("rule", "big-refund"),
        ("reason", "That is a lot."),
        ("args", {"amount": 250, "to": "[REDACTED:email]"}),
        ("result", ["[REDACTED:email]"]),
    ]
    assert failed["result"] == {"error": {"code": "tool_error", "message": "no [REDACTED:email]"}}
    assert "4 calls: 2 allow, 1 ask, 1 deny" in outcome.err


def test_the_table_ends_with_totals(replay):
    out = replay(CALLS, layout="table").out
    rows, totals = out.split("4 calls: 2 allow, 1 ask, 1 deny; 2 results changed")
    assert "[no-wipe]" in rows
    assert "Name the folder." in rows
    assert EMAIL not in rows
    assert {" ".join(line.split()) for line in totals.strip().splitlines()} == {
        "calls verdict rule",
        "2 allow (default)",
        "1 deny no-wipe",
        "1 ask big-refund",
        "1 would deny trial",
    }


def test_a_withheld_result_is_null(replay):
    withholding = rule("dlp", id="mail", detect=["pii"], results="withhold")
    outcome = replay([CALLS[2]], withholding)
    assert (outcome.records[0]["verdict"], outcome.records[0]["result"]) == ("allow", None)
    assert "1 result withheld" in outcome.err


def test_a_gate_learns_from_approved_calls_but_not_from_errors(replay):
    gate = rule(
        "gated-allowlist",
        scope="run",
        stmt_param="sql",
        source_tool="render",
        result_path="sql",
        state_key="k",
    )
    render = {"session": "s", "tool": "render", "args": {}, "result": {"sql": "DROP TABLE t"}}
    run = {"session": "s", "tool": "run", "args": {"sql": "DROP TABLE t"}}
    trace = [{**render, "error": "failed"}, run, render, run, {**run, "session": "other"}]
    records = replay(trace, gate, rule("ask", scope="render")).records
    assert [record["verdict"] for record in records] == ["ask", "deny", "ask", "allow", "deny"]


def test_an_ask_that_a_claim_refuses_is_a_denial(replay, use_kind):
    @attrs.frozen
    class SoldOut:
        @toolveto.hookimpl
        def claim(self):
            return toolveto.Deny("None left.")

    use_kind("sold-out", SoldOut)
    [record] = replay([CALLS[0]], rule("ask"), rule("sold-out", id="stock")).records
    assert (record["verdict"], record["rule"], record["result"]) == ("deny", "stock", None)


def test_arguments_are_shown_after_rewrites(replay, use_kind):
    @attrs.frozen
    class Rehearse:
        @toolveto.hookimpl
        def rewrite(self, call):
            return {**call.args, "dry": True}

    use_kind("rehearse", Rehearse)
    assert replay([CALLS[0]], rule("rehearse")).records[0]["args"]["dry"] is True


def test_nothing_is_written(replay, project, home):
    assert replay(CALLS, rule("audit", path="audit.jsonl")).status == 0
    assert {path.name for path in project.iterdir()} == {"p.json", "policy.toml", "t.jsonl"}
    assert list(home.iterdir()) == []


SAME_TRACE = {
    **{
        encoding: TRACE.encode(encoding)
        for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
    },
    "gzip": gzip.compress(TRACE.encode("utf-16"), mtime=0),
    "crlf": TRACE.replace("\n", "\r\n"),
    "cr": TRACE.replace("\n", "\r"),
    "no final newline": TRACE.rstrip(),
    "joined files": TRACE.replace("\n", "\n\ufeff"),
    "numeric session": [{**call, "session": 7} for call in CALLS],
    "args as text": [{**call, "args": json.dumps(call["args"])} for call in CALLS],
    "nulls and extras": [
        {"error": None, "user": None, "time": 1, "role": "x", **call} for call in CALLS
    ],
}


@pytest.mark.parametrize("form", SAME_TRACE)
def test_a_trace_loads_the_same_however_it_was_saved(replay, form):
    assert replay(SAME_TRACE[form]) == replay(TRACE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_and_line_ends_may_straddle_a_read(replay, encoding):
    calls = [{"tool": "t", "args": {"a": "😀é\ud800" * (n % 23)}} for n in range(1500)]
    records = replay(jsonl(calls).replace("\n", "\r\n").encode(encoding, "surrogatepass")).records
    assert [record["args"] for record in records] == [call["args"] for call in calls]
    assert records[-1]["line"] == 1500


def test_blank_lines_count_towards_line_numbers(replay):
    records = replay("\n" + TRACE.replace("\n", "\n \t\n")).records
    assert [record["line"] for record in records] == [2, 4, 6, 8]


def test_the_output_is_strict_json(replay):
    [record] = replay('{"tool": "t", "args": {"a": NaN}, "result": [1e999]}').records
    assert (record["args"], record["result"]) == ({"a": "NaN"}, ["Infinity"])


def test_a_call_past_a_limit_is_denied(replay):
    [record] = replay('{"tool": "t", "args": {"a": ' + "[" * 150 + "]" * 150 + "}}").records
    assert (record["verdict"], record["rule"]) == ("deny", "limit")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"tool": "t", "args": {', "one whole object a line"),
        (b"[", "is not valid JSON"),
        (b"[1]", "has a number where a call or a message should be"),
        (b'{"args": {}}', '"tool" must be'),
        (b'{"tool": "t", "args": [1]}', '"args" is a list'),
        (b'{"tool": "t", "args": "ls"}', '"args" is text that is not valid JSON'),
        (b'{"tool": "t", "arguments": {}}', 'has "arguments" but no "args"'),
        (b'{"tool": "t", "session_id": "s"}', 'has "session_id" but no "session"'),
        (b'{"tool": "t", "session": {}}', '"session" is an object'),
        (b'{"tool": "t", "tool": "u"}', "'tool' twice"),
        (b'{"tool": "caf\xe9"}', "not UTF-8"),
        pytest.param(b"[" * 100_000, "limit of 100", id="deep"),
    ],
)
def test_a_bad_line_is_named_after_the_calls_before_it(replay, line, message):
    outcome = replay(TRACE.encode() + line + b"\n" + TRACE.encode())
    assert "t.jsonl:5: " in outcome.refusal
    assert message in outcome.refusal
    assert len(outcome.records) == 4


def test_a_wrong_path_is_found_before_any_call_is_replayed(cli, write):
    for wrong, cause in [("gone.jsonl", "does not exist"), (".", "is a folder")]:
        outcome = cli("replay", write("t.jsonl", TRACE), wrong)
        assert f"{wrong}: {cause}" in outcome.refusal
        assert outcome.out == ""


def test_several_traces_keep_their_own_line_numbers(cli, write):
    traces = write("a.jsonl", TRACE), write("b.jsonl", TRACE)
    records = cli("replay", *traces, "--format", "jsonl").records
    assert [record["line"] for record in records] == [1, 2, 3, 4] * 2
    assert "\nb.jsonl\n" in cli("replay", *traces).out


def test_stdin_is_answered_before_it_ends(spawn, policy):
    process = spawn("replay", "-", "-p", policy, "--format", "jsonl")
    process.stdin.write(jsonl([CALLS[1]]).encode())
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["verdict"] == "deny"
    assert b"1 call: " in process.communicate()[1]


def test_a_closed_pipe_ends_it_quietly(spawn, write, policy):
    with spawn("replay", write("t.jsonl", TRACE * 3000), "-p", policy) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read().decode().splitlines() == [f"Policy: {Path(policy).absolute()}"]
    assert process.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_is_shown_only_on_a_terminal(spawn, write):
    trace = write("t.jsonl", jsonl([{"tool": "t", "args": {}, "result": "x" * 20_000}] * 100))
    argv = "replay", trace, "-p", write("empty.toml", "rules = []")
    assert b"Read " not in spawn(*argv).communicate()[1]
    screen, terminal = os.openpty()
    process = spawn(*argv, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    seen = b""
    with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
        while chunk := os.read(screen, 4096):
            seen += chunk
    os.close(screen)
    assert b"Read 100 calls" in seen
    assert b"Read " not in process.communicate()[0]


def test_memory_does_not_grow_with_the_trace(write):
    policy = write("p.json", {"rules": [rule("ask", scope="refund")]})

    def peak(count):
        calls = ({**CALLS[n % 4], "session": n} for n in range(count))
        argv = ["replay", write("t.jsonl", jsonl(calls)), "-p", policy, "--format", "jsonl"]
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            tracemalloc.start()
            try:
                assert main(argv) == 0
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    peak(4)  # The first run pays for imports.
    assert peak(4000) < peak(800) + 200_000


def test_a_policy_that_only_judges_gives_the_rows_of_a_full_replay(replay):
    rules = [
        rule("denylist", where("command", "contains", "rm")),
        rule("denylist", where("command", "contains", "curl"), mode="shadow"),
        rule("ask", scope="refund"),
    ]
    trace = [*CALLS, {"tool": "t", "result": json.loads("[" * 150 + "]" * 150)}]
    quick, full = replay(trace, *rules), replay(trace, *rules, rule("audit"))
    assert quick == full
    assert "3 allow, 1 ask, 1 deny; 1 result withheld" in quick.err


def test_a_value_from_the_environment_is_hidden_without_a_mask(replay, monkeypatch):
    monkeypatch.setenv("CODE_WORD", "open-sesame-1234")
    hidden = rule("denylist", where("say", "contains", {"env": "CODE_WORD"}))
    outcome = replay([{"tool": "t", "args": {"say": "open-sesame-1234"}}], hidden)
    assert outcome.records[0]["verdict"] == "deny"
    assert "sesame" not in outcome.out


@pytest.mark.parametrize("via", [{}, {"approvals": {"via": "inbox"}}])
@pytest.mark.parametrize(("quota", "second"), [([], "ask"), ([rule("quota", max=1)], "deny")])
def test_an_ask_for_a_group_carries_on_as_if_approved(cli, write, via, quota, second):
    rules = [rule("ask", id="big", approvers=["finance"]), *quota]
    policy = write("p.json", {"rules": rules, "state": {"url": "sqlite:///state.db"}, **via})
    trace = write("t.jsonl", jsonl([CALLS[0]] * 2))
    one, two = cli("replay", trace, "-p", policy, "--format", "jsonl").records
    assert (one["verdict"], one["rule"], one["result"]) == ("ask", "big", "a")
    assert two["verdict"] == second


@pytest.mark.parametrize("stateful", [[], [rule("quota", max=9)]])
@pytest.mark.parametrize(
    ("fallback", "header", "verdict"),
    [
        ("deny", {}, "deny"),
        ("allow", {}, "allow"),
        ("deny", {"approvals": {"via": "terminal"}}, "ask"),
    ],
)
def test_replay_and_check_agree_on_whether_there_is_an_approver(
    cli, write, stateful, fallback, header, verdict
):
    permissions = {"kind": "permissions", "require_approval": True, "default_action": fallback}
    options = "-p", write("p.json", {"rules": [permissions, *stateful], **header}), "--format"
    [replayed] = cli(
        "replay", write("t.jsonl", {"session": "s", "tool": "t"}), *options, "jsonl"
    ).records
    [checked] = cli("check", "t", "--session", "s", *options, "json").records
    assert (replayed["verdict"], checked["verdict"]) == (verdict, verdict)
