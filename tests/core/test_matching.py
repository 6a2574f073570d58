import dataclasses
import enum
import json
from decimal import Decimal
from pathlib import PurePosixPath

import attrs
import pytest

import toolveto
from support import guard_of, rule, verdict, where
from toolveto import Call, Opaque

MATCH, MISS, OPAQUE = "deny", "allow", "ask"


@dataclasses.dataclass
class Order:
    amount: int


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize("neighbours", [0, 3], ids=["alone", "indexed-with-others"])
@pytest.mark.parametrize(
    ("op", "value", "sent", "expected"),
    [
        ("equals", "/etc/passwd", ["notes.txt", "/etc/passwd"], MATCH),
        ("equals", "/etc/passwd", [["/etc/passwd"]], MATCH),
        ("equals", "/etc/passwd", ("/etc/passwd",), MATCH),
        ("equals", "/etc/passwd", PurePosixPath("/etc/passwd"), MATCH),
        ("equals", "/etc/passwd", b"/etc/passwd", MATCH),
        ("equals", "/etc/passwd", object(), OPAQUE),
        ("equals", "/etc/passwd", [], MISS),
        ("equals", "red", Colour.RED, MATCH),
        ("equals", ["a", "b"], "b", MATCH),
        ("equals", 100, "100.0", MATCH),
        ("equals", "100", 100.0, MATCH),
        ("equals", "007", "7", MISS),
        ("equals", 1, True, MISS),
        ("equals", True, 1, MISS),
        ("equals", True, "True", MATCH),
        ("equals", "true", True, MATCH),
        ("equals", 2**53 + 1, 2**53, MISS),
        ("gt", 100, "250", MATCH),
        ("gt", 100, 100.5, MATCH),
        ("gt", 100, 100, MISS),
        ("gt", 100, " 1e3 ", MATCH),
        ("gt", 100, "100.00000000000000000001", MATCH),
        ("gt", 100, Decimal(101), MATCH),
        ("gt", 100, float("inf"), MATCH),
        ("gt", 100, None, MISS),
        ("gt", 100, "lots", OPAQUE),
        ("gt", 100, "1,000", OPAQUE),
        ("gt", 100, float("nan"), OPAQUE),
        ("gt", 100, True, OPAQUE),
        ("gt", 100, ["lots", 250], MATCH),
        ("ge", 0.1, "0.1", MATCH),
        ("lt", 0, -1, MATCH),
        ("le", 0, 1, MISS),
        ("contains", "a.b", "xa.by", MATCH),
        ("contains", "a.b", "axb", MISS),
        ("contains", "é", "\ud800é", MATCH),
        ("contains", "23", 1234, MATCH),
        ("contains", "x", {"k": "x"}, OPAQUE),
        ("regex", "^a.c$", "a\ud800c", MATCH),
        ("regex", "(?i)drop", "x\nDROP", MATCH),
        ("regex", "^b", "ab", MISS),
        ("glob", "*.pem", "a/\nb.pem", MATCH),
        ("glob", "*.pem", "a.pem\n", MISS),
        ("glob", "k[0-9][!x]?", "k1yz", MATCH),
        ("glob", "k[0-9][!x]?", "k1xz", MISS),
        ("glob", "a[", "a[", MATCH),
        ("exists", True, [], MATCH),
        ("exists", True, None, MATCH),
    ],
)
def test_ops(op, value, sent, expected, neighbours):
    others = [rule("denylist", where("x", op, value), where("y", "exists", True))] * neighbours
    guard = guard_of(*others, rule("denylist", where("x", op, value)))
    assert verdict(guard, x=sent) == expected
    assert verdict(guard, other=sent) == MISS


