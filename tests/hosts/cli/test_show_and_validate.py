import pytest

from support import rule, where
from toolveto import Policy


def test_show_merges_includes_and_names_each_source(cli, write, policy, config, project):
    own = {"include": [str(project / policy)], "disable": ["trial"], "default": "ask"}
    write(config / "toolveto.toml", "\n".join(f"{key} = {value!r}" for key, value in own.items()))
    write("toolveto.toml", '[[floor]]\nscope = ["bash", "read"]\n')
    first, second = cli("show").out.split("Layer 2: ")
    assert "default  ask" in first
    assert f"big-refund  {project / policy}:8" in first
    assert '{ param_path = "amount", op = "gt", value = 100 }' in first
    assert "\ntrial " not in first
    assert "untrusted" in second
    assert '{ scope = ["bash", "read"] }' in second


def test_values_from_the_environment_are_never_printed(cli, write, monkeypatch):
    secret = "hush" + "-7" * 6
    monkeypatch.setenv("WORD", secret)
    monkeypatch.setenv("WAIT", "4321")
    word = {"env": "WORD"}
    data = {
        "approvals": {"timeout_seconds": {"env": "WAIT"}},
        "rules": [rule("denylist", where("a", "contains", word), reason=word)],
        "floor": [{"scope": word}],
    }
    policy = write("p.json", data)
    for argv in (["show", "-p", policy], ["convert", policy]):
        _, out, err = cli(*argv)
        assert '{ env = "WORD" }' in out
        assert secret not in out + err
        assert "4321" not in out


def test_validate_summarises_a_good_policy_and_opens_nothing(cli, write, project):
    policy = write("p.json", {"rules": [rule("audit", path="audit.jsonl")], "default": "deny"})
    assert cli("validate", policy)[:2] == (
        0,
        f"{project / policy} is valid: 1 rule, default deny.\n"
        f"  digest {Policy.from_file(policy).digest}\n",
    )
    assert not (project / "audit.jsonl").exists()


def test_validate_lists_every_fault(cli, write):
    policy = write("p.json", {"rules": [rule("denylst"), rule("denylist", matchr={})]})
    first, second = cli("validate", policy).refusal.splitlines()
    assert "Did you mean 'denylist'?" in first
    assert "Did you mean 'matcher'?" in second


LAYERED = """\
name = "payments"
revision = "2027.1"
extends = ["org.toml"]
include = ["policy.toml", "toolveto:coding-agent"]
disable = ["trial"]
[values]
startup_files = [{ ref = "startup_files" }, { env = "WORD" }]
[[exceptions]]
rule = "no-wipe"
matcher = { param_path = "command", op = "equals", value = "rm -rf old" }
reason = "Long ago."
until = 2020-01-31
[[exceptions]]
rule = "no-wipe"
matcher = { param_path = "command", op = "equals", value = "rm -rf build" }
reason = "It is rebuilt."
until = 2999-01-31
"""


@pytest.fixture
def layered(write, policy, project, monkeypatch):
    monkeypatch.setenv("WORD", "hush-hush")
    write("org.toml", 'name = "org"\n[[rules]]\nid = "no-mail"\nkind = "denylist"\nscope = "mail"')
    return write(project / "team.toml", LAYERED)


def test_show_says_what_each_layer_is_and_has_changed(cli, layered):
    out = cli("show", "-p", layered).out
    base, top = out.split("Layer 2: ")
    assert "name     org\n" in base
    assert f"revision  2027.1\n  digest    {Policy.from_file(layered).digest}\n" in top
    assert f"disabled trial  {layered}\n" in top
    assert top.count(f"excepted from no-wipe  {layered} (expired)\n") == 1
    assert top.count(f"excepted from no-wipe  {layered}\n") == 1
    assert f"set startup_files  {layered}\n" in top
    assert "replaces  toolveto:coding-agent\n" in top
    valid = cli("validate", layered).out
    assert "  name payments, revision 2027.1, digest " in valid
    assert "hush" not in out + valid


def test_check_names_the_exception_and_the_layer(cli, layered):
    status, out, _ = cli("check", "-p", layered, "bash", "command=rm -rf build", "--explain")
    assert status == 0
    assert f"from no-wipe by {layered}, until 2999-01-31: It is rebuilt." in out
    assert "Long ago" not in out
    assert "Rules in scope, in layer 2: payments 2027.1\n" in out
    assert "excused" not in cli("check", "-p", layered, "bash", "command=ls").out
    assert "layer    org\n" in cli("check", "-p", layered, "mail").out
