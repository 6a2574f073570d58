import csv
import gzip
import io
import json
import secrets
from pathlib import Path

import pytest

from support import Clock, guard_of, rule
from toolveto import Allow, Call, Guard, MemoryStore, Policy

LOG = "audit.jsonl"
NOON = 1767268800  # 2026-01-01T12:00:00Z


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("TOOLVETO_AUDIT_KEY", raising=False)


@pytest.fixture
def log():
    """Six records: four calls an hour apart, two of them with a result."""
    rules = [
        rule("denylist", scope="mcp:wipe", id="no-wipe", reason="Not that."),
        rule("ask", scope="refund", id="big"),
        rule("denylist", scope="bash", id="trial", mode="shadow"),
        rule("audit"),
    ]
    clock = Clock()
    with Guard.from_dict({"rules": rules}, clock=clock, approver=lambda _: Allow()) as guard:
        for hour, (session, tool) in enumerate(
            [("s1", "bash"), ("s1", "mcp:wipe"), ("s2", "refund"), ("s2", "mcp:wipe")]
        ):
            clock.now = NOON + 3600 * hour
            guard.run(Call(tool, {"n": hour}, session=session), lambda n: n)
    return Path(LOG)


def record(*calls, **keys):
    with guard_of(rule("audit", **keys)) as guard:
        for call in calls:
            guard.admit(call)


def numbers(outcome):
    assert outcome.status == 0, outcome
    return [each["seq"] for each in outcome.records]


def test_verify_prints_a_head_that_reveals_a_cut_tail(cli, log):
    lines = log.read_text().splitlines(keepends=True)
    head = f"6:{json.loads(lines[-1])['hash']}"
    assert cli("audit", "verify", LOG) == (0, f"ok      6 records, not keyed\nhead    {head}\n", "")
    assert cli("audit", "verify", LOG, "--head", head).status == 0
    log.write_text("".join(lines[:-1]))
    cut = cli("audit", "verify", LOG, "--head", head)
    assert cut[:2] == (1, "broken  audit.jsonl: record 6 was removed from the end\n")


def test_verify_names_the_first_damage(cli, log):
    log.write_text(log.read_text().replace("Not that.", "Go ahead."))
    assert cli("audit", "verify", LOG)[:2] == (1, "broken  audit.jsonl:3: record 3 was changed\n")


def test_a_tear_is_reported_and_passed(cli, log):
    log.write_bytes(log.read_bytes() + b'{"seq":7,"pr')
    record(Call("t"))
    verified = cli("audit", "verify", LOG)
    assert (verified.status, verified.out[:22]) == (0, "torn    audit.jsonl:7:")
    found = cli("audit", "query", LOG, "--format", "jsonl")
    assert (len(numbers(found)), "audit.jsonl:7: skipped" in found.err) == (7, True)


def test_verify_takes_its_key_from_the_environment(cli, monkeypatch):
    key = secrets.token_hex(16)
    record(Call("t"), key=key)
    record(Call("t"), path="plain.jsonl")
    assert "TOOLVETO_AUDIT_KEY" in cli("audit", "verify", LOG).refusal
    assert key not in cli("audit", "verify", LOG, "--key-env", key).refusal
    monkeypatch.setenv("MINE", key)
    assert "checked with the key" in cli("audit", "verify", LOG, "--key-env", "MINE").out
    monkeypatch.setenv("TOOLVETO_AUDIT_KEY", key)
    assert [cli("audit", "verify", name).status for name in (LOG, "plain.jsonl")] == [0, 1]
    monkeypatch.setenv("TOOLVETO_AUDIT_KEY", "")
    assert "is empty" in cli("audit", "verify", "plain.jsonl").refusal


def test_with_no_file_the_policys_log_is_read(cli, write):
    settings = {"max_bytes": 1, "key": "k" * 16}
    policy = write("p.json", {"rules": [rule("audit", **settings)]})
    assert "0 records" in cli("audit", "verify", "-p", policy).out
    assert not Path(LOG).exists()
    record(*[Call("t")] * 3, **settings)
    assert "3 records, checked with the key" in cli("-p", policy, "audit", "verify").out
    assert numbers(cli("audit", "-p", policy, "query", "--format", "jsonl")) == [1, 2, 3]
    assert numbers(cli("audit", "tail", LOG, "--format", "jsonl")) == [1, 2, 3]


def test_a_rotated_file_alone_says_where_it_starts(cli):
    record(*[Call("t")] * 3, max_bytes=1)
    assert "from    record 3; the files before it were not" in cli("audit", "verify", LOG).out


def test_a_log_in_the_store_is_read(cli, write, monkeypatch):
    rules = [rule("audit", id="db", to="store"), rule("audit", id="out", to="logging", scope="x")]
    policy = write("p.json", {"rules": rules, "state": {"url": "memory://"}})
    store = MemoryStore()
    Guard(Policy.from_file(policy), store=store).admit(Call("t"))
    get = MemoryStore.get
    monkeypatch.setattr(MemoryStore, "get", lambda _, key: get(store, key))
    assert "Pick one with --log: db, out" in cli("audit", "verify", "-p", policy).refusal
    assert "cannot be read back" in cli("audit", "tail", "-p", policy, "--log", "out").refusal
    assert "1 record," in cli("audit", "verify", "-p", policy, "--log", "db").out


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("", [1, 2, 3, 4, 5, 6]),
        ("--session s2", [4, 5, 6]),
        ("--tool mcp:*", [3, 6]),
        ("--tool bash --tool refund --event decision", [1, 4]),
        ("--verdict DENY --session s1", [3]),
        ("--verdict ask --event decision", [4]),
        ("--rule no-wipe", [3, 6]),
        ("--rule big --rule trial --event decision", [1, 4]),
        ("--since 2026-01-01T13:00 --until 2026-01-01T15:00Z", [3, 4, 5]),
        ("--since 2026-01-01T16:00+01:00", [6]),
        ("--until 2026-01-01", []),
        ("--since 9000w --session s1", [1, 2, 3]),
    ],
)
def test_query_filters(cli, log, filters, expected):
    assert numbers(cli("audit", "query", LOG, "--format", "jsonl", *filters.split())) == expected


