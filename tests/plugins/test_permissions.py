import pytest

from support import guard_of, rule, verdict
from toolveto import Allow


@pytest.mark.parametrize(
    ("settings", "with_approver", "without"),
    [
        ({"disabled_tools": ["to*"], "yolo": True, "allowed_tools": ["tool"]}, "deny", "deny"),
        ({"yolo": True, "require_approval": True}, "allow", "allow"),
        ({"allowed_tools": ["tool"], "require_approval": True}, "allow", "allow"),
        ({"allowed_tools": [], "require_approval": True}, "ask", "deny"),
        ({"require_approval": True, "default_action": "allow"}, "ask", "allow"),
    ],
)
@pytest.mark.parametrize("default", ["allow", "deny"])
def test_the_order_of_settings(settings, with_approver, without, default):
    table = {"kind": "permissions", **settings}
    for approver, expected in [(lambda _: Allow(), with_approver), (None, without)]:
        guard = guard_of(table, approver=approver, default=default)
        assert (verdict(guard), guard.advertisable("tool")) == (expected, expected != "deny")


@pytest.mark.parametrize("default", ["allow", "ask", "deny"])
def test_without_require_approval_it_has_no_opinion(default):
    guard = guard_of({"kind": "permissions", "allowed_tools": ["other"]}, default=default)
    assert verdict(guard) == default


@pytest.mark.parametrize(("kind", "expected"), [("denylist", "deny"), ("ask", "ask")])
def test_yolo_never_overrides_another_rule(kind, expected):
    assert verdict(guard_of({"kind": "permissions", "yolo": True}, rule(kind))) == expected
