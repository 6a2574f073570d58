"""What a kind tells the kernel through its attributes, and what is only a setting."""

import attrs
import pytest

import toolveto
from support import guard_of, rule, verdict, where
from toolveto import Ask, Call, Guard, Policy, PolicyError, Selector
from toolveto._policy.contracts import methods_of

NAMES = ("files", "watches", "must_record", "companion", "idle_hooks", "ask_terms", "store_url")


def kind_with_setting(name, cls=tuple[str, ...], **hooks):
    fields = {name: attrs.field(type=cls)}
    hooks = hooks or {"pre_tool": lambda self: Ask("asked")}
    body = {hook: toolveto.hookimpl(function) for hook, function in hooks.items()}
    toolveto.kind("k")(attrs.make_class("Made", fields, class_body=body, frozen=True))


@pytest.mark.parametrize("name", NAMES)
def test_a_setting_named_like_a_kernel_attribute_is_only_a_setting(name, make_kind, tmp_path):
    kind_with_setting(name)
    (tmp_path / "policy.toml").write_text(f"""
        include = ["toolveto:coding-agent"]
        [[rules]]
        kind = "k"
        scope = "mine"
        matcher = {{ param_path = "n", op = "gt", value = 1 }}
        {name} = ["README.md", "pre_tool"]
    """)
    with Guard.from_file(tmp_path / "policy.toml") as guard:
        assert guard.check(Call("write", {"path": "README.md"}, cwd=tmp_path)).verdict == "allow"
        assert guard.check(Call("README.md")).verdict == "allow"
        assert verdict(guard, "mine", n=2) == "ask"
        assert guard.check(Call("mine", {"n": "lots"})).asks[0].terms == Ask()


def test_an_untrusted_policy_cannot_excuse_a_rule_through_a_setting(make_kind):
    kind_with_setting("needs_trust", bool, observe=lambda self: None)
    with pytest.raises(PolicyError, match="untrusted"):
        Policy.from_dict({"rules": [rule("k", needs_trust=False)]}, trusted=False)


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_a_call_that_a_kind_must_record_needs_a_session(mode, make_kind):
    @toolveto.kind("k")
    @attrs.frozen
    class Recorder:
        after: tuple[Selector, ...]

        @property
        def must_record(self):
            return self.after

        @toolveto.hookimpl
        def stop(self):
            pass

    guard = guard_of(rule("k", after={"scope": "read", "matcher": where("n", "gt", 5)}, mode=mode))
    decision = guard.check(Call("read", {"n": 9}))
    [said] = decision.shadow if mode == "shadow" else [decision]
    assert (said.verdict, decision.verdict) == ("deny", "allow" if mode == "shadow" else "deny")
    assert "guard.session()" in said.reason
    for call in (Call("read", {"n": 9}, session="s"), Call("read", {"n": 1}), Call("other")):
        assert (guard.check(call).verdict, guard.check(call).shadow) == ("allow", ())


@pytest.mark.parametrize("slots", [True, False])
@pytest.mark.parametrize("name", ["shortlist", "splitter", "takes_lists", "unproved"])
def test_an_ops_setting_named_like_a_kernel_attribute_is_only_a_setting(name, slots, monkeypatch):
    def matches(self, piece, call, permitting):
        return piece in getattr(self, name)

    fields = {name: attrs.field(type=tuple[str, ...], default=())}
    made = attrs.make_class(
        "Made", fields, class_body={"matches": matches}, frozen=True, slots=slots
    )
    monkeypatch.setattr(toolveto.catalog.ops, "load", lambda _: made)
    test = {"param_path": "x", "op": "listed", name: ["a"]}
    guard = guard_of(rule("denylist", test))
    assert [verdict(guard, "tool", x=x) for x in ("a", ["b", "a"], "b")] == ["deny"] * 2 + ["allow"]
    selector = toolveto.selector({"scope": "*", "matcher": test})
    assert (selector.reads_status, selector.unproved(Call("tool", {"x": "a"}))) == (False, None)
    assert methods_of(made, toolveto.catalog.ops, "listed") == ("matches",)
