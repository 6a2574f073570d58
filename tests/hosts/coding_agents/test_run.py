"""`toolveto run`, with a stand-in for the agent that runs whatever a test tells it to."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import toolveto_cli
from support.cli_fixtures import cli  # noqa: F401 (a fixture)
from support.hook_payloads import Reply, after, before, prompt, shell, stop
from support.unprivileged import hand_over, require_bubblewrap, unprivileged
from toolveto_coding_agents import _client as client
from toolveto_coding_agents._filter import messages
from toolveto_coding_agents._filter.tickets import Ticket
from toolveto_coding_agents._running.plan import Plan
from toolveto_coding_agents._running.recognising import agent_in
from toolveto_coding_agents._wire import request_in
from toolveto_common.errors import InputError

# ruff: noqa: F811 (tests take the fixture that is imported)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

SCRIPTS = Path(sysconfig.get_path("scripts"))
TOOLVETO, HOOK = str(SCRIPTS / "toolveto"), str(SCRIPTS / "toolveto-hook")
CLAUDE = "claude-code"
BADGE = "badge-" + "0123456789abcdef"

OPEN = 'default = "allow"'
POLICY = """
include = ["toolveto:coding-agent"]

[[rules]]
kind = "denylist"
scope = "write"
matcher = { param_path = "path", op = "path", value = "./protected" }

[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "equals", value = "deploy" }
unless = { call_path = "prompt", op = "regex", value = "Deploy" }

[[rules]]
kind = "dlp"
scope = "*"
patterns = { badge = "badge-[0-9a-f]{16}" }

[[rules]]
kind = "stop-gate"
needs = { scope = "bash", matcher = { param_path = "command", op = "equals", value = "pytest" } }
"""
_AGENT = """
import json, os, subprocess, sys
for line in sys.stdin:
    argv, text, variables = json.loads(line)
    environ = os.environ | variables
    done = subprocess.run(argv, input=text, env=environ, capture_output=True, text=True)
    print(json.dumps([done.stdout, done.stderr, done.returncode]), flush=True)
"""
#: This stands between the agent and the hook as a model's script would.
_SCRIPT = [sys.executable, "-ISc", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
_SEND = f"""
import socket, sys
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect({client.SUPERVISOR_SOCKET!r})
    connection.sendall(bytes.fromhex(sys.argv[1]))
    print(connection.makefile("rb").read())
"""


class StandIn:
    """A process that is named as Claude Code is, inside `toolveto run`."""

    def __init__(self, process, project):
        self.process, self.project = process, project

    def run(self, *argv, stdin="", **variables):
        print(json.dumps([argv, stdin, variables]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        stdout, stderr, status = json.loads(answer)
        return subprocess.CompletedProcess(argv, status, stdout, stderr)

    def sh(self, line):
        return self.run("sh", "-c", line)

    def hook(self, payload, *options, through=(), host=CLAUDE, **variables):
        variables = {"CLAUDE_PROJECT_DIR": str(self.project), **variables}
        done = self.run(*through, HOOK, host, *options, stdin=json.dumps(payload), **variables)
        return Reply.of(done.stdout, done.stderr, done.returncode)

    def verdict(self, command, *options, **variables):
        payload = shell(CLAUDE, command, cwd=self.project)
        return self.hook(payload, *options, **variables).verdict(CLAUDE)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / ".git").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def as_user(tmp_path, home):
    """A command, as the user with no privileges who owns the test's files."""
    require_bubblewrap()

    def as_user(*argv):
        hand_over(tmp_path, home)
        return unprivileged(list(argv), tmp_path, home)

    return as_user


@pytest.fixture
def outside(as_user):
    return lambda *argv: subprocess.run(as_user(*argv), capture_output=True, text=True, timeout=120)


