"""A rule with no id keeps its state when its limits are edited and the process restarts."""

import json

import pytest

from support import rule
from toolveto import Call, Guard, Result

QUOTA = rule("quota", scope="t", per="user", max=2)
GATE = rule("gated-allowlist", scope="t", stmt_param="sql", source_tool="render", uses=1)


@pytest.fixture
def restart(tmp_path):
    """A new guard over the same file and database, which now hold this one rule."""

    def restart(table):
        policy = {"state": {"url": "sqlite:///state.db"}, "rules": [table]}
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        return Guard.from_file(tmp_path / "policy.json")

    return restart


def admit(guard, tool):
    decision = guard.admit(Call(tool, {"sql": "DROP x"}, session="s", user="kim"), wait=False)
    if decision.verdict == "allow":
        guard.finish(decision, Result("DROP x"))
    return decision.verdict


@pytest.mark.parametrize(
    ("table", "before", "edit", "after"),
    [
        (QUOTA, "t t", {"max": 3}, "allow deny"),
        (QUOTA, "t t", {"window_seconds": 600}, "deny"),
        (QUOTA, "t t", {"action": "ask"}, "ask"),
        (QUOTA, "t t", {"reason": "Enough."}, "deny"),
        (QUOTA, "t t", {"per": "global"}, "allow allow deny"),
        (rule("loop", max=3), "t t", {"max": 2}, "deny"),
        (rule("flow", scope="t", after="read"), "read", {"action": "ask"}, "ask"),
        (rule("requires", scope="t", first="read"), "read", {"action": "ask"}, "allow"),
        (GATE, "render t", {"uses": 2}, "allow deny"),
    ],
)
def test_what_a_rule_remembers_of_calls(restart, table, before, edit, after):
    with restart(table) as guard:
        assert {admit(guard, tool) for tool in before.split()} == {"allow"}
    with restart(table | edit) as guard:
        assert [admit(guard, "t") for _ in after.split()] == after.split()


def test_a_stop_gate_remembers_a_change_when_its_reason_is_edited(restart):
    gate = {"kind": "stop-gate", "needs": "test", "since": "edit"}
    with restart(gate) as guard:
        admit(guard, "edit")
    with restart(gate | {"reason": "Test it."}) as guard:
        assert guard.stop(session="s").verdict == "deny"
