"""`[values]`, refs to them, and lists and defaults from the environment."""

import tomllib

import pytest

from support import guard_of, refusal, rule, verdict, where
from toolveto import Call, Guard, MemoryStore, Policy, PolicyError

SHARED = """
[values]
blocked = ["a"]
[[rules]]
kind = "denylist"
scope = { ref = "blocked" }
"""


def ref(name):
    return {"ref": name}


def denied(guard, *tools):
    return [tool for tool in tools if verdict(guard, tool) == "deny"]


def test_a_ref_stands_for_a_value_a_list_or_a_test_and_lists_splice():
    values = {"some": ["a", "b"], "all": [ref("some"), "c"], "big": where("n", "gt", ref("limit"))}
    rules = rule("denylist", ref("big"), scope=[ref("all"), "d"])
    guard = guard_of(rules, values=values | {"limit": 5})
    assert [verdict(guard, tool, n=6) for tool in "abcde"] == ["deny"] * 4 + ["allow"]
    assert verdict(guard, "a", n=5) == "allow"


def test_a_floor_takes_refs():
    guard = guard_of(floor=[{"scope": ref("tools")}], values={"tools": ["a"]})
    assert denied(guard, "a", "b") == ["b"]


@pytest.mark.parametrize(
    ("written", "expected"), [('["b"]', ["b"]), ('[{ ref = "blocked" }, "b"]', ["a", "b"])]
)
def test_a_file_replaces_or_extends_a_value_of_what_it_includes(write, written, expected):
    write("shared.toml", SHARED)
    path = write("p.toml", f'include = ["shared.toml"]\nvalues.blocked = {written}')
    assert denied(Guard.from_file(path), "a", "b") == expected


def test_two_includes_cannot_set_one_value_unless_the_including_file_settles_it(write):
    write("shared.toml", SHARED)
    write("other.toml", 'values.blocked = ["b"]')
    both = 'include = ["shared.toml", "other.toml"]\n'
    with pytest.raises(PolicyError, match=r"is also set in .*shared\.toml"):
        Policy.from_file(write("p.toml", both))
    assert denied(Guard.from_file(write("p.toml", both + 'values.blocked = "c"')), *"abc") == ["c"]


def test_a_misspelt_name_does_not_silently_set_nothing(write):
    write("shared.toml", SHARED)
    with pytest.raises(PolicyError, match="Did you mean 'blocked'"):
        Policy.from_file(write("p.toml", 'include = ["shared.toml"]\nvalues.blockd = ["b"]'))


def test_a_top_level_key_that_slipped_under_values_is_refused():
    assert "Move it above the first table" in refusal(values={"extends": ["org.toml"]})


def test_a_layer_reads_its_bases_values_and_cannot_change_them(write):
    write("org.toml", SHARED)
    text = SHARED.replace('["a"]', '[{ ref = "blocked" }, "b"]').replace("denylist", "ask")
    guard = Guard.from_file(write("p.toml", f'extends = "org.toml"\n{text}'))
    assert [verdict(guard, tool) for tool in "abc"] == ["deny", "ask", "allow"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"limits": 1}, "matcher: no value is named 'limit'. Did you mean 'limits'?"),
        ({"limit": ref("limit")}, "cycle (limit -> limit)"),
        ({"limit": [ref("b")], "b": [ref("limit")]}, "cycle (limit -> b -> limit)"),
        ({"limit": "lots"}, "must be a number, not 'lots'. The value 'limit' is set in <dict>."),
        ({"limit": 1, "idle": ref("nothing")}, "values.idle: no value is named 'nothing'"),
        ({"limit": []}, "would match nothing"),
    ],
)
def test_a_wrong_ref_is_refused(values, words):
    assert words in refusal(rule("ask", where("n", "gt", ref("limit"))), values=values)


def test_values_that_double_again_and_again_are_refused():
    values = {"v0": ["x" * 1000]} | {f"v{n + 1}": [ref(f"v{n}")] * 2 for n in range(60)}
    assert "come to more than" in refusal(values=values)


