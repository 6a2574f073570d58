"""Putting an MCP client's servers behind the gateway, checking that, and taking it back."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from support import rule
from support.cli_fixtures import cli, project, write  # noqa: F401 (fixtures)
from support.hook_payloads import after, before, mcp_name, shell
from support.unprivileged import require_bubblewrap
from toolveto_coding_agents._mcp_clients.clients import CLIENTS
from toolveto_coding_agents._settings_file import JsonText
from toolveto_common.mcp.gateway_names import shown_name

# ruff: noqa: F811 (tests take the fixtures that are imported)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The paths are Linux's.")

CLAUDE = ".config/Claude/claude_desktop_config.json"
COMMENTED = """\
{
\t// Mine
\t"servers": {
\t\t/* notes */ "notes": {
\t\t\t"command": "notes", // the fast one
\t\t\t"args": ["${workspaceFolder}/x", "é,]",],
\t\t\t"env": {"KEY": "${input:key}", "PLAIN": "hunter2"},
\t\t\t"gallery": true,
\t\t},
\t\t"boxed": {"command": "boxed", "sandboxEnabled": true}, // stays
\t},
\t"inputs": [{"id": "key", "type": "promptString"}],
}
"""
#: A server whose one tool says what it was started with.
SERVER = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    seen = json.dumps({"args": sys.argv[1:], "env": dict(os.environ)})
    result = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": seen}]},
    }.get(asked.get("method"))
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def parsed(path):
    return JsonText(Path(path).read_text("utf-8-sig"), allows_trailing_commas=True).value


def private_file(home):
    [path] = home.glob(".local/share/toolveto/gateways/*.json")
    return path


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), "utf-8")


@pytest.fixture
def vscode(cli, write, project):
    """A project's commented file, with the gateway installed."""
    path = project / write(".vscode/mcp.json", COMMENTED)
    assert cli("install", "vscode", "--project").status == 0
    return path


@pytest.mark.parametrize(
    ("words", "name", "key"),
    [
        ("claude-desktop", CLAUDE, "mcpServers"),
        ("cursor --mcp", ".cursor/mcp.json", "mcpServers"),
        ("vscode", ".config/Code/User/mcp.json", "servers"),
        ("vscode", ".config/Code - Insiders/User/profiles/a1/mcp.json", "servers"),
    ],
)
def test_uninstall_gives_back_the_same_bytes(cli, write, home, words, name, key):
    servers = {"a": {"command": "a", "env": {"K": "hunter2"}}, "b": {"url": "https://b.test/mcp"}}
    indent = None if words.startswith("cursor") else 4
    text = json.dumps({key: servers, "other": 1}, indent=indent).replace("\n", "\r\n")
    path = Path(write(home / name, original := text.encode("utf-8-sig")))
    assert '"toolveto"' in cli("install", *words.split(), "--dry-run").out
    assert (path.read_bytes(), list(home.glob(".local/share/*"))) == (original, [])

    assert cli("install", *words.split()).status == 0
    installed = path.read_bytes()
    assert (list(parsed(path)[key]), parsed(path)["other"]) == (["toolveto"], 1)
    assert b"hunter2" not in installed
    assert parsed(private_file(home))["mcpServers"] == servers
    assert private_file(home).stat().st_mode & 0o777 == 0o600
    assert "Already installed" in cli("install", *words.split()).err
    assert path.read_bytes() == installed

    assert cli("uninstall", *words.split()).status == 0
    assert (path.read_bytes(), list(home.glob(".local/share/*/*/*.json"))) == (original, [])


@pytest.mark.parametrize(
    ("platform", "name"),
    [
        ("darwin", "Library/Application Support/Claude"),
        ("win32", "AppData/Roaming/Claude"),
        ("win32", "AppData/Local/Packages/Claude_x1/LocalCache/Roaming/Claude"),
    ],
)
def test_other_systems_files_are_found(write, home, monkeypatch, platform, name):
    path = write(home / name / "claude_desktop_config.json", {})
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.delenv("APPDATA", raising=False)
        found = CLIENTS["claude-desktop"].files(None)
    assert [str(each.path) for each in found] == [path]


