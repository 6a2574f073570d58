"""A matcher and an `unless` together, as rules, floors and kinds ask them."""

import attrs
import pytest

import toolveto
from support import guard_of, rule, verdict, where
from toolveto import Call, Policy, Result, Selector

BIG = where("n", "gt", 5)
GOOD = {"result_path": "status", "op": "equals", "value": "good"}
ANY_X, ANY_Y = where("x", "glob", "*"), where("y", "glob", "*")


@pytest.fixture
def selector(make_kind):
    @toolveto.kind("holder")
    @attrs.frozen
    class Holder:
        held: Selector

        @toolveto.hookimpl
        def post_tool(self):
            return None

    def load(**keys):
        table = rule("holder", held={"scope": "tool", **keys})
        return Policy.from_dict({"rules": [table]}).rules[0].plugin.held

    return load


def test_pieces_of_different_paths_are_not_pooled():
    first, second = where("x", "equals", "a"), where("y", "equals", "b")
    guard = guard_of(rule("allowlist", first), rule("allowlist", second), default="deny")
    assert verdict(guard, x=["a", "b"], y=["a", "b"]) == "deny"


def test_a_floor_needs_every_piece():
    guard = guard_of(floor=[{"scope": "*", "matcher": BIG}])
    assert [verdict(guard, n=n) for n in ([8, 9], [8, 1], 1)] == ["allow", "deny", "deny"]


def test_unless_takes_from_an_allowlist_only_the_pieces_that_it_matches():
    most = rule("allowlist", ANY_X, unless=where("x", "equals", "b"))
    assert verdict(guard_of(most, default="deny"), x=["a", "b"]) == "deny"
    rest = rule("allowlist", where("x", "equals", "b"))
    assert verdict(guard_of(most, rest, default="deny"), x=["a", "b"]) == "allow"
    assert verdict(guard_of(most, default="deny"), x="a") == "allow"


def test_a_piece_that_is_surely_not_excused_outweighs_an_opaque_one():
    unless = [where("x", "equals", "a"), where("y", "equals", "a")]
    guard = guard_of(rule("denylist", ANY_X, ANY_Y, unless=unless))
    decision = guard.check(Call("tool", {"x": ["a", {}], "y": "b"}))
    assert (decision.verdict, decision.failed) == ("deny", False)
    assert verdict(guard, x=["a", {}], y="a") == "ask"


def test_unless_is_asked_the_other_way_from_its_rule():
    @toolveto.op("test-name")
    @attrs.frozen
    class Name:
        value: str

        def matches(self, piece, call, permitting):
            return (piece if permitting else piece.lower()) == self.value + call.tool

    unless = where("x", "test-name", "a")
    for tests in ([], [ANY_X]):
        restricting = guard_of(rule("denylist", *tests, unless=unless))
        assert [verdict(restricting, "b", x=x) for x in ("ab", "AB")] == ["allow", "deny"]
        [explanation] = restricting.explain(Call("b", {"x": "AB"}))
        assert explanation.findings[-1].answer == "no"
        permitting = guard_of(rule("allowlist", *tests, unless=unless), default="deny")
        assert [verdict(permitting, "b", x=x) for x in ("c", "AB")] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("tool", "n", "expected"),
    [
        ("tool", 9, (True, True, True)),
        ("tool", [9, 1], (True, True, False)),
        ("tool", "lots", (True, False, False)),
        ("tool", 1, (False, False, False)),
        ("other", 9, (False, False, False)),
    ],
)
def test_a_kind_asks_whether_a_selector_selects_or_covers(selector, tool, n, expected):
    held = selector(matcher=[BIG, GOOD])
    pair = Call(tool, {"n": n}), Result({"status": "good"})
    assert (held.selects(*pair), held.selects(*pair, surely=True), held.covers(*pair)) == expected


def test_a_selector_splits_at_what_needs_the_result(selector):
    def words(**keys):
        return [str(part).replace('"', "").replace("'", "") for part in selector(**keys).split()]

    assert words(matcher=[BIG, GOOD], unless=where("m", "lt", 9)) == [
        "tool where n is over 5 unless m is under 9",
        "tool where status is good",
    ]
    assert words(matcher=[BIG, GOOD], unless=GOOD) == [
        "tool where n is over 5",
        "tool where status is good unless status is good",
    ]


def test_a_rule_that_covers_some_pieces_does_not_undo_one_that_covers_all():
    rules = rule("allowlist", ANY_X, id="all"), rule("allowlist", where("x", "equals", "a"))
    decision = guard_of(*rules, default="deny").check(Call("tool", {"x": ["a", "b"]}))
    assert (decision.verdict, decision.rule) == ("allow", "all")


@pytest.mark.parametrize("broken", [False, True])
def test_a_value_that_the_index_cannot_look_up_hides_no_other_rule(broken):
    @toolveto.op("test-unlisted")
    @attrs.frozen
    class Unlisted:
        value: str

        def matches(self, piece, call, permitting):
            return False

        @classmethod
        def shortlist(cls, ops):
            return lambda piece: 1 / 0 if broken else None

    guard = guard_of(rule("denylist", id="r"), rule("allowlist", where("x", "test-unlisted", "a")))
    decision = guard.check(Call("tool", {"x": "a"}))
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "r", False)


def test_a_default_of_ask_adds_nothing_to_a_rules_ask():
    decision = guard_of(rule("ask", id="r"), default="ask").check(Call("tool"))
    assert [ask.rule for ask in decision.asks] == ["r"]
