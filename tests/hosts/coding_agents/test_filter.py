"""The filter before commands and MCP servers, as real processes, and its settings."""

import base64
import json
import os
import secrets
import shlex
import signal
import string
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._filter import stream
from toolveto_coding_agents._filter.link import SAME
from toolveto_coding_agents._filter.tickets import tickets_folder
from toolveto_coding_agents._launch import stop_resident
from toolveto_coding_agents._setup import Site

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the filter needs POSIX")

SCRIPTS = Path(sysconfig.get_path("scripts"))
HOOK = SCRIPTS / "toolveto-hook"
TOKEN = "ghp_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(36))
KEY_LINES = base64.encodebytes(os.urandom(600)).decode().split()
DLP = {"kind": "dlp", "scope": "*", "detect": ["secrets"]}


def payload(name, command, **more):
    event = {"hook_event_name": name, "session_id": "s", "tool_use_id": "c1", "tool_name": "Bash"}
    return {**event, "tool_input": {"command": command}, **more}


@pytest.fixture
def filtered(start_hook, tmp_path):
    """Start a command as Codex does: the hook first, and then the filter."""
    processes = []

    def filtered(command, *, announced=True, between=lambda: None, **options):
        if announced:
            assert start_hook("codex", payload("PreToolUse", command)).reply().status == 0
        between()
        argv = [HOOK, "codex", "--filter", "command", "s", "c1", "bash", "-c", command]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen(argv, cwd=tmp_path, **pipes | options))
        return processes[-1]

    yield filtered
    for process in processes:
        with process:
            process.kill()


def read_until(process, end):
    seen = b""
    while not seen.endswith(end):
        chunk = os.read(process.stdout.fileno(), 4096)
        assert chunk, seen
        seen += chunk
    return seen


def go_on(process):
    process.stdin.write(b"\n")
    process.stdin.flush()


def test_each_stream_is_redacted_and_the_status_is_kept(filtered, user_policy):
    user_policy(DLP)
    process = filtered(f"cat; echo {TOKEN} >&2; exit 3")
    stdout, stderr = process.communicate(b"in \xff\0 put")
    assert (stdout, stderr) == (b"in \xff\0 put", b"[REDACTED:github_token]\n")
    assert process.returncode == 3


def test_streams_that_go_to_one_place_keep_their_order(filtered, user_policy):
    user_policy(DLP)
    process = filtered("echo 1; echo 2 >&2; echo 3; yes | head -1", stderr=subprocess.STDOUT)
    assert process.communicate()[0] == b"1\n2\n3\ny\n"


def test_a_token_is_held_until_its_end_and_a_prompt_is_not(filtered, user_policy):
    user_policy(DLP)
    process = filtered(f"printf 'Go on? {TOKEN[:30]}'; read; echo {TOKEN[30:]}")
    assert read_until(process, b"Go on? ") == b"Go on? "
    go_on(process)
    assert process.communicate()[0] == b"[REDACTED:github_token]\n"


def test_a_key_is_redacted_however_long_its_writer_pauses(filtered, user_policy, tmp_path):
    user_policy(DLP)
    marker = "PRIVATE " + "KEY-----"
    (tmp_path / "a").write_text("\n".join([f"-----BEGIN {marker}", *KEY_LINES[:4], ""]))
    (tmp_path / "b").write_text("\n".join([*KEY_LINES[4:], f"-----END {marker}", "after", ""]))
    process = filtered("cat a; read; cat b")
    first = read_until(process, b"]\n")
    go_on(process)
    shown = (first + process.communicate()[0]).decode()
    assert not [line for line in KEY_LINES if line[:12] in shown]
    assert shown.endswith("after\n")


def test_a_job_in_the_background_is_filtered_after_its_shell_ends(filtered, user_policy):
    user_policy(DLP)
    process = filtered(f"(read; echo {TOKEN}) <&0 &")
    assert process.wait() == 0
    assert process.communicate(b"\n")[0] == b"[REDACTED:github_token]\n"


def test_a_signal_reaches_the_command_and_its_death_is_passed_on(filtered, user_policy):
    user_policy(DLP)
    process = filtered("trap 'echo bye; kill -USR1 $$' TERM; echo up; while :; do sleep .1; done")
    read_until(process, b"up\n")
    process.terminate()
    assert process.communicate()[0] == b"bye\n"
    assert process.returncode == -signal.SIGUSR1