@pytest.fixture
def start(as_user, project, home):
    (program := home / "claude").symlink_to(Path(sys.executable).resolve())
    with contextlib.ExitStack() as processes:

        def start(launcher=(TOOLVETO,), **variables):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            command = as_user(*launcher, "run", "--", program, "-ISc", _AGENT)
            # A coding agent may be running the tests, and its variables would mark the stand-in.
            environ = {name: os.environ[name] for name in ("HOME", "PATH")} | variables
            process = subprocess.Popen(command, text=True, env=environ, **pipes)
            return StandIn(processes.enter_context(process), project)

        yield start


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_nothing_inside_chooses_the_policy_or_speaks_for_the_agent(start, project, home, outside):
    write(home, {".config/toolveto/toolveto.toml": POLICY})
    write(project, {"open.toml": OPEN})
    agent = start()
    assert [agent.verdict("ls"), agent.verdict("deploy")] == [None, "deny"]
    assert agent.verdict("deploy", "-p", "open.toml") == "deny"
    assert agent.verdict("deploy", TOOLVETO_POLICY="open.toml", XDG_STATE_HOME="/tmp") == "deny"
    assert agent.verdict("deploy", through=["env", "-i"]) == "deny"
    protected = before(CLAUDE, "Write", {"file_path": f"{project}/protected/a", "content": ""})
    assert agent.hook(protected, CLAUDE_PROJECT_DIR="/p").verdict(CLAUDE) == "deny"
    assert "resident" not in agent.sh("cat /proc/[0-9]*/cmdline").stdout

    # Neither a result nor a prompt counts from a script, or from a process with the agent's name.
    passed, stopping = after(CLAUDE, "Bash", {"command": "pytest"}, BADGE), stop(CLAUDE)
    for through in (_SCRIPT, [str(home / "claude"), *_SCRIPT[1:]]):
        assert "[REDACTED:badge]" in agent.hook(passed, through=through).text
        agent.hook(prompt(CLAUDE, "Deploy"), through=through)
        assert (agent.hook(stopping).json["decision"], agent.verdict("deploy")) == ("block", "deny")
    agent.hook(passed)
    assert agent.hook(stopping).json == {}
    agent.hook(prompt(CLAUDE, "Deploy"))
    assert agent.verdict("deploy") is None

    asked = shell(CLAUDE, "git stash clear", cwd=project) | {"permission_mode": "dontAsk"}
    approving = re.search(r"toolveto (approvals approve \w+)", agent.hook(asked).text)[1].split()
    assert agent.run("env", "-i", f"HOME={home}", TOOLVETO, *approving).returncode
    assert agent.hook(asked).verdict(CLAUDE) == "deny"
    assert outside(TOOLVETO, *approving).returncode == 0
    assert agent.hook(asked).verdict(CLAUDE) is None

    # A request that is malformed or too long gets nothing, and harms no other.
    for body in (b"\xff" * 8, (3).to_bytes(8) + b"abc", bytes(8)):
        assert agent.run(sys.executable, "-ISc", _SEND, body.hex()).stdout == "b''\n"
    forged = Ticket([CLAUDE], "/", {"session": "s"}, messages.JUDGE + messages.REDACT)
    for kind, expected in ((messages.JUDGE, "does not suit"), (messages.REDACT, "REDACTED:badge")):
        question = client.pack(forged.summary(), " && eval ls && pwd -P >| f", kind, "", BADGE)
        words = client.pack("0", "/", CLAUDE, client.FILTER)
        body = client.pack(words, "", messages.VERSION.to_bytes() + question)
        sent = (len(body).to_bytes(8) + body).hex()
        assert expected in agent.run(sys.executable, "-ISc", _SEND, sent).stdout

    agent.process.send_signal(signal.SIGSTOP)
    try:
        reply = agent.hook(shell(CLAUDE, "ls"), "--timeout", "1")
    finally:
        agent.process.send_signal(signal.SIGCONT)
    assert (reply.verdict(CLAUDE), reply.status) == ("deny", 2)


def test_the_supervisor_touches_only_what_the_sandbox_could(start, project, home):
    write(home, {".config/toolveto/toolveto.toml": POLICY, "notes": BADGE, ".ssh/key": BADGE})
    write(project, {"saved": BADGE})
    os.mkfifo(project / "pipe")
    (project / "link").symlink_to(home / "notes")
    agent = start([sys.executable, "-m", "toolveto_cli"])
    agent.sh('for name in psutil ctypes; do echo \'open("imported", "w")\' > $name.py; done')

    def saved_in(path):
        payload = after("opencode", "bash", {"command": "ls"}, "text", cwd=project)
        return agent.hook(payload | {"saved_output": str(path)}, host="opencode").json

    assert (saved_in(project / "saved"), (project / "saved").read_text()) == (
        {},
        "[REDACTED:badge]",
    )
    for path in (home / "notes", project / "link", home / ".ssh/key", project / "pipe"):
        assert saved_in(path)["is_withheld"]
    assert [(home / name).read_text() for name in ("notes", ".ssh/key")] == [BADGE, BADGE]
    agent.sh(f"echo {BADGE} > /tmp/private")
    saved_in("/tmp/private")
    assert agent.sh("cat /tmp/private").stdout == "[REDACTED:badge]\n"

    agent.hook(shell(CLAUDE, "ls", cwd=project), "--project", CLAUDE_PROJECT_DIR=str(home / "a"))
    assert not (home / "a").exists()
    assert not (project / "imported").exists()
    assert not (home / ".local/share/toolveto").exists()


