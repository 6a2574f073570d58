"""The filter before commands and MCP servers, as real processes, and its settings."""

import base64
import contextlib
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
from toolveto_coding_agents._filter import issuing, link, messages, stream, tickets
from toolveto_coding_agents._filter.link import Link
from toolveto_coding_agents._filter.messages import END, JUDGE, REDACT, REFUSED, RESULT, SAME, TYPED
from toolveto_coding_agents._filter.tickets import Ticket, find_ticket, tickets_folder
from toolveto_coding_agents._installing.changes import command_at, installing, uninstalling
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


def install(name, level="user", **parts):
    agent = agent_named(name)
    command = command_at(level, name)._replace(timeout=60, **parts)
    installing(agent, Site(level, agent.settings.files(level)[0], command)).write()


@pytest.fixture
def codex(home):
    """Install in Codex, and return the variables that it would give to a command."""
    install("codex")
    return variables_of_codex(home)


def variables_of_codex(home):
    settings = tomllib.loads((home / ".codex/config.toml").read_text())
    call = {"CODEX_SESSION_ID": "s", "CODEX_TOOL_CALL_ID": "c1"}
    return os.environ | settings["shell_environment_policy"]["set"] | call


@pytest.fixture
def filtered(start_hook, tmp_path, codex):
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


def test_an_mcp_error_is_redacted_and_other_lines_pass(user_policy, start_hook, codex, home):
    user_policy(DLP)
    start_hook("codex", payload("PreToolUse", "") | {"tool_name": "mcp__db__query"}).reply()
    call = {"id": 1, "method": "tools/call", "params": {"name": "query", "_meta": {"callId": "c1"}}}
    unseen = {"id": 2, "method": "tools/call", "params": {"name": "query"}}
    errors = [{"id": number, "error": {"code": 5, "message": TOKEN}} for number in (1, 2)]
    server = f"read; read; printf '%s\\n' 'no JSON' {shlex.join(map(json.dumps, errors))}; exit 9"
    done = subprocess.run(
        [home / ".codex/toolveto/toolveto-mcp-filter", "bash", "-c", server],
        input=f"{json.dumps(call)}\n{json.dumps(unseen)}\n",
        capture_output=True,
        text=True,
        cwd=home,
    )
    first, *replies = done.stdout.splitlines()
    assert (first, done.returncode) == ("no JSON", 9)
    clean = {"code": 5, "message": "[REDACTED:github_token]"}
    assert [json.loads(reply)["error"] for reply in replies] == [clean, clean]


def bash(command, variables, **options):
    argv = ["bash", "-c", command]
    return subprocess.run(argv, env=variables, capture_output=True, text=True, **options)


@pytest.mark.parametrize("has_resident", [True, False])
def test_the_installed_scripts_redact(has_resident, codex, user_policy, start_hook):
    user_policy(DLP)
    start_hook("codex", payload("PreToolUse", "")).reply()
    if not has_resident:
        stop_resident()
    done = bash(f'echo {TOKEN} "$PYTHONCOERCECLOCALE$BASH_ENV"; exit 3', codex)
    assert (done.stdout, done.returncode) == ("[REDACTED:github_token] \n", 3)


