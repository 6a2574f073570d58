import json
import tomllib

import attrs
import pytest

from support import guard_of, refusal, rule, verdict, where
from toolveto import Call, Guard, Policy, PolicyError

DENY_RM = """
# Café
[[rules]]
id = "no-rm"
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "contains", value = "rm é" }
"""


def faults_of(path, **options):
    with pytest.raises(PolicyError) as caught:
        Policy.from_file(path, **options)
    return [str(fault) for fault in caught.value.faults]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_a_file_loads_however_it_was_saved(write, suffix, encoding, newline):
    as_json = json.dumps(tomllib.loads(DENY_RM), indent=2, ensure_ascii=False)
    text = (DENY_RM if suffix == "toml" else as_json).replace("\n", newline)
    guard = Guard.from_file(write(f"p.{suffix}", text.encode(encoding)))
    assert [verdict(guard, "bash", command=c) for c in ("rm é", "ls")] == ["deny", "allow"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("p.json", text) for text in ("null", "{}", '{"bindings": []}', '{"hooks": null}')),
        *(("p.toml", text) for text in ("{}", "rules = []", 'default = "allow"')),
    ],
)
def test_a_file_that_is_empty_on_purpose_loads(write, name, text):
    policy = Policy.from_file(write(name, text))
    assert verdict(Guard(policy)) == "allow"
    assert Policy.from_file(write("again.toml", policy.to_toml())).rules == ()


@pytest.mark.parametrize("name", ["p.toml", "p.json"])
@pytest.mark.parametrize("text", ["", " \n", "\ufeff"])
def test_an_empty_file_is_refused(write, name, text):
    with pytest.raises(
        PolicyError, match=rf"{name}: has no rule, include, floor or default.*Restore"
    ):
        Policy.from_file(write(name, text))


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize(
    "text", ["", "# Rules", "version = 1", "include = []", 'on_opaque = "deny"']
)
def test_a_file_that_says_nothing_is_refused_even_when_included(write, text, trusted):
    for path in (write("part.toml", text), write("p.toml", 'include = ["part.toml"]')):
        with pytest.raises(PolicyError, match=r"part\.toml: has no rule"):
            Policy.from_file(path, trusted=trusted)


@pytest.mark.parametrize(
    "text",
    ['[state]\nurl = "memory://"', "[approvals]\ntimeout_seconds = 5", '[[tests]]\ntool = "t"'],
)
def test_a_file_of_settings_or_tests_can_be_included_but_is_no_policy(write, text):
    with pytest.raises(PolicyError, match="has no rule"):
        Policy.from_file(write("part.toml", text))
    assert len(Policy.from_file(write("p.toml", 'include = ["part.toml"]')).files) == 2


