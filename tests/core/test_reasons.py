"""A decision says which rule made it, where that rule stands, and what it met in the call."""

import attrs
import pytest

import toolveto
from support import guard_of, rule, where
from toolveto import Call, Deny, Guard, catalog

BIG, SMALL = where("n", "gt", 5), where("n", "lt", 9)


@pytest.mark.parametrize(
    ("policy", "rule_id", "words"),
    [
        ('default = "deny"', None, "default is deny"),
        ('default = "ask"', None, "default is ask"),
        ('[[floor]]\nscope = "other"', "floor", "outside the floor"),
        ('[[rules]]\nid = "r"\nkind = "broken"\nscope = "*"', "r", "r failed in pre_tool: Zero"),
        ("{doubt}", "r", "cannot be read (n: `lots`)"),
        ('default = "deny"\n{doubt}', None, "default is deny. Part of this call cannot be read"),
    ],
)
def test_a_decision_names_its_rule_and_file(make_kind, tmp_path, policy, rule_id, words):
    make_kind("broken", pre_tool=lambda self: 1 / 0)
    doubt = '[[rules]]\nid = "r"\nkind = "denylist"\nscope = "*"\n'
    doubt += 'matcher = { param_path = "n", op = "gt", value = 5 }'
    (tmp_path / "mine.toml").write_text(policy.format(doubt=doubt))
    decision = Guard.from_file(tmp_path / "mine.toml").check(Call("tool", {"n": "lots"}))
    assert (decision.rule, decision.failed) == (rule_id, "failed" in words)
    assert words in decision.reason
    assert "mine.toml" in decision.source


@pytest.mark.parametrize(
    ("tests", "unless", "args", "words"),
    [
        ([BIG], None, {"n": {"key": "secret"}}, "n = a table"),
        ([], BIG, {"n": 1}, "; n = 1"),
        ([], BIG, {"n": "lots"}, "opaque, because it is not a number; n = lots"),
        ([where("n", "glob", "*")], BIG, {"n": "lots"}, "opaque, because it is not a number"),
        ([{"param_path": "n", "op": "equals", "value_from": "user"}], None, {"n": 1}, "no usable"),
    ],
)
def test_matched_shows_the_tests_and_the_piece(tests, unless, args, words):
    table = rule("denylist", *tests, **({"unless": unless} if unless else {}))
    assert words in guard_of(table).check(Call("tool", args)).matched


def test_a_veto_from_a_later_hook_shows_what_matched(make_kind):
    make_kind("k", claim=lambda self: Deny())
    assert "n = 7" in guard_of(rule("k", BIG)).admit(Call("tool", {"n": 7})).matched


@pytest.mark.parametrize("unless", [{}, {"unless": where("m", "lt", 9)}])
def test_an_allow_spells_out_its_rule(unless):
    matched = guard_of(rule("allowlist", BIG, **unless)).check(Call("tool", {"n": 7})).matched
    assert matched == "* where n gt 5" + (" unless m lt 9" if unless else "")


def test_an_explanation_gives_each_tests_answer_for_each_piece():
    guard = guard_of(rule("denylist", BIG, unless=SMALL))
    [explanation] = guard.explain(Call("tool", {"n": [1, 9, "lots"]}))
    assert [(each.is_unless, each.piece, each.answer) for each in explanation.findings] == [
        (False, "n = 1", "no"),
        (False, "n = 9", "yes"),
        (False, "n = lots", "opaque"),
        (True, "n = 1", "yes"),
        (True, "n = 9", "no"),
        (True, "n = lots", "opaque"),
    ]


@pytest.mark.parametrize("kind", ["denylist", "ask"])
def test_a_rule_without_a_reason_is_given_one(kind):
    does = "denies" if kind == "denylist" else "asks about"
    call = Call("tool", {"n": 7})
    bare = guard_of(rule(kind, id="r")).check(call)
    assert (bare.reason, bare.matched) == (f"Rule r {does} this call.", "")
    tested = guard_of(rule(kind, BIG, id="r")).check(call)
    assert tested.reason == f"Rule r {does} this call (n: `7`)." == tested.message
    assert tested.matched == "n gt 5; n = 7"
    assert tested.source.startswith("<dict>")


def test_the_policys_reason_outranks_the_hooks(make_kind):
    make_kind("k", pre_tool=lambda self: Deny("The hook's."))
    decisions = [
        guard_of(rule("k", id="r", **keys)).check(Call("tool")) for keys in ({}, {"reason": "Mine"})
    ]
    assert [each.reason for each in decisions] == ["The hook's.", "Mine"]
    assert decisions[1].message == "Mine. The hook's. (rule r)"


@pytest.mark.parametrize("hook", ["pre_tool", "rewrite", "post_tool"])
def test_a_broken_op_is_quoted_only_before_the_tool_has_run(make_kind, hook):
    @toolveto.op("test-failing")
    @attrs.frozen
    class Failing:
        value: str

        def matches(self, piece, call, permitting):
            raise ValueError("a secret")

    make_kind("k", {"effect": "inspect"}, **{hook: lambda self: None})
    guard = guard_of(rule("k", where("n", "test-failing", "v"), id="r"))
    message = guard.run(Call("tool", {"n": 1}), lambda n: "text").error.message
    cause = "ValueError" if hook == "post_tool" else "ValueError: a secret"
    assert message.endswith(f"Rule r failed in matching: {cause} (in the op 'test-failing').")


@pytest.mark.parametrize("method", ["matches", "splitter"])
def test_a_floor_whose_op_fails_is_still_explained(monkeypatch, method):
    def fail(self, *_args):
        raise OSError("broken")

    op = attrs.make_class("Op", {"value": attrs.field(type=tuple[str, ...])}, frozen=True)
    op.matches = lambda self, piece, call, permitting: True
    setattr(op, method, fail)
    monkeypatch.setitem(catalog.ops._registered, "failing", op)
    guard = guard_of(floor=[{"scope": "*", "matcher": where("x", "failing", "a")}])
    call = Call("tool", {"x": "a"})
    (entry,) = guard.explain(call)
    assert guard.check(call).failed
    assert (entry.applies, [finding.answer for finding in entry.findings]) == (False, ["opaque"])
