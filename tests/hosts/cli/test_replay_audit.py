import gzip
from pathlib import Path

import pytest

from support import guard_of, rule
from toolveto import Allow, Call, Deny, Result
from toolveto_common.replaying.sources import read_traces


@pytest.fixture
def guard(project):
    with guard_of(
        rule("audit", path=str(project / "audit.jsonl")),
        rule("dlp", detect=["pii"]),
        rule("denylist", scope="wipe"),
        rule("ask", scope="pay"),
    ) as guard:
        yield guard


def gist(*files):
    return [(step.call.tool, step.denied) for step in read_traces(files or ["audit.jsonl"])]


def pause(guard, **fields):
    return guard.admit(Call("pay", {"n": 1}, session="s", **fields), wait=False).request_id


def test_each_call_is_replayed_once_and_the_gaps_are_named(guard, cli, policy):
    guard.run(Call("mail", {"to": "pat@example.org"}, session="s", user="kim"), lambda to: "sent")
    guard.run(Call("wipe", session="s"), lambda: "gone")
    guard.finish(guard.resume(pause(guard), Allow()), Result("paid"))
    guard.stop("s")
    outcome = cli("replay", "audit.jsonl", "-p", policy, "--format", "jsonl")
    assert [(each["line"], each["tool"], each["args"]) for each in outcome.records] == [
        (1, "mail", {"to": "[REDACTED:email]"}),
        (3, "wipe", {}),
        (5, "pay", {"n": 1}),
    ]
    assert outcome.err.count("arguments are masked and its results are absent") == 1
    assert gist() == [("mail", False), ("wipe", True), ("pay", False)]


@pytest.mark.parametrize("ids", [(None, None), ("a", "b"), ("a", "a")])
def test_alike_calls_that_pause_together_stay_apart(guard, ids):
    first, second = (pause(guard, id=each) for each in ids)
    guard.resume(second, Deny())
    guard.resume(first, Allow())
    assert gist() == [("pay", True), ("pay", False)]


def test_a_call_that_nobody_answered_did_not_run(guard):
    pause(guard)
    pause(guard)  # As a host that polls does.
    guard.resume("unknown", Allow())
    assert gist() == [("pay", True)]


def test_overlapping_calls_keep_their_order_and_their_errors(guard):
    slow, quick = guard.admit(Call("slow", id="same")), guard.admit(Call("quick", id="same"))
    guard.finish(quick, Result("fine"))
    guard.finish(slow, Result(error="broke"))
    slow, quick = read_traces(["audit.jsonl"])
    assert (slow.call.tool, slow.result.error.message, slow.denied) == ("slow", "broke", False)
    assert quick.result == Result()


def test_a_call_denied_after_it_was_logged_as_admitted(guard):
    guard.add("observe", "broken", lambda event: 1 / 0)
    guard.admit(Call("t"))
    assert len(Path("audit.jsonl").read_text().splitlines()) == 2
    assert gist() == [("t", True)]


def test_a_call_may_span_rotated_files(guard, write):
    guard.finish(guard.resume(pause(guard), Allow()), Result("paid"))
    paused, *rest = Path("audit.jsonl").read_bytes().splitlines(keepends=True)
    files = write("1.gz", gzip.compress(paused)), write("2", b"".join(rest))
    assert gist(*files) == [("pay", False)]


@pytest.mark.parametrize("length", [3, 9, 12, 200])
def test_a_torn_line_is_named_and_skipped(guard, write, capsys, length):
    guard.admit(Call("a"))
    guard.admit(Call("b"))
    first, second = Path("audit.jsonl").read_text().splitlines()
    assert gist(write("torn", f"{first}\n{second[:length]}\n{second}\n")) == gist()
    assert "torn:2: is an audit record that was cut short" in capsys.readouterr().err


def test_a_later_version_is_refused(guard, cli, write):
    guard.admit(Call("a"))
    later = Path("audit.jsonl").read_text().replace('"version":2', '"version":3')
    assert "later:1: is not an audit record of" in cli("replay", write("later", later)).refusal


def test_an_unknown_event_is_named(guard, write, capsys):
    guard.admit(Call("a"))
    edited = Path("audit.jsonl").read_text().replace('"decision"', '"Decision"')
    assert gist(write("edited", edited)) == []
    assert "edited:1: has an unknown event" in capsys.readouterr().err
