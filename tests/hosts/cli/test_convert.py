import tomllib

import pytest

from support import rule, where

LOOM = """\
server: {port: 60051}
tools:
  web_search: {default_provider: none}
  hooks:
    - kind: denylist
      scope: bash
      state_key: ""
      matcher: {param_path: command, op: contains, value: café}
  permissions:
    require_approval: yes
    yolo: false
    allowed_tools: [read, bash]
    disabled_tools: []
    default_action: deny
    timeout_seconds: 120
"""
CONVERTED = {
    "version": 1,
    "approvals": {"timeout_seconds": 120},
    "rules": [
        {
            "kind": "permissions",
            "require_approval": True,
            "yolo": False,
            "allowed_tools": ["read", "bash"],
            "default_action": "deny",
        },
        {"kind": "denylist", "scope": "bash", "matcher": where("command", "contains", "café")},
    ],
}


@pytest.mark.parametrize(
    "content",
    [
        LOOM,
        LOOM.encode("utf-16"),
        LOOM.replace("\n", "\r\n").encode("utf-8-sig"),
        LOOM.replace("120", '"120"'),
    ],
    ids=["utf-8", "utf-16", "windows", "quoted number"],
)
def test_loom_yaml(cli, write, content):
    assert tomllib.loads(cli("convert", write("loom.yaml", content)).out) == CONVERTED


def test_the_output_file_is_a_policy_and_is_not_overwritten(cli, write):
    argv = "convert", write("loom.yml", LOOM), "-o", "out.toml"
    assert cli(*argv)[:2] == (0, "")
    assert cli("check", "-p", "out.toml", "bash", "command=café").status == 1
    assert cli("check", "-p", "out.toml", "bash", "command=tea").status == 0
    assert "--force" in cli(*argv).refusal
    assert cli(*argv, "--force").status == 0
    assert "gone/out.toml: cannot be written" in cli(*argv[:3], "gone/out.toml").refusal


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_json_keeps_its_meaning_under_any_stdout(spawn, write, encoding):
    data = {"version": 1, "rules": [rule("denylist", reason="é😀\u202e\x9b\\ \n")]}
    process = spawn("convert", write("p.json", data), env={"PYTHONIOENCODING": encoding})
    assert tomllib.loads(process.communicate()[0].decode()) == data


def test_a_lone_surrogate_is_refused(cli, write):
    policy = write("p.json", {"rules": [rule("denylist", reason="\ud800")]})
    assert "surrogate" in cli("convert", policy).refusal


@pytest.mark.parametrize("word", ["no", "007", "1.10", "12:30", "2024-01-02", "="])
def test_bare_words_stay_as_written(cli, write, word):
    out = cli("convert", write("l.yaml", LOOM.replace("café", word))).out
    assert tomllib.loads(out)["rules"][1]["matcher"]["value"] == word


def test_merge_keys_may_override(cli, write):
    text = "tools:\n  hooks:\n  - &a {kind: denylist, scope: x}\n  - {<<: *a, scope: y}\n"
    rules = tomllib.loads(cli("convert", write("l.yaml", text)).out)["rules"]
    assert [each["scope"] for each in rules] == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            LOOM.replace("hooks:", "hook:"),
            "tools.hook: would be ignored. Did you mean tools.hooks?",
        ),
        (LOOM.replace("tools:\n", "tool:\n"), "Did you mean tools?"),
        (LOOM + "hooks: []", "Did you mean tools.hooks?"),
        (LOOM + "tools.hooks: []", "Nest one key a line"),
        (LOOM + "  disabled_tools: [x]", "Did you mean tools.permissions.disabled_tools?"),
        (LOOM + "    blocked: [x]", "tools.permissions.blocked: is unknown"),
        (LOOM + "  hooks: []", "l.yaml:16: the key 'hooks' appears twice"),
        (LOOM + "  Hooks: []", "second spelling"),
        (LOOM.replace("denylist", "denylst"), "rule 1 (denylst)"),
        (LOOM.replace("action: deny", "action: no"), "tools.permissions: default_action"),
        (LOOM + "---\n" + LOOM, "single document"),
        ("server: {port: 1}", "neither"),
        ("", "neither"),
        ("- a", "must be a mapping"),
        ("tools: {hooks: {kind: denylist}}", "must be a list"),
        ("tools:\n\thooks: []", "l.yaml:2: is not valid YAML"),
        ("tools: !!python/name:os.getcwd", "is not valid YAML"),
        ("tools: !!int x", "is not valid YAML"),
        ("tools: {hooks: &a [*a]}", "limit"),
        (b"# caf\xe9", "l.yaml:1: is not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_yaml_that_would_lose_a_rule_is_refused(cli, write, text, message):
    outcome = cli("convert", write("l.yaml", text))
    assert message in outcome.refusal
    assert outcome.out == ""
