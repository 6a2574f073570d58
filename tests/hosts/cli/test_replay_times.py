"""A replay's clock is the recording's."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

from support import Clock, rule
from toolveto import Call, Guard

HOUR = 3600
START = datetime(2026, 1, 1, 9, tzinfo=UTC)
DAILY = rule("quota", scope="refund", max=1, window_seconds=24 * HOUR)
SPELLINGS = {
    "iso": lambda moment: moment.isoformat().replace("+00:00", "Z"),
    "offset": lambda moment: moment.astimezone(timezone(timedelta(hours=moment.day))).isoformat(),
    "no zone": lambda moment: moment.strftime("%Y-%m-%d %H:%M:%S"),
    "seconds": lambda moment: moment.timestamp(),
    "text": lambda moment: str(int(moment.timestamp())),
    "milliseconds": lambda moment: int(moment.timestamp() * 1000),
}


def at(hours, spelling="iso"):
    return SPELLINGS[spelling](START + timedelta(hours=hours))


def refund(time, session="s", key="time"):
    return {"session": session, "tool": "refund", key: time}


@pytest.fixture
def replay(cli, write):
    def replay(*records, file="t.jsonl"):
        if records:
            write(file, "".join(json.dumps(record) + "\n" for record in records))
        return cli("replay", "-p", write("p.json", {"rules": [DAILY]}), file, "--format=jsonl")

    return replay


def verdicts(outcome):
    assert outcome.status == 0, outcome.err
    return [record["verdict"] for record in outcome.records]


def test_an_audit_log(replay, project):
    clock, log = Clock(), rule("audit", path=str(project / "audit.jsonl"))
    with Guard.from_dict({"rules": [log]}, clock=clock) as guard:
        for hours in [25] * 6 + [1, 0]:
            guard.run(Call("refund", session="s"), lambda: "done")
            clock.advance(hours * HOUR)
    assert verdicts(replay(file="audit.jsonl")) == ["allow"] * 7 + ["deny"]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("key", ["time", "timestamp"])
def test_a_trace(replay, spelling, key):
    records = [refund(at(hours, spelling), key=key) for hours in (0, 24.5, 48)]
    assert verdicts(replay(*records)) == ["allow", "allow", "deny"]


MESSAGE = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund"}}]}
BLOCKS = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "refund"}]}


@pytest.mark.parametrize(
    "records_at",
    [
        lambda time: [MESSAGE | {"created_at": time}],
        lambda time: [{"type": "assistant", "timestamp": time, "message": BLOCKS}],
        lambda time: [{"role": "user", "content": "Refund it.", "timestamp": time}, MESSAGE],
        lambda time: [{"session": "s", "created": time, "choices": [{"message": MESSAGE}]}],
    ],
)
def test_a_history(replay, records_at):
    records = [record for hours in (0, 25, 26) for record in records_at(at(hours))]
    assert verdicts(replay(*records)) == ["allow", "allow", "deny"]


def test_sessions_may_come_in_any_order(replay):
    times = [(100, "a"), (125, "a"), (0, "b"), (25, "b"), (26, "b")]
    outcome = replay(*(refund(at(hours), session) for hours, session in times))
    assert verdicts(outcome) == ["allow"] * 4 + ["deny"]
    assert "t.jsonl:3: is earlier than the call before it" in outcome.err


@pytest.mark.parametrize("missing", [None, ""])
def test_a_call_with_no_time_gets_the_last_one(replay, missing):
    outcome = replay(refund(at(0)), refund(missing), refund(at(25)))
    assert verdicts(outcome) == ["allow", "deny", "allow"]
    assert "t.jsonl:2: has no time" in outcome.err


@pytest.mark.parametrize(
    "time", ["Tuesday", "01/02/2026", "2026-13-01", "nan", -1, 1e300, 10**400, True, [1], "\x1b[2J"]
)
def test_a_bad_time_is_refused_with_its_place(replay, cli, time):
    outcome = replay(refund(at(0)), refund(time))
    assert (outcome.status, len(outcome.records)) == (2, 1)
    assert "t.jsonl:2: has the time " in outcome.err
    assert "\x1b" not in outcome.err
    assert cli("learn", "t.jsonl").status == 0  # No rule that it writes reads the clock.
