"""What the linter says can never happen does not, in a real guard."""

import random
from collections import Counter

import pytest

from toolveto import Call, Guard, Policy
from toolveto_common.portable import by_own_name
from toolveto_workbench._linting.linter import find
from toolveto_workbench._linting.names import may_meet

POLICIES = 1200
SCOPES = ["pay", "pay", "pay", "p*", "*", "s:pay", "s:*", "bash", "Bash", ["pay", "bash"]]
NAMES = [("pay",), ("pay",), ("s:pay", "pay"), ("s:bash", "mcp__s__bash"), ("bash", "Bash"), ("x",)]
NUMBERS = [1, 5, "5.0", "05", 7, 9, 12]
TEXTS = ["a", "ab", "b", "true", "TRUE", True, "5", 5]
COMMANDS = ["git", "git push", "git push --force", "git status", "find", "find -delete", "ls"]
LINES = [*COMMANDS, "sudo git push", "git $X", "$X", "git status; ls", "git -C a push -f", "ls > a"]
STATEMENTS = ["select 1", "delete from t", "select f()", "select 1; drop table t", "(("]
FAMILIES = {
    "numbers": ({op: [1, 5, 9] for op in ("gt", "ge", "lt", "le", "equals")}, [*NUMBERS, "lots"]),
    "texts": (
        {"equals": TEXTS, "contains": ["a", "ab", "5"], "glob": ["a*", "?"], "regex": ["^a", "b"]},
        [*TEXTS, "5.0", {"k": 1}],
    ),
    "shell": ({"shell": COMMANDS}, LINES),
    "sql": ({"sql": ["read", "write", "delete", "ddl"]}, STATEMENTS),
}


def some_tests(rng, ops, most, choosing):
    def one():
        if rng.random() < choosing:
            return {"any": [one(), rng.choice([one(), [one(), one()]])]}
        op = rng.choice(list(ops))
        values = rng.sample(ops[op], rng.choice([1, 1, 2]))
        test = {"param_path": rng.choice("vvvvw"), "op": op}
        if op == "equals" and rng.random() < 0.1:
            return test | {"value_from": "args.w"}
        return test | {"value": values} | ({"dialect": "postgres"} if op == "sql" else {})

    return [one() for _ in range(rng.randint(0, most))]


def some_selector(rng, ops, choosing):
    unless = some_tests(rng, ops, 1, choosing) if rng.random() < 0.4 else []
    matcher = some_tests(rng, ops, 2, choosing)
    table = {"scope": rng.choice(SCOPES), "matcher": matcher, "unless": unless}
    return {key: value for key, value in table.items() if value}


def some_policy(rng, ops, prefix):
    choosing = rng.choice([0, 0, 0.15])
    rules = [
        {
            "id": f"{prefix}{n}",
            "kind": rng.choice(["allowlist", "ask", "denylist"]),
            "mode": rng.choice(["enforce"] * 7 + ["shadow"]),
            "on_opaque": rng.choice(["ask", "ask", "deny", "ignore"]),
            **some_selector(rng, ops, choosing),
        }
        for n in range(rng.randint(2, 4))
    ]
    if rng.random() < 0.15:
        rules.append({"kind": "rewrite", "scope": "pay", "defaults": {"v": 5}, "id": prefix})
    floor = [some_selector(rng, ops, choosing) for _ in range(rng.choice([0, 0, 1, 2]))]
    policy = {"default": rng.choice(["allow", "ask", "deny"]), "rules": rules}
    return policy | ({"floor": floor} if floor else {})


def some_call(rng, values):
    tool, *aliases = rng.choice(NAMES)
    choices = [*values, *values, rng.sample(values, 2), rng.sample(values, 2), [], None]
    args = {key: rng.choice(choices) for key in "vw" if rng.random() < 0.9}
    return Call(tool, args, aliases=tuple(aliases))


def verdicts(policies, calls):
    root, *forks = policies
    with Guard(root) as guard:
        for fork in forks:
            guard = guard.fork(fork)
        return [guard.check(call).verdict for call in calls]


def load(tables, without=()):
    kept = [t | {"rules": [r for r in t["rules"] if r["id"] not in without]} for t in tables]
    return [Policy.from_dict(table, name=f"layer{n}") for n, table in enumerate(kept)]


@pytest.mark.parametrize("family", FAMILIES)
def test_removing_every_dead_rule_changes_no_verdict(family):
    ops, values = FAMILIES[family]
    rng, seen = random.Random(family), Counter()
    for _ in range(POLICIES // len(FAMILIES)):
        tables = [some_policy(rng, ops, prefix) for prefix in rng.choice(["r", "r", "rf"])]
        policies = load(tables)
        findings = list(find(policies))
        seen.update(each.code for each in findings)
        calls = [some_call(rng, values) for _ in range(50)]
        dead = {f.rule for f in findings if f.code in ("shadowed", "overruled", "outside-floor")}
        if dead:
            assert verdicts(policies, calls) == verdicts(load(tables, dead), calls), (dead, tables)
        empty = {each.rule for each in findings if each.code == "contradictory"}
        for rule in (rule for policy in policies for rule in policy.rules if rule.id in empty):
            for call in calls:
                if rule.kind == "allowlist":
                    assert not rule.selector.covers(call), (rule.table, call)
                else:
                    assert not rule.selector.selects(call, surely=True), (rule.table, call)
    assert all(seen[code] for code in ("shadowed", "overruled", "outside-floor")), seen


def test_a_source_that_is_said_to_be_denied_never_runs():
    ops, values = FAMILIES["numbers"]
    rng, claims = random.Random(1), 0
    for _ in range(POLICIES // 4):
        table = some_policy(rng, ops, "r")
        gate = {"kind": "gated-allowlist", "scope": "x", "stmt_param": "v"}
        table["rules"].append(gate | {"id": "gate", "source_tool": rng.choice(SCOPES)})
        policies = load([table])
        if any(each.code == "source-denied" for each in find(policies)):
            claims += 1
            source = policies[0].rules[-1].plugin.source_tool
            calls = filter(source.includes, (some_call(rng, values) for _ in range(60)))
            assert set(verdicts(policies, calls)) == {"deny"}, table
    assert claims > 5


def test_every_alias_that_a_coding_agent_gives_is_allowed_for():
    for own, portable in by_own_name().items():
        assert may_meet(own, portable), own
        assert may_meet(portable, own), own