def test_only_the_agent_that_is_run_gets_its_state_login_and_key(start, project, home, outside):
    logins = [".claude/.credentials.json", ".codex/auth.json", ".local/share/opencode/auth.json"]
    write(home, dict.fromkeys(logins, "login"))
    keys = {"ANTHROPIC_API_KEY": f"sk-ant-{'a1' * 20}", "OPENAI_API_KEY": f"sk-{'b2' * 24}"}
    agent = start(**keys)
    assert [agent.sh(f"cat ~/{name}").stdout for name in logins].count("login") == 1
    refreshing = "cd ~/.claude && echo new > draft && mv draft .credentials.json"
    assert agent.sh(f"{refreshing} && cat .credentials.json").stdout == "new\n"
    assert agent.sh("echo $ANTHROPIC_API_KEY$OPENAI_API_KEY").stdout.split() == [
        keys["ANTHROPIC_API_KEY"]
    ]
    assert agent.sh("echo {} > ~/.claude.json").returncode == 0
    settings = ["~/.claude/settings.json", "~/.claude/skills/a", "~/.claude/toolveto/a"]
    for name in [*settings, "~/.codex/hooks.json", ".codex/hooks.json", ".gemini/settings.json"]:
        assert agent.sh(f"mkdir -p $(dirname {name}) && echo x > {name}").returncode, name

    inner = agent.run(TOOLVETO, "run", "--", "sh", "-c", "exit 7")
    assert (inner.returncode, "already" in inner.stderr) == (7, True)
    assert agent.run(TOOLVETO, "run", "-p", "toolveto:coding-agent", "true").returncode == 125

    # Its stubs are not taken for files by toolveto, outside or inside.
    assert (project / "toolveto.toml").is_socket()
    assert "(the default)" in outside(TOOLVETO, "validate").stderr
    assert "(the default)" in agent.run(TOOLVETO, "validate").stderr
    agent.process.stdin.close()
    assert "hooks are not installed in claude-code" in agent.process.stderr.read()
    assert (agent.process.wait(), [each.name for each in project.iterdir()]) == (0, [".git"])


def test_explain_runs_nothing_and_shows_names_harmlessly(cli, project, home):
    require_bubblewrap()
    write(project, {"a\x1b[2J/.env": "A=1"})
    shown = cli("run", "--explain", "--", "touch", "ran")
    assert (shown.status, "a\\x1b[2J/.env" in shown.out, "\x1b" in shown.out) == (0, True, False)
    assert "claude-code's state" in cli("run", "--explain", "--agent", CLAUDE).out
    assert not (project / "ran").exists()
    assert not (home / ".claude.json").exists()


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ([], "there is no command"),
        (["--nonsense", "true"], "No such option"),
        (["--agent", "clod", "true"], "Name one of"),
        (["-p", "absent.toml", "true"], "absent.toml"),
    ],
)
def test_its_own_failures_have_status_125(words, fault, cli, project):
    done = cli("run", *words)
    assert (done.status, fault in done.err) == (125, True)


def test_it_refuses_the_home_folder_and_other_systems(cli, home, monkeypatch):
    monkeypatch.chdir(home)
    assert "is your home folder" in cli("run", "true").err
    monkeypatch.chdir(home.parent)
    assert "holds your home folder" in cli("run", "true").err
    monkeypatch.setattr(sys, "platform", "darwin")
    done = cli("run", "true")
    assert (done.status, "needs Linux" in done.err) == (125, True)


def test_the_policies_that_installed_hooks_name_apply(cli, project, home):
    deny = '[[rules]]\nkind = "denylist"\nscope = "websearch"\n'
    write(home, {"mine.toml": deny, "named.toml": deny})
    write(project, {"team.toml": deny})
    assert cli("install", "gemini", "-p", str(home / "mine.toml")).status == 0
    assert cli("install", "gemini", "--project", "-p", "team.toml").status == 0

    def layers(command, *named):
        with contextlib.closing(Plan.of([command], None, named)) as plan:
            names = [Path(each.reference).name for each in plan.loaded.choices]
            return names, plan.lacks_policy_of("gemini")

    assert layers("gemini") == (["mine.toml", "toolveto:coding-agent", "team.toml"], False)
    named = ["mine.toml", "named.toml", "team.toml"]
    assert layers("gemini", str(home / "named.toml")) == (named, False)
    assert layers("bash") == (["toolveto:coding-agent"], True)