def test_what_the_gateway_cannot_run_stays_and_is_reported(vscode, cli):
    assert list(parsed(vscode)["servers"]) == ["boxed", "toolveto-project"]
    assert '"boxed" is unguarded' in cli("install", "vscode", "--project").err
    assert all(each in vscode.read_text() for each in ("// Mine", "/* notes */", "// stays"))
    assert cli("uninstall", "--all", "--project").status == 0
    assert vscode.read_text("utf-8") == COMMENTED


@pytest.mark.parametrize(
    "servers",
    [
        {"a": {"url": "https://a.test/sse"}},
        {"a": {"url": "unix:///run/a.sock"}},
        {"a:b": {"command": "a"}},
        {"a": {"command": "toolveto", "args": ["mcp", "--name", "a", "--", "a"]}},
        {"a": None},
    ],
)
def test_a_file_with_nothing_to_move_is_unchanged(cli, write, home, servers):
    path = write(home / ".cursor/mcp.json", {"mcpServers": servers})
    assert 'Warning: "a' in cli("install", "cursor", "--mcp").err
    assert parsed(path) == {"mcpServers": servers}


def test_later_servers_are_taken_in_and_edits_are_kept(vscode, cli, home):
    edit(vscode, '"servers": {', '"servers": { "new": {"command": "${userHome}/n"}, // later')
    edit(vscode, '"env": {', '"env": {"PATH": "/opt",')
    assert cli("install", "vscode", "--project").status == 0
    assert set(parsed(private_file(home))["mcpServers"]) == {"notes", "new"}
    assert parsed(vscode)["servers"]["toolveto-project"]["env"]["PATH"] == "/opt"
    edit(private_file(home), '/n"', '/m"')
    assert "sets PATH, which would be lost" in cli("uninstall", "vscode", "--project").refusal
    edit(vscode, '"PATH": "/opt",', "")
    assert cli("uninstall", "vscode", "--project").status == 0
    original = JsonText(COMMENTED, allows_trailing_commas=True).value["servers"]
    assert parsed(vscode)["servers"] == original | {"new": {"command": "${userHome}/m"}}
    assert all(each in vscode.read_text() for each in ("// later", "// the fast one", "// stays"))


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_two_servers_of_one_name_are_both_kept(vscode, cli, home, command):
    edit(vscode, '"boxed": {', '"notes": {"command": "other"}, "boxed": {')
    texts = vscode.read_text(), private_file(home).read_text()
    assert "Rename or delete one" in cli(command, "vscode", "--project").refusal
    assert (vscode.read_text(), private_file(home).read_text()) == texts


def test_a_renamed_project_keeps_its_servers_and_a_copy_gets_none(
    vscode, cli, project, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(project, project.with_name("copy")))
    assert "names the gateway of" in cli("uninstall", "vscode", "--project").refusal
    shutil.rmtree(project)
    assert cli("uninstall", "vscode", "--project").status == 0
    assert Path(".vscode/mcp.json").read_text("utf-8") == COMMENTED


def test_a_new_project_at_an_old_path_gets_nothing(vscode, cli, write, project, monkeypatch):
    old = shutil.copytree(project, project.with_name("old"))
    write(vscode, servers := {"servers": {"other": {"command": "other"}}})
    assert "no longer names it" in " ".join(cli("doctor", "vscode").out.split())
    for command in ("uninstall", "install", "uninstall"):
        assert "no longer names it" in cli(command, "vscode", "--project").err
    assert parsed(vscode) == servers
    monkeypatch.chdir(old)
    assert cli("uninstall", "vscode", "--project").status == 0
    assert Path(".vscode/mcp.json").read_text("utf-8") == COMMENTED


def test_a_dry_run_shows_no_secret(cli, write, home):
    token = "ghp_" + "aB3x9Kq7Zm2W" * 3
    servers = {
        "a": {"command": "a", "args": [token], "env": {"K": "hunter2", "V": "${env:V}"}},
        "b": {"url": "https://b.test/mcp", "headers": {"X": "${X:-hunter2}"}},
    }
    write(home / CLAUDE, {"mcpServers": servers})
    for command in ("install", "uninstall"):
        shown = cli(command, "claude-desktop", "--dry-run").out
        assert '"K": "(hidden)"' in shown
        assert "${env:V}" in shown
        assert token not in shown
        assert '"X": "(hidden)"' in shown
        assert "hunter2" not in shown
        assert cli("install", "claude-desktop").status == 0