def test_tail_shows_the_last_that_match(cli, log):
    assert numbers(cli("audit", "tail", LOG, "-n", 2, "--format", "jsonl")) == [5, 6]
    assert cli("audit", "tail", LOG, "-n", 1, "--session", "s1").out.splitlines() == [
        "   seq  time (UTC)           verdict  outcome    session  call [rule]",
        "     3  2026-01-01 13:00:00  deny     denied     s1       mcp:wipe n=1 [no-wipe]",
        "        Not that.",
    ]


def test_a_time_with_an_offset_is_shown_and_compared_in_utc(cli, write):
    write(LOG, {"event": "stop", "time": "2026-01-01T17:30:00+05:30"})
    assert "2026-01-01 12:00:00" in cli("audit", "query", LOG, "--until", "2026-01-01T12:01").out


def test_tail_follows(spawn, log):
    with spawn("audit", "tail", LOG, "-f", "-n", "1", "--format", "jsonl") as process:
        try:
            assert json.loads(process.stdout.readline())["seq"] == 6
            record(Call("a"), Call("b"), max_bytes=1)
            assert [json.loads(process.stdout.readline())["tool"] for _ in "ab"] == ["a", "b"]
        finally:
            process.kill()


def test_stdin_is_read(spawn, log):
    out, _ = spawn("audit", "verify", "-").communicate(log.read_bytes(), timeout=60)
    assert out.startswith(b"ok      6 records")


def test_stats(cli, log):
    (totals,) = cli("audit", "stats", LOG, "--format", "json").records
    assert totals == {
        "records": 6,
        "first": "2026-01-01T12:00:00.000000Z",
        "last": "2026-01-01T15:00:00.000000Z",
        "sessions": 2,
        "calls": 4,
        "allowed": 2,
        "denied": 2,
        "waiting": 0,
        "decisions": 4,
        "asked": 1,
        "failed": 0,
        "verdicts": {"allow": 2, "deny": 2},
        "outcomes": {"admitted": 2, "ok": 2, "denied": 2},
        "tools": {"mcp:wipe": {"deny": 2}, "bash": {"allow": 1}, "refund": {"allow": 1}},
        "rules": {"no-wipe": {"deny": 2}, "(default)": {"allow": 1}, "big": {"allow": 1}},
        "shadow": {"trial": {"deny": 1}},
        "approvers": {"<lambda>": {"allow": 1}},
    }
    rows = [line.split() for line in cli("audit", "stats", LOG, "--session", "s1").out.splitlines()]
    assert ["0", "1", "0", "no-wipe"] in rows


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, f"'{text}") for text in ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "'x", "#N/A"]),
        *((text, f"'{text}") for text in ["007", "1e5", "2026-01-02", "1/2", "TRUE", "mar-1"]),
        ("\t=1", "\\t=1"),
        ("a\r\n=1", "a\\r\\n=1"),
        ("a;=1", "a;'=1"),
        ('bash, "é"', 'bash, "é"'),
    ],
)
def test_csv_cells_stay_text(cli, text, cell):
    record(Call("t", {"x": text}, session=text))
    (row,) = csv.DictReader(io.StringIO(cli("audit", "query", LOG, "--format", "csv").out))
    assert (row["seq"], row["session"], json.loads(row["args"])) == ("1", cell, {"x": text})
    assert ";=" not in row["args"]


COMMANDS = ["tail", "query", "query --format csv", "query --format jsonl", "stats"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("value", ["\x1b[2J\x9b\u202e\r", None, 7, [["\x1b"]], {"\x1b": "\x07"}])
def test_no_value_steers_the_terminal_or_crashes(cli, log, command, value):
    fields = json.loads(log.read_text().splitlines()[1])
    lines = [dict.fromkeys(fields, value), dict.fromkeys(fields, value) | {"event": "decision"}]
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    outcome = cli("audit", *command.split(), LOG)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.count("\n") >= 2
    assert outcome.out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("verify missing", "missing: does not exist"),
        ("tail missing", "missing: does not exist"),
        ("query notes.txt", "no line is an audit record"),
        ("tail notes.txt", "no line is an audit record"),
        ("stats array.json", "no line is an audit record"),
        ("query cut.gz", "damaged gzip"),
        ("verify notes.txt --head abc", "a colon and 64 hex digits"),
        ("query notes.txt --since 01/02/2026", "is not a time"),
        ("query notes.txt -p p.toml", "does not use -p"),
        ("stats", "the policy has no audit rule"),
    ],
)
def test_bad_input_is_refused(cli, write, arguments, cause):
    write("notes.txt", "one\ntwo\n")
    write("array.json", [{"event": "decision"}])
    write("cut.gz", gzip.compress(b"text" * 99)[:-12])
    assert cause in cli("audit", *arguments.split()).refusal