def test_without_toolveto_only_hooks_run_and_the_rest_says_why(home, tmp_path):
    for name in ("claude-code", "codex"):
        install(name, launcher=("/gone/toolveto-hook",))
    prefix, touch = home / ".claude/toolveto/toolveto-shell", f"touch {tmp_path}/ran"
    variables = variables_of_codex(home) | {"CLAUDE_PID": "1"}
    for argv in (
        [prefix, f"true && eval '{touch}' && pwd -P >| cwd"],
        ["bash", "-c", touch],
        [home / ".codex/toolveto/toolveto-mcp-filter", *touch.split()],
    ):
        done = subprocess.run(argv, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert b"toolveto is missing" in done.stdout
        assert (done.returncode, (tmp_path / "ran").exists()) == (126, False)
    assert (
        subprocess.run([prefix, '{ false || exit "$(($# + 7))"; }'], env=variables).returncode == 7
    )


# Tickets and pipes

CLAUDE = {"CLAUDE_CODE_SHELL_PREFIX": "/a/toolveto-shell", "CLAUDE_CODE_SESSION_ID": "s"}
MCP = {"tool_name": "mcp__db__query", "tool_input": {}}
ASK = {"kind": "ask", "scope": "*"}


def line_for(command):
    return f"true && eval '{command}' < /dev/null && pwd -P >| /tmp/cwd"


@pytest.fixture
def announce(start_hook, codex):
    """Send Codex's hook a call, and return the ticket."""

    def announce(command, **more):
        assert start_hook("codex", payload("PreToolUse", command) | more).reply().json == {}
        return find_ticket("c1", "")

    return announce


@pytest.fixture
def linked():
    with contextlib.ExitStack() as links:

        def linked(ticket, line=""):
            links.callback((made := Link(ticket, line))._close_pipes)
            return made

        yield linked


def test_no_ticket_is_issued_where_no_filter_is_installed(hook, user_policy):
    user_policy(DLP)
    for host in ("codex", "claude-code"):
        hook(host, payload("PreToolUse", "ls"))
    assert not Path(tickets_folder()).exists()


def test_a_ticket_holds_no_argument(hook, user_policy):
    user_policy({"kind": "dlp", "scope": "read"})
    hook("claude-code", payload("PreToolUse", f"echo {TOKEN}"), **CLAUDE)
    ticket = find_ticket("s", line_for(f"echo {TOKEN}"))
    assert TOKEN[4:].encode() not in Path(ticket.path).read_bytes()
    assert find_ticket("s", line_for(f"echo {TOKEN[:-1]}!")) is None


def test_a_command_that_needs_nothing_takes_the_filters_place(hook, user_policy):
    user_policy(DLP | {"scope": "read"})
    hook("claude-code", payload("PreToolUse", "echo $PPID"), **CLAUDE)
    argv = [HOOK, "claude-code", "--filter", "command", "s", "", "bash", "-c"]
    line = line_for("echo $PPID").replace("/tmp/cwd", "/dev/null")
    assert int(subprocess.check_output([*argv, line])) == os.getpid()


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_sub_agents_ticket_leaves_other_calls_their_own(
    is_refused, hook, user_policy, monkeypatch
):
    user_policy(ASK | {"scope": "bash"})
    monkeypatch.setattr(issuing, "_BATCH_SECONDS", 0 if is_refused else 3600)
    hook("claude-code", payload("PreToolUse", "make"), **CLAUDE)
    delegated = payload("PreToolUse", "", tool_name="Agent", tool_use_id="c2")
    hook("claude-code", delegated, **CLAUDE)
    assert (JUDGE in find_ticket("s", line_for("make")).questions) == is_refused
    assert JUDGE in find_ticket("s", line_for("ls")).questions


def test_a_stored_ticket_is_read():
    path = Path(__file__).parents[2] / "release/samples/version-1/filter-ticket"
    ticket = Ticket.from_bytes(path.read_bytes(), str(path))
    assert (ticket.argv, ticket.folder, ticket.questions) == (
        ["claude-code"],
        "/shop",
        REDACT + END,
    )
    assert (ticket.call["session"], ticket.pipes, ticket.socket) == ("s", "/pipes", "/a.sock")
    assert ticket.line_contains == tickets.trace_of(" && eval 'ls' ")
    assert (ticket.policy_variables, ticket.displaced) == ({"A": "1"}, {"B": "2"})
    assert ticket.finishes_call


def test_a_ticket_of_another_version_runs_nothing(announce, codex, tmp_path):
    path = Path(announce("touch ran").path)
    path.write_bytes(b"\x02" + path.read_bytes()[1:])
    done = bash("touch ran", codex, cwd=tmp_path)
    assert "has version 2, and only 1 is known" in done.stdout
    assert (done.returncode, (tmp_path / "ran").exists()) == (126, False)


def test_a_question_of_another_version_is_refused(announce, linked, monkeypatch):
    ticket = announce("ls")
    monkeypatch.setattr(messages, "VERSION", 2)
    outcome, reason = linked(ticket).ask(REDACT, b"", b"text")
    assert (outcome, b"has version 2" in reason) == (REFUSED, True)


@pytest.mark.parametrize(
    ("call", "kinds"),
    [({}, [JUDGE, TYPED, RESULT]), (MCP, [JUDGE, TYPED, REDACT, END])],
    ids=["command", "mcp"],
)
def test_a_question_must_suit_its_ticket(call, kinds, announce, linked, user_policy):
    log = user_policy(DLP)
    for kind in kinds:
        ticket = announce("ls", **call)
        assert bool(ticket.pipes) == (not call)
        outcome, reason = linked(ticket, "make").ask(kind, b'["query", {}]', b'{"result": {}}')
        assert (outcome, b"does not suit" in reason) == (REFUSED, True)
    assert {each["outcome"] for each in log()} == {"admitted"}
    assert "make" not in str(log())


def test_a_command_cannot_open_its_pipes(announce, codex, user_policy):
    user_policy(DLP)
    pipes = announce("ls").pipes
    assert Path(f"{pipes}.in").is_fifo()
    assert bash(f"test -e {pipes}.in || test -e {pipes}.out", codex).returncode == 1


@pytest.mark.parametrize("statuses", [[b"0"], [b"0", b"1"], [b"1", b"0"]])
def test_a_status_is_believed_only_if_it_is_told_once(
    statuses, announce, linked, user_policy, start_hook
):
    tested = {
        "scope": "bash",
        "matcher": {"param_path": "command", "op": "equals", "value": "pytest"},
    }
    user_policy({"kind": "stop-gate", "needs": tested})
    way = linked(announce("pytest"))
    for status in statuses:
        way.through_pipes(END, b"", status)
    start_hook("codex", payload("PostToolUse", "pytest", tool_response="")).reply()
    stop = start_hook("codex", {"hook_event_name": "Stop", "session_id": "s"}).reply()
    assert (stop.json == {}) == (len(statuses) == 1)


def test_a_result_that_the_filter_did_not_see_is_redacted(
    announce, linked, user_policy, start_hook
):
    user_policy(DLP)
    way = linked(announce("", **MCP))
    assert way.ask(RESULT, b'["query", {}]', b'{"result": {"content": []}}')[0] == SAME
    response = {"content": [{"type": "text", "text": TOKEN}]}
    reply = start_hook("codex", payload("PostToolUse", "", tool_response=response) | MCP).reply()
    assert "[REDACTED:github_token]" in reply.json["reason"]


def test_the_filters_word_approves_nothing(linked, user_policy, start_hook):
    log = user_policy(ASK, DLP)
    start_hook("claude-code", payload("PreToolUse", "") | MCP, **CLAUDE).reply()
    reply = json.dumps({"result": {"content": [{"type": "text", "text": TOKEN}]}}).encode()
    assert b"REDACTED" in linked(find_ticket("c1", "")).ask(RESULT, b'["query", {}]', reply)[1]
    assert [each["outcome"] for each in log()] == ["paused"]


def test_a_resident_that_takes_no_question_is_passed_over(announce, user_policy, monkeypatch):
    user_policy(DLP)
    ticket = announce("ls")
    ticket.pipes, ticket.socket = f"{ticket.pipes}-stuck", f"{tickets_folder()}/none.sock"
    monkeypatch.setattr(link, "_TAKING_SECONDS", 0.01)
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 3600)
    with contextlib.ExitStack() as ends:
        for end in (messages.QUESTIONS, messages.ANSWERS):
            os.mkfifo(ticket.pipes + end)
            ends.callback(os.close, os.open(ticket.pipes + end, os.O_RDWR))
        assert Link(ticket).through_pipes(REDACT, b"", b"text") is None