@pytest.mark.parametrize(
    ("path", "args", "expected"),
    [
        ("a.b", {"a": {"b": 9}}, MATCH),
        ("a.b", {"a": "text"}, MISS),
        ("a.*.b", {"a": [{"b": 1}, {"b": 9}]}, MATCH),
        ("a.*.b", {"a": {"k": {"b": 9}}}, MATCH),
        ("a.1", {"a": [9, 1]}, MISS),
        ("a.0", {"a": [9, 1]}, MATCH),
        ("**.b", {"b": 9}, MATCH),
        ("**.b", {"a": [{"c": {"b": 9}}]}, MATCH),
        ("**", {"a": [{"c": {"b": 9}}]}, MATCH),
        (r"a\.b", {"a.b": 9}, MATCH),
        ("a.b", {"a": ' {"b": 9}'}, MATCH),
        ("**.b", {"a": json.dumps({"c": json.dumps([{"b": 9}])})}, MATCH),
        ("a.b", {"a": '{"b": 9, "b": 1}'}, OPAQUE),
        ("a.b", {"a": "[" * 100_000}, OPAQUE),
        ("a.b", {"a": '{"b": 9,}'}, OPAQUE),
        ("**.b", {"a": "[INFO] not JSON"}, MISS),
        ("a.*.b", {"a": [{"c": 9}]}, MISS),
        ("a.amount", {"a": Order(9)}, MATCH),
        ("a.amount", {"a": object()}, OPAQUE),
    ],
)
def test_paths(path, args, expected):
    assert verdict(guard_of(rule("denylist", where(path, "gt", 5))), **args) == expected


@pytest.mark.parametrize(
    ("scope", "tool", "expected"),
    [
        ("billing:*", "billing:refund", MATCH),
        ("billing:*", "xbilling:refund", MISS),
        ("*:get_*_id", "a:get_user_id", MATCH),
        ("ab*ba", "aba", MISS),
        (["a", "b"], "b", MATCH),
        ("a?", "ab", MISS),
        ("Bash", "bash", MATCH),
    ],
)
def test_scopes_match_a_name_or_an_alias(scope, tool, expected):
    guard = guard_of(rule("denylist", scope=scope))
    assert guard.check(Call(tool, aliases=["Bash"])).verdict == expected


def test_tests_on_one_path_are_judged_on_the_same_piece():
    guard = guard_of(rule("denylist", where("n", "gt", 10), where("n", "lt", 20)))
    assert [verdict(guard, n=n) for n in ([5, 25], [5, 15])] == [MISS, MATCH]


def test_unless_excuses_one_piece_at_a_time():
    guard = guard_of(
        rule("denylist", where("f", "glob", "*.key"), unless=where("f", "glob", "t/*"))
    )
    assert verdict(guard, f=["t/a.key", "notes"]) == MISS
    assert guard.check(Call("t", {"f": ["t/a.key", "b.key"]})).matched.endswith("f = b.key")


def test_false_beats_opaque_which_beats_true():
    guard = guard_of(rule("denylist", where("n", "gt", 1), where("to", "equals", "x")))
    assert [verdict(guard, n="lots", to=to) for to in "xy"] == [OPAQUE, MISS]


@pytest.mark.parametrize(
    ("of_policy", "of_rule", "expected"),
    [("deny", None, "deny"), ("ignore", None, "allow"), ("ignore", "ask", "ask")],
)
def test_on_opaque(of_policy, of_rule, expected):
    keys = {"on_opaque": of_rule} if of_rule else {}
    guard = guard_of(rule("denylist", where("n", "gt", 1), **keys), on_opaque=of_policy)
    decision = guard.check(Call("t", {"n": "lots"}))
    assert decision.verdict == expected
    assert ("cannot be read (n: `lots`)" in decision.reason) == (expected != "allow")


def test_doubt_does_not_lift_a_default_of_deny():
    guard = guard_of(rule("denylist", where("n", "gt", 1)), default="deny")
    assert verdict(guard, n="lots") == "deny"


@pytest.mark.parametrize(
    ("customer", "user", "expected"),
    [
        ("u1", "u1", "allow"),
        ("u2", "u1", "deny"),
        (["u1", "u2"], "u1", "deny"),
        ([], "u1", "deny"),
        ({"$ne": "u1"}, "u1", "deny"),
        (None, None, "deny"),
        ("", "", "deny"),
    ],
)
def test_people_may_touch_only_their_own_orders(customer, user, expected):
    own = {"param_path": "customer", "op": "equals", "value_from": "user"}
    guard = guard_of(rule("denylist", unless=own), on_opaque="ignore")
    assert guard.check(Call("t", {"customer": customer}, user=user)).verdict == expected