def test_what_a_rule_withholds_ends_the_stream(filtered, user_policy):
    user_policy(DLP | {"results": "withhold"})
    process = filtered(f"echo {TOKEN}; read; echo more; exit 4")
    assert b"withheld" in read_until(process, b"\n")
    assert process.communicate(b"\n")[0] == b""
    assert process.returncode == 4


def test_a_policy_that_does_not_load_shows_nothing(filtered, user_policy, home):
    user_policy(DLP)
    broken = home / ".config/toolveto/toolveto.toml"
    process = filtered("echo plain", between=lambda: broken.write_text("rules = 3\n"))
    shown = process.communicate()[0]
    assert b"toolveto could not check this" in shown
    assert b"plain" not in shown


@pytest.mark.parametrize("announced", [True, False])
def test_it_redacts_with_no_resident_process(announced, filtered, user_policy):
    user_policy(DLP)
    process = filtered(f"echo {TOKEN}", announced=announced, between=stop_resident)
    assert process.communicate() == (b"[REDACTED:github_token]\n", b"")


def test_with_no_redacting_rule_the_command_keeps_the_agents_own_streams(filtered, user_policy):
    user_policy(DLP | {"scope": "read"})
    process = filtered(f"{sys.executable} -c 'import os; print(os.fstat(1).st_ino)'")
    assert os.fstat(process.stdout.fileno()).st_ino == int(process.communicate()[0])


def test_rules_that_remember_see_what_was_printed(filtered, user_policy, start_hook):
    printed = {"result_path": "**", "op": "contains", "value": "ghp_"}
    flow = {"kind": "flow", "scope": "bash", "after": [{"scope": "bash", "matcher": printed}]}
    log = user_policy(DLP, flow)
    shown = filtered(command := f"echo ghp''{TOKEN[3:]}").communicate()[0].decode()
    reply = start_hook("codex", payload("PostToolUse", command, tool_response=shown)).reply()
    assert (reply.status, reply.json) == (0, {})
    assert [record["outcome"] for record in log()] == ["admitted", "ok"]
    assert not list(Path(tickets_folder()).iterdir())
    assert "deny" in str(start_hook("codex", payload("PreToolUse", "ls")).reply().json)


def test_an_mcp_error_is_redacted_and_other_lines_pass(user_policy, start_hook, tmp_path):
    user_policy(DLP)
    start_hook("codex", payload("PreToolUse", "") | {"tool_name": "mcp__db__query"}).reply()
    call = {"id": 1, "method": "tools/call", "params": {"name": "query", "_meta": {"callId": "c1"}}}
    unseen = {"id": 2, "method": "tools/call", "params": {"name": "query"}}
    errors = [{"id": number, "error": {"code": 5, "message": TOKEN}} for number in (1, 2)]
    server = f"read; read; printf '%s\\n' 'no JSON' {shlex.join(map(json.dumps, errors))}; exit 9"
    done = subprocess.run(
        [HOOK, "codex", "--filter", "mcp", "bash", "-c", server],
        input=f"{json.dumps(call)}\n{json.dumps(unseen)}\n",
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    first, *replies = done.stdout.splitlines()
    assert (first, done.returncode) == ("no JSON", 9)
    clean = {"code": 5, "message": "[REDACTED:github_token]"}
    assert [json.loads(reply)["error"] for reply in replies] == [clean, clean]


def test_claude_codes_prefix_runs_hooks_but_no_command_without_the_hook(tmp_path):
    def through_prefix(line):
        variables = {"PATH": os.defpath, "TOOLVETO_HOOK": "/gone claude-code", "CLAUDE_PID": "1"}
        argv = [SCRIPTS / "toolveto-shell", line]
        return subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True).returncode

    assert through_prefix("true && eval 'touch ran' && pwd -P >| cwd") == 127
    assert not (tmp_path / "ran").exists()
    assert through_prefix('{ false || exit "$(($# + 7))"; }') == 7


# Holding output back


def released(*pieces, at=1.0):
    held = stream.Stream(lambda *_: (SAME, b""))
    for piece in pieces:
        held.add(piece, 0.0)
    return held.release(at)