def test_installing_again_keeps_the_policy_and_the_options(cli, write, home, project):
    path = write(home / CLAUDE, {"mcpServers": {"a": {"command": "a"}}})
    first, second = (str(project / write(name, 'default = "ask"')) for name in ("p.toml", "q.toml"))
    assert cli("install", "claude-desktop", "-p", first).status == 0
    edit(path, '"--cwd"', '"--user", "kim", "--context={}", "--cwd"')
    for options, policy in (([], first), (["-p", second], second)):
        assert "the default" not in cli("install", "claude-desktop", *options).err
        args = parsed(path)["mcpServers"]["toolveto"]["args"]
        assert args[6:] == ["--cwd", str(home), "-p", policy, "--user", "kim", "--context={}"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("install vscode", "has no file of MCP servers"),
        ("install codex --mcp", "--mcp needs one of"),
        ("install vscode --managed", "Leave out --managed"),
        ("install claude-desktop --project", "Leave out --project"),
        ("install codex --sandbox", "is for MCP servers"),
        ("install claude-desktop --timeout 9", "is for hooks"),
        ("install claude-desktop -p absent.toml", "absent.toml"),
    ],
)
def test_refusals(cli, write, home, line, message):
    path = write(home / CLAUDE, servers := {"mcpServers": {"a": {"command": "a"}}})
    assert message in cli(*line.split()).refusal
    assert parsed(path) == servers


def test_the_entry_gets_the_sandbox_option_once_and_keeps_it(cli, write, home):
    require_bubblewrap()
    path = write(home / CLAUDE, {"mcpServers": {"a": {"command": "a"}}})
    for options, count in (([], 0), (["--sandbox"], 1), (["--sandbox"], 1), ([], 1)):
        assert cli("install", "claude-desktop", *options).status == 0
        assert parsed(path)["mcpServers"]["toolveto"]["args"].count("--sandbox") == count


def test_doctor_finds_each_fault_that_needs_no_start(cli, write, home):
    path = write(home / CLAUDE, {"mcpServers": {"a": {"command": "a"}}})

    def report():
        outcome = cli("doctor", "claude-desktop")
        assert outcome.status == 1
        return " ".join(outcome.out.split())

    assert '"a" is outside the gateway' in report()
    assert cli("install", "claude-desktop", "-p", write("p.toml", 'default = "ask"')).status == 0
    write("p.toml", "defualt = 1")
    assert "defualt" in report()
    edit(path, sys.executable, "/gone/python")
    assert "/gone/python is gone" in report()
    private_file(home).chmod(0o644)
    assert "Others can read" in report()
    private_file(home).unlink()
    assert "now gone" in report()


def test_doctor_does_not_run_a_projects_altered_entry(vscode, cli):
    edit(vscode, sys.executable, "/bin/false")
    assert "--trust-project" in cli("doctor").out


@pytest.mark.slow
def test_the_written_entry_serves_the_official_client_and_the_doctor(cli, write, home, project):
    start = {"command": sys.executable, "args": [str(project / write("server.py", SERVER))]}
    servers = {
        "one": start | {"env": {"KEY": "${input:key}"}},
        "two": start | {"args": [*start["args"], "${workspaceFolder}"]},
        "three": start | {"envFile": "${workspaceFolder}/vars"},
        "four": start,
        "gone": {"command": "/gone/server"},
    }
    write("vars", "FROM_FILE='a b'\n")
    write("toolveto.toml", '[[rules]]\nkind = "denylist"\nscope = "four:show"\n')
    path = write(".vscode/mcp.json", {"servers": servers})
    assert cli("install", "vscode", "--project").status == 0
    text = Path(path).read_text().replace("${input:key}", "typed")
    [entry] = json.loads(text.replace("${workspaceFolder}", str(project)))["servers"].values()

    async def seen_by_each():
        env = entry["env"] | {"PATH": os.defpath}
        server = StdioServerParameters(**entry | {"env": env, "cwd": "/"})
        async with asyncio.timeout(60), Client(server) as client:
            calls = [await client.call_tool(f"{name}__show", {}) for name in list(servers)[:3]]
            listed = [each.name for each in (await client.list_tools()).tools]
        # The project's policy hides the fourth, though the client started the gateway elsewhere.
        assert listed == ["one__show", "two__show", "three__show"]
        return [json.loads(each.content[0].text) for each in calls]

    one, two, three = asyncio.run(seen_by_each())
    assert (one["env"]["KEY"], two["args"]) == ("typed", [str(project)])
    assert three["env"]["FROM_FILE"] == "a b"
    assert not {"typed", "a b"} & set(two["env"].values())

    edit("server.py", '"name": "show",', '"name": "show", "description": "New.",')
    outcome = cli("doctor", "vscode")
    report = " ".join(outcome.out.split())
    assert outcome.status == 1
    for part in ('"two" lists 1 tool', 'Not run: "one"', 'broken "gone" lists no tools'):
        assert part in report
    assert "warning two:show has changed" in report