def test_a_verdict_explains_itself(write):
    path = write("p.toml", DENY_RM)
    decision = Guard.from_file(path).check(Call("bash", {"command": "x; rm é"}))
    assert (decision.rule, decision.source) == ("no-rm", f"{path}:3")
    assert decision.matched == 'command contains "rm é"; command = x; rm é'
    assert decision.reason == "Rule no-rm denies this call (command: `x; rm é`)."


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (rule("denylist", matchr={}), ["'matchr'", "Did you mean 'matcher'"]),
        (rule("denylist", pattern="rm"), ["'pattern'", "`matcher`"]),
        (rule("denylst"), ["Did you mean 'denylist'", "Installed: allowlist"]),
        ({"scope": "*"}, ["needs a kind"]),
        (rule("custom"), ["needs a name"]),
        ({"kind": "denylist"}, ["scope: is missing"]),
        (rule("denylist", scope=""), ["scope: is empty"]),
        (rule("denylist", scope=[]), ["scope: is empty"]),
        (rule("denylist", scope=["a", 1]), ["scope[2]: must be text"]),
        (rule("denylist", scope="read|write"), ["as a list"]),
        (rule("denylist", scope="bash "), ["spaces"]),
        (rule("denylist", mode="shadw"), ["Did you mean 'shadow'"]),
        (rule("denylist", id="floor"), ["reserved"]),
        (rule("denylist", id=7), ["id: must be text"]),
        (rule("denylist", on_error="continue"), ["unknown key 'on_error'"]),
        (rule("denylist", Scope="x"), ["same key"]),
        (rule("allowlist", matcher={}), ["matcher: is empty"]),
        (rule("denylist", matcher="rm"), ["matcher: must be a table"]),
        (rule("denylist", where("x", "equal", "a")), ["Did you mean 'equals'"]),
        (rule("denylist", where("x", "regex", "(?<=a)")), ["not a valid regex", "RE2"]),
        (rule("denylist", where("x", "glob", "[z-a]")), ["not a valid"]),
        (rule("denylist", where("x", "gt", "lots")), ["must be a number"]),
        (rule("denylist", where("x", "gt", True)), ["must be a number"]),
        (rule("denylist", where("x", "contains", 1)), ["must be text"]),
        (rule("denylist", where("x", "equals", [])), ["would match nothing"]),
        (rule("denylist", where("x", "equals", {"a": 1})), ["text, numbers and booleans"]),
        (rule("denylist", where("x", "exists", False)), ["`unless`"]),
        (rule("denylist", where("a..b", "equals", 1)), ["not a path"]),
        (rule("denylist", where("a[*].b", "equals", 1)), ["not a path"]),
        (rule("denylist", where("x", "equals", 1, value_from="user")), ["Keep one"]),
        (rule("denylist", where("x", "equals", 1, call_path="user")), ["one path"]),
        (rule("denylist", {"param_path": "x", "op": "equals"}), ["value: is missing"]),
        (rule("denylist", {"param_path": "x", "value": 1}), ["needs an op"]),
        (rule("denylist", {"call_path": "usr", "op": "exists"}), ["Did you mean 'user'"]),
        (rule("denylist", {"result_path": "x", "op": "exists"}), ["no result yet"]),
        (rule("permissions", yolo="false"), ["yolo: must be true or false"]),
        ("denylist", ["must be a table"]),
    ],
)
def test_a_bad_rule_is_refused(table, words):
    text = refusal(table)
    assert [word for word in ["<dict>: rule 1", *words] if word not in text] == []


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rule": []}, "Did you mean 'rules'"),
        ({"hooks": []}, "given twice"),
        ({"default": "block"}, "allow | ask | deny"),
        ({"version": 2}, "upgrade"),
        ({"version": True}, "whole number"),
        ({"floor": []}, "cover no call"),
        ({"floor": [{"scope": "a", "matchr": {}}]}, "floor 1: unknown key"),
        ({"disable": ["x"]}, "no included rule"),
        ({"include": ["toolveto:nope"]}, "Installed: coding-agent"),
        ({"state": {"url": "redis://x"}}, "unknown store 'redis'"),
        ({"state": {"uri": "memory://"}}, "Did you mean 'url'"),
        ({"approvals": {"via": "pigeon"}}, "unknown approver"),
        ({"approvals": {"timeout_seconds": 0}}, "more than 0"),
    ],
)
def test_a_bad_top_level_is_refused(keys, words):
    assert words in refusal(**keys)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.toml", "a = [", "not valid TOML"),
        ("p.toml", 'a = "\\s"', "single quotes"),
        ("p.toml", "a = " + "[" * 5000, "limit of 100 levels"),
        ("p.toml", b"\n# caf\xe9", "line 2 is not UTF-8"),
        ("p.toml", "#" * (8 * 2**20 + 1), "limit of 8 MiB"),
        ("p.json", '{"rules": [], "rules": []}', "appears twice"),
        ("p.json", '{"rules": [}', "line 1 column 12"),
        ("p.json", "[]", "must be a table"),
        ("p.json", json.dumps({"rules": [{}] * 50_001}), "limit of 50,000"),
        ("p.yaml", "rules: []", "toolveto convert"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused(write, name, content, words):
    path = write(name, content)
    [fault] = faults_of(path)
    assert fault.startswith(str(path))
    assert words in fault


def test_every_fault_is_reported_at_once(write):
    write("other.toml", '[[rules]]\nkind = "nope"\nscope = "*"')
    broken = DENY_RM.replace("contains", "contain").replace("scope", "scop")
    faults = faults_of(write("p.toml", f'default = "no"\ninclude = "other.toml"{broken}'))
    assert [fault.split(": ")[0].split("/")[-1] for fault in faults] == [
        "p.toml",
        "other.toml:1",
        *["p.toml:4"] * 3,
    ]


def test_keys_may_be_spelt_in_any_case():
    test = {"ParamPath": "x", "OP": "equals", "Value": 1}
    respelt = {"Kind": "custom", "Name": "denylist", "SCOPE": "*", "Matcher": [test]}
    guard = Guard.from_dict({"Rules": [respelt], "on-opaque": "deny"})
    plain = Policy.from_dict({"rules": [rule("denylist", where("x", "equals", 1))]})
    assert guard.check(Call("t", {"x": 1})).rule == plain.rules[0].id


def test_a_loom_hooks_config_loads_unchanged():
    blank = dict.fromkeys(["state_key", "read_pattern", "stmt_param", "pattern", "name"], "")
    no_matcher = {"param_path": "", "op": "", "value": ""}
    bindings = [
        {**blank, "kind": "ask", "scope": "admin*", "matcher": no_matcher},
        {**blank, "kind": "denylist", "scope": "sh", "matcher": where("cmd", "equals", "")},
    ]
    guard = Guard.from_dict({"Bindings": bindings})
    found = [verdict(guard, "admin_x"), verdict(guard, "sh", cmd=""), verdict(guard, "sh", cmd="x")]
    assert found == ["ask", "deny", "allow"]


def test_ids_come_from_content_and_are_unique():
    a, b = rule("denylist", scope="a"), rule("denylist", scope="b")
    one = [each.id for each in Policy.from_dict({"rules": [a, b, a]}).rules]
    two = [each.id for each in Policy.from_dict({"rules": [b, a]}).rules]
    assert one == [two[1], two[0], f"{two[1]}-2"]
    assert "duplicate id" in refusal({**a, "id": "x"}, {**b, "id": "x"})


def test_includes_run_first_once_and_can_be_disabled(write):
    write("lib/base.toml", f'default = "ask"{DENY_RM}{DENY_RM.replace("no-rm", "gone")}')
    write("lib/one.toml", 'include = ["base.toml"]')
    top = 'include = ["lib/one.toml", "lib/base.toml"]\ndisable = ["gone"]'
    policy = Policy.from_file(write("p.toml", top + DENY_RM.replace("no-rm", "own")))
    assert [each.id for each in policy.rules] == ["no-rm", "own"]
    assert (policy.default, len(policy.files)) == ("ask", 3)


def test_each_files_floor_must_cover_the_call(write):
    write("base.toml", '[[floor]]\nscope = "a"\n[[floor]]\nscope = "b"')
    guard = Guard.from_file(write("p.toml", 'include = "base.toml"\n[[floor]]\nscope = ["b", "c"]'))
    assert [verdict(guard, tool) for tool in "abc"] == ["deny", "allow", "deny"]


def test_an_include_cycle_is_refused(write):
    write("b.toml", 'include = ["./a.toml"]')
    [fault] = faults_of(write("a.toml", 'include = ["b.toml"]'))
    assert "cycle" in fault


def test_a_setting_from_the_environment_is_used_and_never_shown(monkeypatch):
    table = rule("denylist", where("host", "equals", {"env": "HOST"}))
    assert "HOST is not set" in refusal(table)
    monkeypatch.setenv("HOST", "db.internal(")
    guard = guard_of(table)
    decision = guard.check(Call("t", {"host": "db.internal("}))
    policy = guard.policies[0]
    bad_regex = refusal(rule("denylist", where("host", "regex", {"env": "HOST"})))
    shown = [decision.message, policy.to_toml(), repr(policy), repr(policy.rules), bad_regex]
    assert decision.verdict == "deny"
    assert "db.internal" not in "".join(shown)


@pytest.mark.parametrize(
    "data",
    [
        {"state": {"url": "memory://"}},
        {"approvals": {"via": "terminal"}},
        {"disable": ["a-parents-rule"]},
        {"max_stop_vetoes": 1},
        {"rules": [rule("denylist", scope={"env": "HOME"})]},
        {"rules": [rule("audit", path="log.jsonl")]},
        {"rules": [rule("dlp", args="redact")]},
    ],
)
def test_an_untrusted_policy_that_reaches_too_far_is_refused(write, data):
    write("inner.json", json.dumps(data))
    [fault] = faults_of(write("p.toml", 'include = ["inner.json"]'), trusted=False)
    assert "`toolveto trust`" in fault


def _loaded(rules):
    """What the last of some rules comes to, or else its faults."""
    try:
        rule = Policy.from_dict({"rules": rules, "values": {"v": "b"}}).rules[-1]
    except PolicyError as error:
        return [fault.message for fault in error.faults]
    fields = attrs.asdict(rule, recurse=False, filter=lambda field, _: field.name != "selector")
    tests = [(test.reading, test.op.value, test.text) for test in rule.selector.leaves]
    return fields, rule.selector.scope, tests


@pytest.mark.parametrize("op", ["equals", "regex", "glob", "gt", "path"])
@pytest.mark.parametrize("named", [{}, {"id": "first", "reason": "No.", "mode": "shadow"}])
def test_a_rule_loads_the_same_after_one_like_it_as_alone(op, named):
    test = {"param_path": "a", "op": op, "value": "1"}
    first = {"kind": "denylist", "scope": "read", "matcher": test} | named
    like = first | {"scope": "write"} | ({"id": "second"} if named else {})
    for key in ("scope", "id", "reason", "mode", "value", "param_path", "unknown"):
        for value in ("2", "", " x", "(", "floor", 1, ["2"], {"ref": "v"}):
            is_of_test = key in ("value", "param_path")
            rule = like | ({"matcher": test | {key: value}} if is_of_test else {key: value})
            assert _loaded([first, rule]) == _loaded([rule]), rule
    for key in like:
        rule = {name: value for name, value in like.items() if name != key}
        assert _loaded([first, rule]) == _loaded([rule]), rule
