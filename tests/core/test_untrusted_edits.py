"""A policy that was edited after it was trusted, whose edit can only tighten it."""

import json

import pytest

from support import rule, verdict
from toolveto import Call, Guard, MemoryStore, Policy, PolicyText

CALL = Call("tool", session="s")


@pytest.fixture
def edited(tmp_path):
    """Make a guard from a trusted table and its edit. All such guards share one store."""
    path, store = tmp_path / "policy.json", MemoryStore()

    def make(trusted, written):
        path.write_text(json.dumps(trusted))
        text = PolicyText.read(path)
        path.write_text(json.dumps(written))
        baseline = None if written is trusted else lambda _: text
        return Guard(Policy.from_file(path, baseline=baseline), store=store)

    return make


@pytest.mark.parametrize(("default", "refused"), [("deny", "deny"), ("ask", "ask")])
def test_a_call_runs_only_if_both_texts_allow_it(edited, default, refused):
    old, new = (
        {"default": default, "rules": [rule("allowlist", scope=each) for each in ("both", own)]}
        for own in ("old", "new")
    )
    guard = edited(old, new)
    verdicts = [verdict(guard, tool) for tool in ("both", "old", "new", "neither")]
    assert verdicts == ["allow", refused, refused, refused]
    assert len(guard.check(Call("neither")).asks) == (default == "ask")


def test_an_edits_allow_is_not_credited(edited):
    guard = edited({}, {"rules": [rule("allowlist")]})
    assert (guard.check(CALL).verdict, guard.check(CALL).rule) == ("allow", None)


@pytest.mark.parametrize("keys", [{"id": "q"}, {}], ids=["same id", "same lineage"])
def test_an_edited_rule_leaves_the_trusted_rules_state_alone(edited, keys):
    old, new = ({"rules": [rule("quota", max=most, **keys)]} for most in (3, 99))
    assert edited(old, old).admit(CALL).verdict == "allow"
    guard = edited(old, new)
    assert [guard.admit(CALL).verdict for _ in range(3)] == ["allow", "allow", "deny"]


@pytest.mark.parametrize("keys", [{"id": "q"}, {}], ids=["named", "unnamed"])
def test_a_new_rule_keeps_its_state_once_the_edit_is_trusted(edited, keys):
    new = {"rules": [rule("quota", max=1, **keys)]}
    assert edited({}, new).admit(CALL).verdict == "allow"
    assert edited(new, new).admit(CALL).verdict == "deny"
