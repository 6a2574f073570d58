from toolveto import Call, Guard
from toolveto.testing import MockTool, check_kind


def test_a_tool_runs_only_with_enough_clearance() -> None:
    guard, tool = Guard.from_file("policy.toml"), MockTool()
    for level in (2, 3):
        guard.run(Call("hr:salaries", {"level": level}, context={"clearance": level}), tool)
    assert tool.calls == [{"level": 3}]


def test_the_kind_keeps_the_contract() -> None:
    calls = [Call("hr:salaries", {"year": 2026}, context={"clearance": n}) for n in (2, 3)]
    check_kind({"kind": "clearance", "level": 3}, calls)


def test_only_real_badges_are_redacted() -> None:
    tool = MockTool("ACME-123455, not ACME-123456")
    result = Guard.from_file("badges.toml").run(Call("directory"), tool)
    assert result.data == "[REDACTED:badge], not ACME-123456"