def test_an_argument_called_ref_can_still_be_set():
    guard = guard_of(rule("rewrite", set=ref("main")), rule("rewrite", set={"from": ref("dev")}))
    assert guard.check(Call("t")).call.args == {"ref": "main", "from": {"ref": "dev"}}
    assert "no value is named 'b'" in refusal(rule("rewrite", set={"x": ref("b")}), values={"a": 1})


def test_a_rule_with_no_id_keeps_its_count_when_a_value_changes():
    store = MemoryStore()

    def guard(tools):
        data = {"rules": [rule("quota", scope=ref("tools"), max=1)], "values": {"tools": tools}}
        return Guard.from_dict(data, store=store)

    guard(["a"]).admit(Call("a", session="s"))
    assert verdict(guard(["a", "b"]), "a") == "deny"


def test_saving_a_policy_keeps_its_refs():
    data = {"values": {"t": ["a"]}, "rules": [rule("ask", scope=ref("t"))]}
    data["floor"] = [{"scope": ref("t")}]
    assert tomllib.loads(Policy.from_dict(data).to_toml()) == {"version": 1, **data}


@pytest.mark.parametrize(("text", "limit"), [("", 100), ("7", 7)])
def test_a_variable_takes_a_default_and_its_type(monkeypatch, text, limit):
    monkeypatch.setenv("LIMIT", text)
    rules = rule("ask", where("n", "gt", ref("limit"))), rule("rewrite", set={"a": [ref("limit")]})
    guard = guard_of(*rules, values={"limit": {"env": "LIMIT", "default": 100}})
    assert [verdict(guard, n=n) for n in (limit, limit + 1)] == ["allow", "ask"]
    assert guard.check(Call("t")).call.args == {"a": [limit]}


@pytest.mark.parametrize("op", ["equals", "glob", "host"])
@pytest.mark.parametrize("text", ["a.test,b.test", "a.test, b.test\r", '["a.test", "b.test"]'])
@pytest.mark.parametrize("value", [{"env": "L"}, [{"env": "L"}], {"env": "L", "default": ["x"]}])
def test_a_variable_holds_a_list(monkeypatch, op, text, value):
    monkeypatch.setenv("L", text)
    guard = guard_of(rule("denylist", where("to", op, value)))
    found = [verdict(guard, to=each) for each in ("a.test", "b.test", "c.test")]
    assert found == ["deny", "deny", "allow"]
    assert "b.test" not in guard.check(Call("t", {"to": "b.test"})).message


@pytest.mark.parametrize(
    ("op", "text", "hit"),
    [
        ("equals", "Smith, Pat", "Smith, Pat"),
        ("regex", "^a{1,3}$", "aa"),
        ("regex", "[12]", "2"),
    ],
)
def test_a_variable_that_is_one_value_still_matches(monkeypatch, op, text, hit):
    monkeypatch.setenv("V", text)
    guard = guard_of(rule("denylist", where("x", op, {"env": "V"})))
    assert (verdict(guard, x=hit), verdict(guard, x="other")) == ("deny", "allow")


@pytest.mark.parametrize(
    ("op", "text", "words"),
    [
        ("gt", "1,000", "variable V must hold a number"),
        ("gt", "inf", "variable V must hold a number"),
        ("equals", '["a","b"', "broken"),
        ("equals", '"a","b"', "broken"),
        ("equals", "[a, b]", "broken"),
        ("glob", "[]", "nothing"),
    ],
)
def test_a_doubtful_list_is_refused(monkeypatch, op, text, words):
    monkeypatch.setenv("V", text)
    assert words in refusal(rule("denylist", where("x", op, {"env": "V"})))


def test_a_rule_with_a_ref_has_one_id_however_its_other_keys_are_spelt():
    def id_with(path_key):
        matcher = {path_key: "path", "op": "equals", "value": "a"}
        rule = {"kind": "denylist", "scope": {"ref": "tools"}, "matcher": matcher}
        return Policy.from_dict({"values": {"tools": ["read"]}, "rules": [rule]}).rules[0].id

    assert id_with("paramPath") == id_with("param_path")