def test_a_value_from_the_call_is_opaque_when_missing_and_never_reads_the_environment(monkeypatch):
    monkeypatch.setenv("LIMIT", "1")
    guard = guard_of(rule("denylist", {"param_path": "n", "op": "gt", "value_from": "args.cap"}))
    caps = [{"cap": 3}, {"cap": 9}, {}, {"cap": {"env": "LIMIT"}}]
    assert [verdict(guard, n=5, **cap) for cap in caps] == [MATCH, MISS, OPAQUE, OPAQUE]


def test_call_path_reads_the_context():
    finance = {"call_path": "context.role", "op": "equals", "value": "finance"}
    guard = guard_of(rule("ask", where("n", "gt", 100), unless=finance))
    calls = [Call("t", {"n": 101}, context={"role": role}) for role in ("finance", "intern")]
    assert [guard.check(call).verdict for call in calls] == ["allow", "ask"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"to": ["a", "b"], "cc": "x"}, "allow"),
        ({"to": ["a", "b"], "cc": "y"}, "deny"),
        ({"to": ["a", "c"], "cc": "x"}, "deny"),
        ({"to": ["a", "b"], "cc": ["x", "y"]}, "deny"),
        ({"to": []}, "deny"),
        ({}, "deny"),
    ],
)
def test_allowlists_pool_pieces_when_their_other_tests_hold(args, expected):
    guard = guard_of(
        rule("allowlist", where("to", "equals", "a")),
        rule("allowlist", where("to", "equals", "b"), where("cc", "equals", "x")),
        default="deny",
    )
    assert verdict(guard, **args) == expected


def test_one_piece_is_enough_for_unless_to_take_permission_away():
    guard = guard_of(rule("allowlist", unless=where("n", "gt", 5)), default="deny")
    assert [verdict(guard, n=n) for n in ([1, 2], [1, 9], "lots")] == ["allow", "deny", "deny"]


def test_a_plugins_op_splits_once_and_is_told_the_direction():
    splits = []

    def words(value, call):
        splits.append(value)
        return [Opaque("it is computed", w) if w[0] == "$" else w for w in value.split()]

    @toolveto.op("test-word")
    @attrs.frozen
    class Word:
        value: tuple[str, ...]
        splitter = staticmethod(words)

        def matches(self, piece, call, permitting):
            return (piece if permitting else piece.lower()) in self.value

    guard = guard_of(
        rule("denylist", where("x", "test-word", "rm")),
        rule("allowlist", where("x", "test-word", "ls")),
        rule("allowlist", where("x", "test-word", "wc")),
        default="ask",
    )
    lines = {"ls wc": "allow", "ls RM": "deny", "LS": "ask", "ls $x": "ask"}
    assert {line: verdict(guard, x=line) for line in lines} == lines
    assert splits == list(lines)


@pytest.mark.parametrize("matches", [lambda *_: 1 / 0, lambda *_: "yes", lambda *_: None])
def test_a_broken_op_denies(matches):
    fields = {"__annotations__": {"value": str}, "matches": matches}
    toolveto.op("test-broken")(attrs.frozen(type("Broken", (), fields)))
    guard = guard_of(rule("allowlist", where("x", "test-broken", "v"), id="r"))
    decision = guard.check(Call("t", {"x": "v"}))
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "r", True)


def test_thousands_of_regexes_on_one_tool():
    rules = [rule("denylist", where("x", "regex", f"^k{n}(a|b)$"), id=f"r{n}") for n in range(4200)]
    guard = guard_of(*rules)
    found = [guard.check(Call("t", {"x": x})).rule for x in ("k0a", "k2048b", "k4199a", "k1c")]
    assert found == ["r0", "r2048", "r4199", None]


def test_an_item_that_lacks_the_path_is_not_excused_by_its_neighbours():
    guard = guard_of(rule("denylist", unless=where("orders.*.owner", "equals", "me")))
    mine = {"owner": "me"}
    assert [verdict(guard, orders=each) for each in ([mine], [mine, {}])] == ["allow", "deny"]
