"""A message gives the reason, the rule's id and the piece at fault, and nothing secret."""

import pytest

from support import guard_of, rule, where
from toolveto import Call, Deny, Result, Run

BIG = where("n", "gt", 5)
OURS = where("to", "glob", "*@ours.example")
NO_RULE = "No rule allows this call, and the policy's default is deny."
OUTSIDE = "This call is outside the floor, which no rule or approval overrides."


def message(guard, **args):
    return guard.check(Call("tool", args, session="s")).message


def test_only_the_piece_at_fault_is_quoted():
    guard = guard_of(rule("denylist", id="r", reason="Stay inside.", unless=OURS))
    to = ["a@ours.example", "b@theirs.example"]
    assert message(guard, to=to, body="Hello") == "Stay inside. (rule r, to: `b@theirs.example`)"


def test_each_argument_that_a_rule_tests_is_quoted():
    guard = guard_of(rule("denylist", BIG, where("m", "lt", 9), id="r", reason="No."))
    assert message(guard, n=7, m=7) == "No. (rule r, n: `7`, m: `7`)"


def test_a_piece_is_one_short_line():
    guard = guard_of(rule("denylist", where("text", "contains", "a"), id="r", reason="No."))
    assert message(guard, text="a\n\t b\x1b[2J") == r"No. (rule r, text: `a b\x1b[2J`)"
    assert message(guard, text="a" * 5000) == f"No. (rule r, text: `{'a' * 120}…`)"


@pytest.mark.parametrize("keys", [{}, {"reason": "No."}])
@pytest.mark.parametrize("padding", [0, 100])
def test_a_piece_is_masked_before_it_is_clipped(monkeypatch, keys, padding):
    token, private = "ghp_" + "a1B2c3D4e5" * 3 + "Zx9Yw8", "private-" + "words" * 8
    monkeypatch.setenv("PRIVATE", private)
    guard = guard_of(
        rule("denylist", where("text", "contains", ["-", {"env": "PRIVATE"}]), **keys),
        rule("dlp", detect=["secrets"]),
    )
    for secret in (token, private):
        said = message(guard, text=f"{'-' * padding}- {secret}")
        assert "text: `-" in said
        assert secret[:8] not in said


def test_a_piece_is_masked_under_its_name(make_kind):
    def mask(self, value):
        return {"pin": "****"} if isinstance(value, dict) and "pin" in value else value

    make_kind("masker", mask=mask)
    guard = guard_of(rule("denylist", where("pin", "gt", 0), id="r"), rule("masker"))
    assert message(guard, pin=4711) == "Rule r denies this call (pin: `****`)."


def test_a_piece_is_left_out_if_a_mask_fails(make_kind):
    make_kind("masker", mask=lambda self, value: value if isinstance(value, str) else 1 / 0)
    guard = guard_of(rule("denylist", BIG, id="r", reason="No."), rule("masker"))
    assert message(guard, n=7) == "No. (rule r, n: `…`)"


@pytest.mark.parametrize(
    ("args", "ending"),
    [
        ({"to": ["a@ours.example", "b", "c@ours.example"]}, "(to: `b`)"),
        ({"to": "b"}, "(to: `b`)"),
        ({"to": "a@ours.example", "n": 7}, "(n: `7`)"),
        ({}, "(tool: `tool`)"),
        ({"to": {}}, "read (to: `a table`), because it is not text. Write it out plainly."),
    ],
)
def test_the_default_and_a_floor_name_what_is_not_permitted(args, ending):
    by_default = guard_of(rule("allowlist", OURS, unless=BIG), default="deny")
    by_floor = guard_of(floor=[{"scope": "*", "matcher": OURS, "unless": BIG}])
    for guard, opening in ((by_default, NO_RULE), (by_floor, OUTSIDE)):
        assert message(guard, **args).startswith(opening)
        assert message(guard, **args).endswith(ending)


def test_allowlists_that_share_a_call_leave_out_only_what_none_covers():
    allowlists = [rule("allowlist", where("to", "equals", each)) for each in "ab"]
    guard = guard_of(*allowlists, default="deny")
    assert message(guard, to=["a", "b", "c"]) == f"{NO_RULE} (to: `c`)"


def test_each_ask_keeps_its_own_rule_and_piece_through_a_refusal():
    guard = guard_of(
        rule("ask", BIG, id="big", reason="Big."),
        rule("ask", OURS, id="ours", reason="Ours."),
        approver=lambda decision: Deny("not today"),
    )
    args = {"n": 7, "to": "a@ours.example"}
    asked = "Big. (rule big, n: `7`) Ours. (rule ours, to: `a@ours.example`)"
    assert message(guard, **args) == asked
    refused = guard.admit(Call("tool", args))
    assert refused.message == f"Approval was refused: not today. Asked because: {asked}"


def test_a_doubt_names_its_rule_only_if_it_is_that_rules_alone():
    first, second = (rule("denylist", BIG, id=name) for name in ("first", "second"))
    said = "Part of this call cannot be read (n: `lots`), because it is not a number. "
    said += "Send a number."
    assert message(guard_of(first), n="lots") == f"{said} (rule first)"
    shared = guard_of(first, second).check(Call("tool", {"n": "lots"}))
    assert (shared.rule, shared.message) == ("unreadable", said)
    assert [ask.rule for ask in shared.asks] == ["first", "second"]


@pytest.mark.parametrize("verdict", ["ask", "deny"])
def test_a_piece_that_no_rule_could_read_is_blamed_on_none(verdict):
    guard = guard_of(rule("denylist", where("a.b", "gt", 5), id="r", on_opaque=verdict))
    decision = guard.check(Call("tool", {"a": '{"b": 1, "b": 9}'}))
    assert (decision.verdict, decision.rule, decision.source) == (verdict, "unreadable", None)
    assert decision.message.endswith("because its JSON repeats a key. Write it out plainly.")


def test_a_fork_speaks_as_its_parent_does():
    fork = guard_of().fork({"rules": [rule("denylist", BIG, id="r", reason="No.")]})
    assert message(fork, n=7) == "No. (rule r, n: `7`)"


def test_a_stop_gate_says_in_words_what_it_needs():
    needs = {"scope": "test", "matcher": [where("suite", "equals", ["a", "b"]), BIG]}
    guard = guard_of(rule("stop-gate", id="r", reason="Test first.", needs=needs))
    assert guard.stop(Run(session="s")).message == (
        "Test first. Before stopping, make a successful call to test "
        'where suite is "a" or "b" and n is over 5. (rule r)'
    )


def test_a_gate_quotes_the_statement_that_is_not_on_record():
    gate = rule("gated-allowlist", id="r", scope="tool", source_tool="plan", stmt_param="sql")
    guard = guard_of(gate)
    guard.finish(guard.admit(Call("plan", session="s")), Result("DELETE FROM a"))
    assert message(guard, sql="DELETE FROM a; DROP TABLE b").endswith("sql: `DROP TABLE b`)")


def test_a_withheld_result_names_its_rule_but_not_what_the_hook_saw(make_kind):
    make_kind("k", post_tool=lambda self, result: Deny(f"It holds {result.data}."))
    result = guard_of(rule("k", id="r", reason="Private.")).run(Call("tool"), lambda: "a secret")
    assert result.error.message == "The tool ran, but its result was withheld. Private. (rule r)"