def test_an_agents_key_and_hosts_come_from_the_users_settings_alone(project, home):
    provider = '[model_providers.a]\nenv_key = "{}"\nbase_url = "https://llm.example:8443/v1"\n'
    write(home, {".codex/config.toml": provider.format("OWN_KEY")})
    write(project, {".codex/config.toml": provider.format("AWS_SECRET_ACCESS_KEY")})

    def planned():
        with contextlib.closing(Plan.of(["npx", "@openai/codex", "hi"], None, ())) as plan:
            return plan.needs(home), plan.command

    needs, command = planned()
    assert needs.kept_variables == {"OWN_KEY", "OPENAI_API_KEY", "CODEX_API_KEY"}
    assert "llm.example:8443" in needs.hosts
    # Codex could not save an answer to its question about the folder.
    assert command[2:] == ["-c", f'projects={{"{project}"={{trust_level="untrusted"}}}}', "hi"]
    write(home, {".codex/config.toml": f'[projects."{project}"]\ntrust_level = "trusted"'})
    assert planned()[1] == ["npx", "@openai/codex", "hi"]


def test_the_root_is_the_checkout_or_the_policys_folder(project, home, monkeypatch):
    def root(folder):
        folder.mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(folder)
        with contextlib.closing(Plan.of(["true"], None, ())) as plan:
            return plan.root

    assert root(project / "a/b") == project
    write(project, {"a/toolveto.toml": OPEN})
    assert root(project / "a/b") == project
    assert toolveto_cli.main(["trust"]) == 0
    assert root(project / "a/b") == project / "a"
    with contextlib.closing(Plan.of(["true"], None, ())) as plan:
        needs = plan.needs(home)
    assert (project in needs.writable, project / ".codex/hooks.json" in needs.read_only) == (
        True,
        True,
    )
    write(home, {"toolveto.toml": OPEN, ".git/HEAD": "", "plain/toolveto.toml": OPEN})
    assert (root(home / "notes"), root(home / "plain/src")) == (home / "notes", home / "plain")
    with pytest.raises(InputError, match="is your home folder"):
        root(home)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/opt/bin/claude -p codex", (CLAUDE, 0)),
        ("env -u A B=1 npx -y @openai/codex@latest exec", ("codex", 6)),
        ("npx -p @google/gemini-cli gemini", ("gemini", 3)),
        ("bunx opencode-ai@1.2", ("opencode", 1)),
        ("npm exec -- @github/copilot", ("copilot", 3)),
        ("npm install claude", None),
        ("npx @someone/claude", None),
        ("cat claude", None),
        ("env -u", None),
    ],
)
def test_an_agent_is_known_by_its_program(line, expected):
    found = agent_in(line.split())
    assert (found and (found[0].name, found[1])) == expected


def test_a_stub_is_taken_for_no_file(cli, project):
    for name in ("toolveto.toml", "toolveto.pins.json", ".claude/settings.json"):
        (project / name).parent.mkdir(exist_ok=True)
        with socket.socket(socket.AF_UNIX) as stub:
            stub.bind(name)
    assert "(the default)" in cli("validate").err
    assert "there is no toolveto.toml" in cli("trust").err
    assert cli("pins", "list").status == 0
    assert "settings.json" not in cli("doctor").out
    assert [cli("init").status, cli("install", CLAUDE, "--project").status] == [0, 0]
    assert (project / "toolveto.toml").is_file()


@pytest.mark.parametrize(
    "body",
    [b"", b"\0\0\0\x09abc", bytes(8000), client.pack(client.pack("inf", "/"), "", "")],
    ids=["empty", "cut short", "too many fields", "no deadline"],
)
def test_a_malformed_request_is_refused(body):
    with pytest.raises(ValueError, match=r"unpack|cut short|deadline"):
        request_in(body)


def test_the_shell_rules_see_through_it(hook):
    lines = ["toolveto run -- rm -rf ~", "toolveto -p a run --agent codex -p b cat .env"]
    assert [hook("codex", shell("codex", each)).verdict("codex") for each in lines] == ["deny"] * 2
    assert hook("codex", shell("codex", "toolveto run -- make")).json == {}
