"""`guard.hear`, the `prompt` hook, and tests that read the prompt or the time."""

import asyncio

import pytest

from support import Clock, guard_of, refusal, rule, verdict, watch, where
from toolveto import Call, Guard, Result, ToolvetoError

ASKED_FOR = {"call_path": "prompt", "op": "regex", "value": "(?i)delete"}
ONLY_IF_ASKED = rule("ask", scope="delete", unless=ASKED_FOR)


def test_a_test_reads_what_the_user_has_said_in_this_session():
    guard = guard_of(ONLY_IF_ASKED)
    guard.hear("Delete the draft.", session="other")
    assert verdict(guard, "delete") == "ask"
    guard.hear("Delete the draft.", session="s")
    with guard.session("s"):
        asyncio.run(guard.fork().ahear("Yes, go on."))
    assert verdict(guard, "delete") == "allow"
    guard.forget_session("s")
    assert verdict(guard, "delete") == "ask"


def test_old_messages_go_and_a_repeated_one_takes_no_room():
    guard = guard_of(ONLY_IF_ASKED)
    guard.hear("Delete it.", session="s")
    for _ in range(9):
        guard.hear("x" * 20_000, session="s")
    assert verdict(guard, "delete") == "allow"
    guard.hear("y" * 20_000, session="s")
    assert verdict(guard, "delete") == "ask"


def test_a_dropped_message_leaves_a_restricting_test_in_doubt_but_not_a_permitting_one():
    guard = guard_of(rule("denylist", ASKED_FOR | {"value": "secret"}, scope="send"), ONLY_IF_ASKED)
    guard.hear("This is secret.", session="s")
    guard.hear("Delete " + "x" * 40_000, session="s")
    assert (verdict(guard, "send"), verdict(guard, "delete")) == ("ask", "allow")


def test_the_prompt_is_not_quoted_or_logged_and_is_encrypted(tmp_path):
    rules = [rule("denylist", {"any": [ASKED_FOR, where("x", "gt", 1)]}), rule("audit", path="log")]
    (tmp_path / "store").mkdir()
    state = {"url": f"sqlite:///{tmp_path}/store/s.db"}
    rules[1]["path"] = str(tmp_path / "store" / "log.jsonl")
    with guard_of(*rules, state=state) as guard:
        events = watch(guard)
        guard.hear("Delete the heron file.", session="s")
        decision = guard.admit(call := Call("t", session="s"))
        assert decision.verdict == "deny"
        assert "heron" not in repr([decision, events, guard.explain(call)])
    assert not any(b"heron" in file.read_bytes() for file in (tmp_path / "store").glob("*.*"))


def test_the_hook_gets_the_text_and_a_failure_is_raised_without_it():
    guard, heard = guard_of(), []
    assert not guard.listens
    guard.hear("Nobody needs this.")
    guard.add("prompt", "note", lambda text, run: heard.append((text, run.user)))
    guard.hear("Hello.", session="s", user="kim")
    assert heard == [("Hello.", "kim")]
    with pytest.raises(ToolvetoError, match="session"):
        guard.hear("Hello.")
    guard.add("prompt", "broken", lambda text: int(text))
    with pytest.raises(ToolvetoError, match="broken failed in prompt: ValueError") as caught:
        guard.hear("heron", session="s")
    assert "heron" not in str(caught.value)


def test_rules_hear_the_unmasked_text_and_a_failure_to_unmask_does_not_quote_it():
    guard = guard_of()
    guard.add("unmask", "spell", lambda text: text.replace("#1", "delete"))
    assert not guard.listens
    guard = guard.fork({"rules": [ONLY_IF_ASKED]})
    guard.hear("Please #1 it.", session="s")
    assert verdict(guard, "delete") == "allow"
    guard.add("unmask", "broken", lambda text: int(text))
    with pytest.raises(ToolvetoError, match="failed in unmask: ValueError") as caught:
        guard.hear("heron", session="s")
    assert "heron" not in str(caught.value)


def test_a_kinds_own_selectors_read_the_guards_clock_and_the_prompt():
    in_1970 = {"call_path": "time", "op": "glob", "value": "1970-01-01T00:01:00+00:00"}
    flow = rule("flow", scope="send", after={"scope": "read", "matcher": [in_1970, ASKED_FOR]})
    guard = Guard.from_dict({"rules": [flow]}, clock=Clock(60))
    for expected in ("allow", "deny"):
        guard.run(Call("read", session="s"), lambda: Result("text"))
        assert verdict(guard, "send") == expected
        guard.hear("delete", session="s")


def test_this_call_is_refused_where_there_is_no_later_call():
    test = {"param_path": "a", "op": "equals", "value_from": "this_call.args.a"}
    assert "this_call is only for" in refusal(rule("denylist", test))
    assert "this_call is only for" in refusal(rule("flow", after={"scope": "*", "matcher": test}))
