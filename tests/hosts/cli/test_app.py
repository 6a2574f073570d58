import io
import subprocess
import sys

import pytest

import toolveto
from toolveto_common import output

HOSTILE = "\x1b[2J\x9b\u202e\r[red]x[/red][/nope]"
COMMANDS = ["check", "convert", "init", "plugins", "replay", "show", "trust", "validate"]


def test_version_through_python_dash_m(spawn):
    process = spawn("--version")
    assert process.communicate()[0].decode().strip() == f"toolveto {toolveto.__version__}"
    assert process.returncode == 0


def imported_by(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_resolving_a_policy_needs_no_click_or_rich():
    modules = imported_by("import toolveto_common.resolution as r; r.resolve()")
    assert not modules & {"click", "rich", "yaml"}


def test_only_the_command_that_runs_is_imported():
    modules = imported_by("import toolveto_cli; toolveto_cli.main(['validate'])")
    assert "toolveto_cli._commands.policy" in modules
    assert not modules & {"toolveto_cli._commands.replay", "rich", "yaml"}


def test_check_imports_nothing_heavy_under_the_default_pack():
    modules = imported_by("import toolveto_cli; toolveto_cli.main(['check', 'bash', 'command=ls'])")
    assert {"toolveto_shell", "toolveto_dlp"} <= modules
    libraries = {"asyncio", "cryptography", "httpx2", "psutil", "pydantic", "rich", "sqlalchemy"}
    libraries |= {"sqlglot", "sqlite3", "ssl", "tomlkit", "tree_sitter_typescript", "yaml"}
    own = {"toolveto_audit", "toolveto_coding_agents", "toolveto_sandbox", "toolveto_store"}
    assert not modules & (libraries | own)


def test_a_tables_last_column_wraps_only_on_a_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("NO_COLOR", "1")
    rows = [[("rule", "dim"), "one two three four"], ["日本語", "five"], ["six"]]
    pipe, terminal = io.StringIO(), io.StringIO()
    terminal.isatty = lambda: True
    output.write_table(rows, pipe)
    output.write_table(rows, terminal)
    assert pipe.getvalue() == "rule    one two three four\n日本語  five\nsix\n"
    assert terminal.getvalue() == "rule    one two\n        three four\n日本語  five\nsix\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    assert f"  {command} " in cli("--help").out
    assert cli(command, "-h").out.startswith(f"Usage: toolveto {command}")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "Commands:"),
        (["chek"], "Did you mean 'check'?"),
        (["check"], "toolveto check --help"),
        (["show", "--nope"], "--nope"),
        (["show", "-p", ""], "empty"),
        (["show", "-p", "missing.toml"], "missing.toml: cannot be read"),
        (["-p", "a.toml", "trust"], "does not use -p"),
    ],
)
def test_usage_errors_go_to_stderr_and_exit_2(cli, argv, message):
    outcome = cli(*argv)
    assert message in outcome.refusal
    assert outcome.out == ""


def test_another_package_adds_a_command_that_shares_the_policy(cli, install, policy):
    source = (
        "import click\n"
        "from toolveto_common.options import load_policy, policy_option\n"
        "@click.command()\n@policy_option\n"
        "def count():\n    click.echo(len(load_policy().layers[0].policy.rules))\n"
    )
    install("acme", "[toolveto.commands]\ncount = acme:count", source)
    assert cli("-p", policy, "count")[:2] == (0, "4\n")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise RuntimeError('boom')", "boom"),
        ("raise SystemExit(0)", "SystemExit"),
        ("run = 7", "not a click command"),
    ],
)
def test_a_broken_command_harms_no_other(cli, install, source, cause):
    install("acme", "[toolveto.commands]\nbad = acme:run", source)
    assert cause in cli("bad").refusal
    assert "Broken" in cli("--help").out
    assert cli("validate").status == cli("plugins").status == 0


def test_plugins_lists_each_group_with_its_distribution(cli, install):
    install("acme", "[toolveto.kinds]\nclearance = acme\ndenylist = acme", "raise RuntimeError")
    lines = cli("plugins").out.splitlines()
    rows = {tuple(line.split()[:3]) for line in lines}
    assert rows >= {
        ("kinds", "clearance", "acme"),
        ("ops", "regex", "toolveto-core"),
        ("stores", "memory", "toolveto-core"),
        ("approvers", "terminal", "toolveto-approvals"),
        ("packs", "coding-agent", "toolveto-packs"),
        ("commands", "replay", "toolveto-cli"),
    }
    assert any("acme 1.0 and toolveto-denylist" in line for line in lines)


@pytest.mark.parametrize(
    "argv",
    [
        ["check", HOSTILE, f"{HOSTILE}={HOSTILE}", "-p", "p.json"],
        ["replay", "t.jsonl", "-p", "p.json"],
        ["replay", "t.jsonl", "-p", "p.json", "--format", "jsonl"],
        ["show", "-p", "p.json"],
        ["convert", "p.json"],
        ["validate", "bad.json"],
        ["replay", HOSTILE],
        ["show", HOSTILE],
        [HOSTILE],
    ],
)
def test_escapes_and_markup_are_shown_as_text(cli, write, argv):
    rule = {"id": HOSTILE, "kind": "denylist", "scope": "*", "reason": HOSTILE}
    write("p.json", {"rules": [rule]})
    write("bad.json", {"rules": [{**rule, HOSTILE: 1}]})
    write("t.jsonl", {"session": HOSTILE, "tool": HOSTILE, "args": {HOSTILE: HOSTILE}})
    _, out, err = cli(*argv)
    assert (out + err).replace("\n", "").isprintable()
    assert "[red]x[/red][/nope]" in out + err


@pytest.mark.parametrize("argv", [["check", "t", "a=日本"], ["replay", "t.jsonl"], ["show"]])
def test_stdout_need_not_be_utf8(spawn, write, argv):
    write("p.json", {"rules": [{"kind": "allowlist", "scope": "*", "reason": "日本"}]})
    write("t.jsonl", {"session": "s", "tool": "t", "args": {"a": "日本\ud800"}})
    process = spawn(*argv, "-p", "p.json", env={"PYTHONIOENCODING": "cp1252"})
    assert rb"\u65e5\u672c" in process.communicate()[0]
    assert process.returncode == 0
