"""Laws that hold for every policy, tried on generated ones."""

import fnmatch
import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from support import rule, where
from toolveto import Call, Guard, Policy

STRICTNESS = ["allow", "ask", "deny"]
NO, MAYBE, YES = 0, 1, 2

words = st.sampled_from(["a", "b", "ab", "ba", "é\n"])
numbers = st.integers(0, 3)
paths = st.sampled_from(["x", "y"])
tests = st.one_of(
    st.builds(where, paths, st.sampled_from(["equals", "contains"]), words),
    st.builds(where, paths, st.just("equals"), st.lists(words | numbers, min_size=1, max_size=3)),
    st.builds(where, paths, st.just("regex"), st.sampled_from(["^a", "b$", "[12]"])),
    st.builds(where, paths, st.just("glob"), st.sampled_from(["a*", "?a", "*"])),
    st.builds(where, paths, st.just("gt"), numbers),
)
test_lists = st.lists(tests, min_size=1, max_size=2)
scopes = st.sampled_from(["*", "*", "t1", "t*", ["t2", "u"]])
selectors = st.fixed_dictionaries(
    {"scope": scopes, "matcher": test_lists}, optional={"unless": test_lists}
)


def rules_of(*kinds):
    keys = st.fixed_dictionaries(
        {"kind": st.sampled_from(kinds)},
        optional={"on_opaque": st.sampled_from(["ask", "deny", "ignore"])},
    )
    return st.builds(dict.__or__, keys, selectors)


policies = st.fixed_dictionaries(
    {
        "default": st.sampled_from(STRICTNESS),
        "rules": st.lists(rules_of("denylist", "ask", "allowlist", "allowlist"), max_size=8),
    },
    optional={"floor": st.lists(selectors, min_size=1, max_size=3)},
)
atoms = words | numbers | numbers.map(str)
arguments = st.dictionaries(paths, atoms | st.lists(atoms, max_size=3))
calls = st.lists(st.builds(Call, st.sampled_from(["t1", "t2", "u"]), arguments), min_size=6)


def verdicts(guard, some_calls):
    return [STRICTNESS.index(guard.check(call).verdict) for call in some_calls]


@given(policies, calls, st.randoms())
def test_the_order_of_rules_does_not_matter(policy, some_calls, random):
    shuffled = {**policy, "rules": random.sample(policy["rules"], len(policy["rules"]))}
    assert verdicts(Guard.from_dict(shuffled), some_calls) == verdicts(
        Guard.from_dict(policy), some_calls
    )


@given(policies, rules_of("denylist"), policies, calls)
def test_a_denylist_rule_or_a_fork_never_loosens(policy, extra, forked, some_calls):
    guard = Guard.from_dict(policy)
    with_rule = Guard.from_dict({**policy, "rules": [extra, *policy["rules"]]})
    for tighter in (with_rule, guard.fork(forked)):
        pairs = zip(verdicts(guard, some_calls), verdicts(tighter, some_calls), strict=True)
        assert all(before <= after for before, after in pairs)


@given(policies, st.text(st.characters(codec="utf-8"), min_size=1), calls)
def test_a_policy_survives_writing_and_reading(tmp_path_factory, policy, reason, some_calls):
    policy = {**policy, "rules": [*policy["rules"], rule("ask", scope="u", reason=reason)]}
    folder = tmp_path_factory.mktemp("policy")
    (folder / "p.json").write_text(json.dumps(policy))
    first = Policy.from_file(folder / "p.json")
    (folder / "p.toml").write_text(first.to_toml(), encoding="utf-8")
    second = Policy.from_file(folder / "p.toml")
    assert [(r.id, r.table) for r in second.rules] == [(r.id, r.table) for r in first.rules]
    assert second.to_toml() == first.to_toml()
    assert verdicts(Guard(second), some_calls) == verdicts(Guard(first), some_calls)


@settings(max_examples=300)
@given(policies, calls)
def test_the_index_agrees_with_a_naive_scan(policy, some_calls):
    expected = [STRICTNESS.index(naive_verdict(policy, call)) for call in some_calls]
    assert verdicts(Guard.from_dict(policy), some_calls) == expected


# The naive scan shares no code with the kernel. It tries every rule on every piece.


def naive_verdict(policy, call):
    in_scope = [each for each in policy["rules"] if is_in_scope(each, call)]
    said, doubts = set(), set()
    for each in in_scope:
        if each["kind"] != "allowlist":
            match = restricts(each, call)
            if match == YES:
                said.add("deny" if each["kind"] == "denylist" else "ask")
            elif match == MAYBE:
                doubts.add(each.get("on_opaque", "ask"))
    if permit([each for each in in_scope if each["kind"] == "allowlist"], call):
        said.add("allow")
    if "floor" in policy and not permit([e for e in policy["floor"] if is_in_scope(e, call)], call):
        return "deny"
    return max((said or {policy["default"]}) | (doubts - {"ignore"}), key=STRICTNESS.index)


def is_in_scope(selector, call):
    return any(fnmatch.fnmatchcase(call.tool, each) for each in listed(selector["scope"]))


def listed(value):
    return list(value) if isinstance(value, list) else [value]


def pieces(call, path):
    return listed(call.args.get(path, []))


def paths_of(some_tests):
    return {test["param_path"] for test in some_tests}


def judge(some_tests, path, piece):
    return min(judge_one(test, str(piece)) for test in some_tests if test["param_path"] == path)


def judge_one(test, text):
    value = test["value"]
    if test["op"] == "gt":
        return YES * (int(text) > value) if text.isdigit() else MAYBE
    checks = {
        "equals": lambda: text in map(str, listed(value)),
        "contains": lambda: value in text,
        "regex": lambda: re.search(value.replace("$", r"\Z"), text) is not None,
        "glob": lambda: fnmatch.fnmatchcase(text, value),
    }
    return YES * checks[test["op"]]()


def restricts(selector, call):
    matcher, unless = selector["matcher"], selector.get("unless", [])

    def best(path, excusing):
        found = [(judge(matcher, path, piece), piece) for piece in pieces(call, path)]
        return max(
            (m for m, p in found if not (excusing and m == YES == judge(unless, path, p))),
            default=NO,
        )

    match = min(best(path, False) for path in paths_of(matcher))
    others_hold = all(
        {judge(unless, path, piece) for piece in pieces(call, path)} == {YES}
        for path in paths_of(unless) - paths_of(matcher)
    )
    if not unless or not others_hold:
        return match
    shared = paths_of(unless) & paths_of(matcher)
    return min(match, max((best(path, True) for path in shared), default=NO))


def permit(selectors_in_scope, call):
    def covers(selector, path, piece):
        matcher, unless = selector["matcher"], selector.get("unless", [])
        excepted = unless and all(
            any(judge(unless, each, p) for p in pieces(call, each)) for each in paths_of(unless)
        )
        if excepted and not paths_of(unless) & paths_of(matcher):
            return False
        if excepted and path in paths_of(unless) and judge(unless, path, piece):
            return False
        return judge(matcher, path, piece) == YES

    def covers_all(selector, path):
        return {covers(selector, path, piece) for piece in pieces(call, path)} == {True}

    for path in ("x", "y"):
        pool = [
            each
            for each in selectors_in_scope
            if path in paths_of(each["matcher"])
            and all(covers_all(each, other) for other in paths_of(each["matcher"]) - {path})
        ]
        if {any(covers(each, path, p) for each in pool) for p in pieces(call, path)} == {True}:
            return True
    return False