def test_running_commands_keep_their_pipes_however_many_calls_follow(announce, linked, start_hook):
    way = linked(announce("ls"))
    hooks = (payload("PreToolUse", "ls", tool_use_id=f"d{n}") for n in range(70))
    assert all(start_hook("codex", each).reply().status == 0 for each in hooks)
    assert way.through_pipes(REDACT, b"", b"text") == (SAME, b"")


def test_the_administrators_filter_and_hook_share_a_socket(tmp_path):
    code = "from toolveto_coding_agents._client import socket_path; print(socket_path())"
    environs = os.environ | {"PYTHONPATH": ""}, os.environ | {"PYTHONPATH": str(tmp_path)}
    paths = {subprocess.check_output([sys.executable, "-I", "-c", code], env=e) for e in environs}
    assert len(paths) == 1


# Lines that are typed into a shell


@pytest.mark.parametrize(
    ("command", "is_shell"),
    [
        *((each, True) for each in ["bash", "bash -o pipefail", "bash -s x", "exec $SHELL"]),
        *((each, True) for each in ["bash </dev/tty", "script -q /dev/null", "cat | sh"]),
        *((each, False) for each in ["bash run.sh", "python", "echo bash", "script -c ls out"]),
    ],
)
def test_a_shell_is_recognised(command, is_shell, announce, user_policy):
    user_policy(DLP)
    assert (TYPED in announce(command).questions) == is_shell


