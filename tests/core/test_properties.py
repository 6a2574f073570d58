"""Laws that hold for every policy, tried on generated ones."""

import json

from hypothesis import given
from hypothesis import strategies as st

from reference.trial import compare
from support import rule, where
from toolveto import Call, Guard, Policy

STRICTNESS = ["allow", "ask", "deny"]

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


def test_the_guard_agrees_with_a_naive_one():
    tally = compare(range(100))
    for step in ("check", "admit", "resume"):
        assert all(tally[f"{step} {verdict}"] for verdict in STRICTNESS)
    assert all(tally[step] for step in ("finish error", "finish withheld", "stop deny"))
