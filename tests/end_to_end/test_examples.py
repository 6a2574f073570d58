import json
import re
import runpy
import subprocess
import sys

import pytest

from support import ROOT
from support.framework_drivers import need

EXAMPLES = ROOT / "examples"


def replay(policy, trace):
    command = [sys.executable, "-m", "toolveto_cli", "replay", "--format", "jsonl"]
    output = subprocess.check_output([*command, "-p", EXAMPLES / policy, trace])
    return [json.loads(line) for line in output.splitlines()]


def test_the_example_trace_shows_each_sort_of_verdict():
    rows = replay("policy.toml", EXAMPLES / "trace.jsonl")
    expected = ["allow", "deny", "allow", "ask", "deny", "allow", "allow"]
    assert [row["verdict"] for row in rows] == expected
    assert rows[2]["result"] == [{"email": "[REDACTED:email]"}]


def test_the_sqlite_example_changes_only_what_was_rendered():
    output = subprocess.check_output([sys.executable, EXAMPLES / "guarded_sqlite.py"], text=True)
    read, denied, after = output.splitlines()
    assert read == "Read: [(1, '[REDACTED:email]'), (2, '[REDACTED:email]')]"
    assert "Call render_migration first" in denied
    assert after == "After the migration: [(1,)]"


@pytest.mark.parametrize("name", ["org", "dev", "staging", "production"])
def test_the_organisations_policies_pass_their_tests_and_lint(name):
    policy = EXAMPLES / "organisation" / f"{name}.toml"
    for command in (["test", "--strict"], ["lint"]):
        subprocess.run([sys.executable, "-m", "toolveto_cli", *command, policy], check=True)


def test_the_support_agents_policy_passes_its_tests_and_lint():
    policy = EXAMPLES / "support" / "policy.toml"
    for command in (["test", "--strict"], ["lint"]):
        subprocess.run([sys.executable, "-m", "toolveto_cli", *command, policy], check=True)


def test_the_support_agent_does_the_work_and_none_of_its_models_mistakes(capsys):
    need("pydantic_ai")
    runpy.run_path(str(EXAMPLES / "support" / "support_agent.py"))
    output = capsys.readouterr().out
    assert re.findall(r"\(rule ([\w-]+)", output) == [
        *("own-order", "within-total", "daily-refunds"),
        *("listed-order", "office-hours", "mail-origin"),
    ]
    assert re.findall("Staff are asked about (\\w+)", output) == ["cancel_order", "send_mail"]
    assert re.findall("(?:Refunded|Cancelled|Booked|Sent).*", output) == [
        *("Refunded 40 on A1.", "Sent to kim@example.org.", "Sent to pat@example.org."),
    ]
    assert "came from read_ticket" in output
    assert "lee" not in output


def airline_verdicts(calls):
    """What the airline policy should say, worked out without toolveto."""
    known, cabins = set(), {}
    for call in calls:
        tool, args, session = call["tool"], call["args"], call["session"]
        if tool == "cancel_reservation" or tool.startswith("update_reservation_"):
            reservation = session, args["reservation_id"]
            is_fixed = cabins.get(reservation, "basic_economy") == "basic_economy"
            is_barred = tool == "update_reservation_flights" and is_fixed
            yield "allow" if reservation in known and not is_barred else "deny"
        else:
            yield "ask" if tool == "send_certificate" and args["amount"] > 100 else "allow"
        is_source = tool in ("get_reservation_details", "book_reservation")
        if is_source and not call["result"].startswith("Error"):
            known.add((session, json.loads(call["result"])["reservation_id"]))
            if tool == "get_reservation_details":
                cabins[session, args["reservation_id"]] = json.loads(call["result"])["cabin"]


@pytest.mark.parametrize("careless", [False, True])
def test_the_airline_policy_on_real_calls(corpora, tmp_path, careless):
    trace = corpora / "traces_taubench.jsonl"
    lines = trace.read_text(encoding="utf-8").splitlines()
    if careless:
        # The recorded agent always looks first, so the gate is only tried if some calls are lost.
        lines = lines[::2]
        trace = tmp_path / "careless.jsonl"
        trace.write_text("\n".join(lines), encoding="utf-8")
    calls = [json.loads(line) for line in lines]
    rows = replay("airline.toml", trace)
    assert [row["verdict"] for row in rows] == list(airline_verdicts(calls))
    assert ("deny" if careless else "ask") in [row["verdict"] for row in rows]
    for call, row in zip(calls, rows, strict=True):
        redacted = re.sub(r"[\w.]+@example\.com", "[REDACTED:email]", call["result"])
        assert row["result"] == (None if row["verdict"] == "deny" else redacted)