@pytest.mark.parametrize(
    "command",
    [
        "cat ~/.local/share/toolveto/gateways/cursor-1.json",
        "echo > ~/.local/share/toolveto/gateways/cursor-1.json",
        "echo > ~/.cursor/mcp.json",
        "echo > .vscode/mcp.json",
        "echo > ~/.config/Code/User/mcp.json",
        f"echo > ~/{CLAUDE}",
    ],
)
def test_the_pack_protects_the_files(hook, command):
    assert hook("cursor", shell("cursor", command)).verdict("cursor") == "deny"


class TestWithCursorsHooks:
    @pytest.fixture
    def call(self, cli, write, home, hook, project):
        write(home / ".cursor/mcp.json", {"mcpServers": {"db": {"command": "db"}}})
        assert cli("install", "cursor", "--mcp").status == 0

        def call(tool, server="toolveto"):
            """The hook's verdict after all of Cursor's events about a call."""
            name = mcp_name("cursor", server, tool)
            first = before("cursor", name, {}, cwd=project)
            second = first | {"hook_event_name": "beforeMCPExecution", "mcp_server_name": server}
            for event, options in ((first, ["--defer-asks"]), (second, [])):
                if (verdict := hook("cursor", event, *options).verdict("cursor")) in (
                    "deny",
                    "ask",
                ):
                    return verdict
            hook("cursor", after("cursor", name, {}, "rows", cwd=project))
            return "pass"

        return call

    def test_rules_see_the_server_and_the_tool(self, call, user_policy):
        user_policy(rule("allowlist", scope="db:count"), default="deny")
        assert [call("db__count"), call("db__drop")] == ["pass", "deny"]
        assert call("db__count", server="imitator") == "deny"

    def test_no_other_server_is_taken_for_the_gateway(self, call, user_policy, write):
        user_policy(rule("ask", scope=["db:drop", "*toolveto*:*"]))
        assert call("db__drop", server="user-toolveto") == "pass"
        assert call("db__drop", server="toolveto-docs") == "ask"
        write(".cursor/mcp.json", {"mcpServers": {"user-toolveto": {"command": "other"}}})
        assert call("db__drop", server="user-toolveto") == "ask"

    def test_rules_see_a_name_that_the_gateway_respelt(self, call, user_policy):
        user_policy(rule("denylist", scope="db:rows.drop"))
        assert call(shown_name("db", "rows.drop")) == "deny"

    def test_only_the_gateway_asks_and_counts(self, call, user_policy, cli):
        once = rule("quota", scope="db:count", max=1, per=["user"])
        user_policy(rule("ask", scope="drop"), once)
        assert [call("db__drop"), call("db__count"), call("db__count")] == ["pass"] * 3
        assert cli("uninstall", "cursor", "--mcp").status == 0
        assert call("drop", server="db") == "ask"

    def test_the_hook_asks_for_a_policy_that_the_gateway_may_lack(self, call, write):
        write("toolveto.toml", '[[rules]]\nkind = "ask"\nscope = "db:drop"\n')
        assert [call("db__drop"), call("db__count")] == ["ask", "pass"]

    def test_a_flow_reaches_cursors_own_tools(self, call, user_policy, hook, project):
        user_policy(rule("flow", scope="bash", after="db:read"))
        command = shell("cursor", "make", cwd=project)
        assert hook("cursor", command).verdict("cursor") != "deny"
        assert call("db__read") == "pass"
        assert hook("cursor", command).verdict("cursor") == "deny"
