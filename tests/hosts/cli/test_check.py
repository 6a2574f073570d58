import os

import attrs
import pytest

import toolveto
from support import rule


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        (["bash", "command=ls"], 0, ["allow", "(default)"]),
        (["bash", "command=rm -rf x"], 1, ["no-wipe", "policy.toml:1", "Name the", "matched"]),
        (["refund", "amount=250"], 3, ["ask", "big-refund", "That is a lot."]),
        (["refund", "amount=lots"], 3, ["opaque"]),
        (["bash", "command=curl x"], 0, ["trial", "would deny"]),
    ],
)
def test_the_verdict_is_explained_and_is_the_exit_status(cli, policy, call, status, words):
    outcome = cli("check", "-p", policy, *call)
    assert outcome.status == status
    assert [word for word in words if word not in outcome.out] == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7", 7),
        ("-1.5", -1.5),
        ("true", True),
        ("null", None),
        ('[1, "a"]', [1, "a"]),
        ('{"a": 1}', {"a": 1}),
        *((text, text) for text in ["007", "", "a=b", "True", "NaN", "12e4567", '"q"', "[ -f x ]"]),
        pytest.param("9" * 5000, "9" * 5000, id="too many digits"),
    ],
)
def test_values_are_text_unless_they_are_json(cli, policy, text, value):
    [record] = cli("check", "t", f"v={text}", "-p", policy, "--format", "json").records
    assert record["args"] == {"v": value}
    assert type(record["args"]["v"]) is type(value)


def test_pairs_add_to_args(cli, policy):
    outcome = cli("check", "t", "a=1", "--args", '{"b": "2"}', "-p", policy, "--format", "json")
    assert outcome.records[0]["args"] == {"a": 1, "b": "2"}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["t", "ls"], "argument 1 after the tool is not KEY=VALUE"),
        (["command=ls"], "name is missing"),
        (["t", "a=1", "a=2"], "'a' is given twice"),
        (["t", "a=1", "--args", '{"a": 2}'], "'a' is given twice"),
        (["t", "--args", '{"a": 1, "a": 2}'], "'a' twice"),
        (["t", "--args", "{a: 1}"], "--args is not valid JSON"),
        (["t", "--context", "[]"], "--context is a list"),
        (["t", "a=" + "[" * 50_000 + "]" * 50_000], "limit of 100"),
    ],
)
def test_a_malformed_call_is_refused(cli, argv, message):
    assert message in cli("check", *argv).refusal


@pytest.mark.parametrize(
    ("path", "value", "option"),
    [
        ("user", "pat", ["--user", "pat"]),
        ("agent", "bot", ["--agent", "bot"]),
        ("cwd", "/srv/shop", ["--cwd", "/srv/shop"]),
        ("context.role", "intern", ["--context", '{"role": "intern"}']),
    ],
)
def test_options_reach_the_rules(cli, write, path, value, option):
    test = {"call_path": path, "op": "equals", "value": value}
    policy = write("p.json", {"rules": [rule("denylist", test)]})
    assert cli("check", "t", "-p", policy).status == 0
    assert cli("check", "t", "-p", policy, *option).status == 1


def test_cwd_is_the_current_folder_by_default(cli, write, project):
    test = {"call_path": "cwd", "op": "equals", "value": str(project)}
    assert cli("check", "t", "-p", write("p.json", {"rules": [rule("denylist", test)]})).status == 1


def test_every_ask_is_listed(cli, write):
    policy = write("p.json", {"rules": [rule("ask", id="one"), rule("ask", id="two")]})
    assert "two (" in cli("check", "t", "-p", policy).out
    [record] = cli("check", "t", "-p", policy, "--format", "json").records
    assert [ask["rule"] for ask in record["asks"]] == ["one", "two"]


@pytest.mark.parametrize("layout", ["text", "json"])
def test_arguments_are_masked(cli, policy, layout):
    out = cli("check", "bash", "command=rm -rf pat@example.org", "-p", policy, "--format", layout)[
        1
    ]
    assert "pat@example.org" not in out
    assert "[REDACTED:email]" in out


def test_a_broken_mask_shows_no_arguments(cli, write, use_kind):
    @attrs.frozen
    class BrokenMask:
        @toolveto.hookimpl
        def mask(self, value):
            raise RuntimeError("boom")

    use_kind("broken-mask", BrokenMask)
    out = cli("check", "t", "a=hush", "-p", write("p.json", {"rules": [rule("broken-mask")]})).out
    assert "a mask failed" in out
    assert "hush" not in out


def test_nothing_is_written(cli, write, project):
    policy = write("p.json", {"rules": [rule("audit", path="audit.jsonl")]})
    assert cli("check", "t", "-p", policy).status == 0
    assert [path.name for path in project.iterdir()] == ["p.json"]


@pytest.mark.parametrize(("call", "status"), [(["bash", "command=rm -rf x"], 1), (["t"], 0)])
def test_a_closed_pipe_does_not_change_the_exit_status(spawn, policy, call, status):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("check", "-p", policy, *call, stdout=writer)
    os.close(writer)
    assert b"Error" not in process.communicate()[1]
    assert process.returncode == status


def test_a_hosts_own_name_for_a_tool_gets_a_note(cli, policy):
    assert "Bash is called bash" in cli("check", "-p", policy, "Bash", "command=rm -rf x").err
    assert "is called" not in cli("check", "-p", policy, "bash", "command=ls").err


def test_a_deleted_folder_is_named_as_the_cause(cli, policy, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    outcome = cli("check", "-p", policy, "bash", "command=ls")
    assert outcome.status == 2
    assert "current folder has been deleted" in outcome.err
