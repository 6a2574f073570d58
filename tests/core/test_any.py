"""`{ any = [...] }`. The reference evaluator tries it on generated policies."""

import pytest

from support import guard_of, refusal, rule, verdict, where
from toolveto import Call, Result


def either(*tests):
    return {"any": list(tests)}


def at(path, *domains):
    return either(*(where(path, "glob", f"*@{domain}") for domain in domains))


def test_each_piece_may_meet_a_different_choice():
    guard = guard_of(rule("allowlist", at("to", "a", "b"), at("cc", "a", "b")), default="deny")
    assert verdict(guard, to=["x@a", "y@b"], cc=["x@b", "y@a"]) == "allow"
    assert verdict(guard, to=["x@a", "y@c"], cc=["x@b"]) == "deny"


def test_choices_on_other_paths_nest_and_a_list_needs_all():
    small = [where("amount", "le", 10), either(where("kind", "equals", "gift"), at("to", "a"))]
    admin = {"call_path": "user", "op": "equals", "value": "admin"}
    guard = guard_of(rule("denylist", unless=either(admin, small)))
    assert guard.check(Call("t", {"amount": 99}, user="admin")).verdict == "allow"
    assert verdict(guard, amount=5, to="x@a") == "allow"
    assert verdict(guard, amount=5, to=["x@a", "x@b"]) == "deny"
    assert verdict(guard, amount=99, kind="gift") == "deny"


def test_a_sure_choice_beats_an_opaque_one_and_unless_spares_only_its_piece():
    matcher = either(where("n", "gt", 5), at("to", "out"))
    guard = guard_of(rule("denylist", matcher, unless=where("to", "equals", "ok@out")))
    assert verdict(guard, n="lots") == "ask"
    assert verdict(guard, n="lots", to="x@out") == "deny"
    assert verdict(guard, to="ok@out") == "allow"
    assert verdict(guard, to=["ok@out", "x@out"]) == "deny"


@pytest.mark.parametrize(("line", "after"), [("tox", "allow"), ("pytest || true", "deny")])
def test_a_command_in_an_any_counts_only_if_it_surely_passed(line, after):
    tests = either(where("command", "shell", "pytest"), where("command", "shell", "tox"))
    guard = guard_of(rule("stop-gate", needs={"scope": "bash", "matcher": tests}))
    guard.run(Call("bash", {"command": line}, session="s"), lambda command: Result("ok"))
    assert guard.stop("s").verdict == after


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (either(), "matcher[1].any: must be a list of tests"),
        (either(where("a", "gt", 1), where("a", "gte", 1)), "matcher[1].any[2]: unknown op"),
        (at("a", "b") | {"param_path": "a"}, "unknown key 'param_path'"),
        (either([either(at("a", "b"), at("c", "d"))] * 11), "over 1,024 ways"),
    ],
)
def test_a_wrong_any_is_refused(test, words):
    assert words in refusal(rule("denylist", test))