@pytest.mark.parametrize(
    "text", [b"Password:", b">>> ", b"Sure? [y/N]", b"......", b"Loading...", b"$ \x1b[?2004h"]
)
def test_a_prompt_is_shown(text):
    assert released(text) == text


@pytest.mark.parametrize("word", [b"ghp_abc", b"PASSWORD=hu", b"41111111", "é".encode()[:1]])
def test_a_word_that_may_go_on_is_held(word):
    assert released(b"line\nsee ", word) == b"line\nsee "


def test_an_open_block_is_held_for_a_while():
    text = b"before\nkey: -----BEGIN X-----\nabcd\n"
    assert released(text) == b"before\n"
    assert released(text, at=stream.BLOCK_SECONDS) == text


def test_a_huge_line_is_not_held_for_ever():
    assert released(b"ab," * stream.MOST_HELD_BYTES, b"ghp_").endswith(b"ab,")


# Settings


def round_trip(name, path, text):
    """The text once the agent's additions to it are made. Taking them back must restore it."""
    site = Site("user", path, HookCommand((str(HOOK),), name))
    additions = [each for each in agent_named(name).additions(site) if each.path == path]
    installed = text
    for addition in additions:
        installed = addition.added(installed)
    restored = installed
    for addition in additions:
        assert addition.added(installed) == installed
        restored = addition.removed(restored)
    assert restored == text
    return installed


@pytest.mark.parametrize(
    "text",
    [
        "",
        '# Mine.\nmodel = "m"\n',
        "[mcp_servers.a]\ncommand = 'npx' # Why.\nargs = ['-y', \"a\"]\n\n[tui]\nx = 1\n",
        '[mcp_servers.a]\ncommand = "a"\n\n[mcp_servers.a.env]\nA = "1"\n',
        '[mcp_servers.a]\r\ncommand = "a"\r\nargs = [\r\n  "b", # B.\r\n]\r\nenv_vars = ["B"]\r\n',
        'mcp_servers.a.command = "a"\nmcp_servers.b = { command = "b", args = ["c"] }\n',
        '[mcp_servers.a]\ncommand = "a"\nargs = []\n[mcp_servers.web]\nurl = "u"\n',
        '[shell_environment_policy]\nset = { A = "1", BASH_ENV = "/mine" }\n',
        '[shell_environment_policy.set]\nZDOTDIR = "/mine"\n\n[tui]\nx = 1\n',
    ],
)
def test_codexs_settings_are_restored_exactly(text, tmp_path):
    before = tomllib.loads(text)
    after = tomllib.loads(round_trip("codex", tmp_path / "config.toml", text))
    variables = after["shell_environment_policy"]["set"]
    assert variables["BASH_ENV"] == str(tmp_path / "toolveto/bash_env")
    assert ("/mine" in variables.values()) == ("/mine" in text)
    for name, server in before.get("mcp_servers", {}).items():
        if "command" in server:
            own = [server["command"], *server.get("args", [])]
            assert after["mcp_servers"][name]["args"] == ["codex", "--filter", "mcp", *own]


@pytest.mark.parametrize("args", ["[]", '["b","c"]', '[\n  "b" // Why.\n]'])
def test_copilots_servers_are_restored_exactly(args, home):
    text = f'{{"mcpServers": {{"a": {{"command": "a", "args": {args}}}, "w": {{"url": "u"}}}}}}'
    after = round_trip("copilot", home / ".copilot/mcp-config.json", text)
    assert f'"command": "{HOOK}", "args": ["copilot", "--filter", "mcp", "a"' in after


@pytest.mark.parametrize("variables", [None, {"A": "1"}, {"CLAUDE_CODE_SHELL_PREFIX": "/mine"}])
def test_claude_codes_settings_are_restored_exactly(variables, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SHELL_PREFIX", "/exported")
    text = json.dumps({"model": "m", **({"env": variables} if variables else {})}, indent=2)
    after = json.loads(round_trip("claude-code", tmp_path / "settings.json", text))["env"]
    assert after["CLAUDE_CODE_SHELL_PREFIX"] == str(SCRIPTS / "toolveto-shell")
    assert ("/mine" if "/mine" in text else "/exported") in after.values()