@pytest.mark.parametrize(
    ("earlier", "is_refused"),
    [
        (["ls"], False),
        (["cd other"], False),
        (["cd private"], True),
        (["cd private/inner", "ls", "cd .."], True),
        (["cd private", "sleep 99; cd ../other"], True),
        (["cd $(cat where)"], True),
    ],
)
def test_a_typed_line_is_judged_wherever_the_shell_may_be(
    earlier, is_refused, announce, linked, user_policy, tmp_path
):
    for name in ("private/inner", "other"):
        (tmp_path / name).mkdir(parents=True)
    key = {"param_path": "command", "op": "shell_path", "value": f"{tmp_path}/private/key"}
    pattern = {"param_path": "command", "op": "contains", "value": "cat key"}
    user_policy({"kind": "denylist", "scope": "bash", "matcher": [pattern, key]})
    outcome, reason = linked(announce("bash")).ask(TYPED, "\0".join(earlier).encode(), b"cat key")
    assert (outcome == REFUSED) == is_refused
    assert b"could not check" not in reason


# A project's hooks


def test_a_projects_hook_sets_up_claude_codes_filter(hook, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(type(agent_named("claude-code").output_filter()), "reload_seconds", 0)
    hook("claude-code", payload("PreToolUse", "ls"), "--project", CLAUDE_CODE_SHELL_PREFIX="/mine")
    variables = json.loads((tmp_path / ".claude/settings.local.json").read_text())["env"]
    assert os.access(variables["CLAUDE_CODE_SHELL_PREFIX"], os.X_OK)
    assert variables["TOOLVETO_INHERITED_PREFIX"] == "/mine"
    assert "/settings.local.json\n" in (tmp_path / ".claude/.gitignore").read_text()
    assert find_ticket("", line_for("ls"))
    uninstalling(agent_named("claude-code"), "project").write()
    assert not (tmp_path / ".claude").exists()


def test_a_call_is_denied_if_its_filter_cannot_be_set_up(hook, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.local.json").write_text("{")
    reply = hook("claude-code", payload("PreToolUse", "ls"), "--project")
    assert (reply.status, "settings.local.json" in reply.stderr) == (2, True)


def test_codexs_filter_for_projects_leaves_other_commands_alone(start_hook, home, user_policy):
    user_policy(DLP)
    start_hook("codex", payload("PreToolUse", "ls"), "--project").reply()
    variables = variables_of_codex(home)
    assert bash(f"echo {TOKEN}", variables).stdout == "[REDACTED:github_token]\n"
    assert bash(f"echo {TOKEN}", variables | {"CODEX_TOOL_CALL_ID": "c2"}).stdout == f"{TOKEN}\n"


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_projects_hook_adds_nothing_to_the_users_filter(name, hook, home, tmp_path):
    install(name)
    before = {path: path.read_bytes() for path in home.glob(".c*/**/*") if path.is_file()}
    assert hook(name, payload("PreToolUse", "ls"), "--project").status == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    assert not (tmp_path / ".claude").exists()


# Holding output back


def released(*pieces, at=1.0):
    held = stream.Stream(lambda *_: (SAME, b""))
    for piece in pieces:
        held.add(piece, 0.0)
    return held.release(at)


@pytest.mark.parametrize(
    "text",
    [b"Password:", b">>> ", b"Sure? [y/N]", b"......", b"Loading...", b"partial", b"$ \x1b[?2004h"],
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
            assert after["mcp_servers"][name]["args"] == own
            assert after["mcp_servers"][name]["command"].endswith("/toolveto-mcp-filter")


@pytest.mark.parametrize("args", ["[]", '["b","c"]', '[\n  "b" // Why.\n]'])
def test_copilots_servers_are_restored_exactly(args, home):
    text = f'{{"mcpServers": {{"a": {{"command": "a", "args": {args}}}, "w": {{"url": "u"}}}}}}'
    after = round_trip("copilot", home / ".copilot/mcp-config.json", text)
    assert '/toolveto-mcp-filter", "args": ["a"' in after


@pytest.mark.parametrize("variables", [None, {"A": "1"}, {"CLAUDE_CODE_SHELL_PREFIX": "/mine"}])
def test_claude_codes_settings_are_restored_exactly(variables, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SHELL_PREFIX", "/exported")
    text = json.dumps({"model": "m", **({"env": variables} if variables else {})}, indent=2)
    after = json.loads(round_trip("claude-code", tmp_path / "settings.json", text))["env"]
    assert after["CLAUDE_CODE_SHELL_PREFIX"] == str(tmp_path / "toolveto/toolveto-shell")
    assert ("/mine" if "/mine" in text else "/exported") in after.values()
