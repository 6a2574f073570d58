"""The three commands. Where the hook's own answer is beside the point, a script stands in."""

import json
import shlex
import subprocess
import sysconfig
from pathlib import Path

import attrs
import pytest

import toolveto
from toolveto_cli import main

FILES = {
    "claude-code": (".claude/settings.json", ".claude/settings.json"),
    "codex": (".codex/hooks.json", ".codex/hooks.json"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json"),
    "cursor": (".cursor/hooks.json", ".cursor/hooks.json"),
    "copilot": (".copilot/hooks/toolveto.json", ".github/hooks/toolveto.json"),
}
MOVED = {
    "claude-code": ("CLAUDE_CONFIG_DIR", "settings.json"),
    "codex": ("CODEX_HOME", "hooks.json"),
    "gemini": ("GEMINI_CLI_HOME", ".gemini/settings.json"),
    "copilot": ("COPILOT_HOME", "hooks/toolveto.json"),
}
WELL = "toolveto answers: allow."
DENIAL = {"permissionDecision": "deny", "permissionDecisionReason": WELL}
EVERY_DENIAL = DENIAL | {
    "hookSpecificOutput": DENIAL | {"hookEventName": "PreToolUse"},
    "decision": "deny",
    "reason": WELL,
    "permission": "deny",
    "agent_message": WELL,
    "user_message": WELL,
}
ANSWERING = f"echo '{json.dumps(EVERY_DENIAL)}'; echo '{WELL}' >&2"
POLICY = """
rules = [
  { id = "log", kind = "audit", scope = "*", path = "audit.jsonl" },
  { id = "never", kind = "denylist", scope = "bash", reason = "No shell today." },
  { id = "deploys", kind = "ask", scope = "ci:deploy" },
  { id = "edits", kind = "ask", scope = ["bash", "edit"] },
  { id = "trial", kind = "ask", scope = "read", mode = "shadow" },
  { id = "secrets", kind = "dlp", scope = "*" },
  { id = "outgoing", kind = "dlp", scope = "webfetch", results = "off", args = "redact" },
]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for variable, _ in MOVED.values():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my policy.toml").write_text(POLICY)
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        found = main(shlex.split(line))
        text = "".join(capsys.readouterr())
        assert found == status, text
        return text

    return run


@pytest.fixture
def script(tmp_path_factory, monkeypatch):
    path, real = tmp_path_factory.mktemp("bin") / "toolveto-hook", sysconfig.get_path
    monkeypatch.setattr(
        sysconfig,
        "get_path",
        lambda name, *more, **keys: path.parent if name == "scripts" else real(name, *more, **keys),
    )
    write_script(path.with_name("toolveto-shell"), "")
    return write_script(path, ANSWERING)


def write_script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def hooks_in(path):
    return json.loads(path.read_text())["hooks"]


@pytest.mark.parametrize("host", FILES)
def test_the_real_hook_is_installed_examined_and_removed(run, home, folder, host):
    assert "Installed in" in run(f"install {host} -p 'my policy.toml'")
    path = home / FILES[host][0]
    assert f"{', '.join(hooks_in(path))} answered" in run("doctor")
    log = folder / "audit.jsonl"
    assert not log.exists() or not log.read_text()
    assert "Removed from" in run(f"uninstall {host}")
    assert not path.exists()


def test_the_written_command_enforces_the_policy_from_any_folder(run, home, folder):
    run("install claude-code -p 'my policy.toml'")
    command = hooks_in(home / ".claude/settings.json")["PreToolUse"][0]["hooks"][0]["command"]
    event = {"session_id": "s", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    done = subprocess.run(
        command, shell=True, cwd=home, input=json.dumps(event), capture_output=True, text=True
    )
    assert "No shell today." in done.stdout
    (folder / "my policy.toml").write_text("rules = 3")
    report = run("doctor", 1)
    assert "my policy.toml" in report
    assert "answered" not in report


def test_only_the_last_uninstall_stops_the_resident_process(run, script, monkeypatch):
    stops = []
    monkeypatch.setattr("toolveto_coding_agents._launch.stop_resident", lambda: stops.append(1))
    for line in ("install codex", "install codex --project", "install gemini", "uninstall gemini"):
        run(line)
    assert "Uninstall with --project" in run("uninstall codex")
    assert not stops
    run("uninstall codex --project")
    assert stops == [1]


def test_each_agent_gets_its_own_form(run, home, script):
    for host in FILES:
        run(f"install {host} --timeout 20 -p toolveto:coding-agent")
    claude, codex, gemini, cursor, copilot = (hooks_in(home / own) for own, _ in FILES.values())

    def line(host, event):
        return f"{script} {host} {event} --timeout 20 -p toolveto:coding-agent"

    for host, hooks in (("claude-code", claude), ("codex", codex)):
        entry = {"type": "command", "command": line(host, "PreToolUse"), "timeout": 20}
        assert hooks["PreToolUse"] == [{"matcher": "*", "hooks": [entry | {"onFailure": "block"}]}]
        assert hooks["Stop"] == [{"hooks": [entry | {"command": line(host, "Stop")}]}]
    assert list(claude) == ["PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"]
    assert list(gemini) == ["BeforeTool", "AfterTool", "AfterAgent"]
    assert gemini["BeforeTool"][0]["hooks"][0]["timeout"] == 20_000
    deferring = line("cursor", "preToolUse") + " --defer-asks"
    assert cursor["preToolUse"] == [{"command": deferring, "timeout": 20, "failClosed": True}]
    assert json.dumps(cursor).count("--defer-asks") == 1
    assert {"beforeShellExecution", "beforeMCPExecution", "beforeReadFile"} < cursor.keys()
    text = line("copilot", "agentStop")
    assert copilot["agentStop"] == [
        {"type": "command", "bash": text, "powershell": text, "timeoutSec": 20}
    ]


@pytest.mark.parametrize("host", FILES)
def test_a_projects_settings_are_its_own(run, home, folder, script, host):
    run(f"install {host} --project")
    assert hooks_in(folder / FILES[host][1])
    assert not (home / FILES[host][0]).exists()
    assert "answered" in run(f"doctor {host}")


@pytest.mark.parametrize("host", MOVED)
def test_a_moved_config_folder_is_followed(run, folder, script, monkeypatch, host):
    variable, file = MOVED[host]
    monkeypatch.setenv(variable, str(folder / "moved"))
    run(f"install {host}")
    assert hooks_in(folder / "moved" / file)


def test_dry_runs_and_repeats_write_nothing(run, home, script):
    original = '{\n    "model": "\u202em"\n}\n'
    path = write(home / ".claude/settings.json", original)
    assert '\n+    "hooks": {\n' in (diff := run("install claude-code --dry-run"))
    assert "\u202e" not in diff
    assert path.read_text() == original
    run("install claude-code")
    written = path.stat().st_ino, path.read_text()
    assert "Already installed" in run("install claude-code")
    assert '\n-    "hooks": {\n' in run("uninstall claude-code --dry-run")
    assert (path.stat().st_ino, path.read_text()) == written
    run("uninstall claude-code")
    assert "Not installed" in run("uninstall claude-code")
    assert path.read_text() == original


def test_a_change_of_policy_that_may_be_unmeant_is_pointed_out(run, script, monkeypatch):
    run("install codex -p 'my policy.toml'")
    assert "no longer use" in run("install codex")
    monkeypatch.setenv("TOOLVETO_POLICY", "my policy.toml")
    assert "may not have TOOLVETO_POLICY" in run("install codex")


@pytest.mark.parametrize(
    ("host", "text", "words"),
    [
        ("claude-code", '{"a": 1,}', "not valid JSON"),
        ("claude-code", '{"a": 1, "a": 2}', "'a' twice"),
        ("claude-code", "{} // Mine.", "has comments"),
        ("claude-code", "[]", "holds a list"),
        ("claude-code", '{"hooks": null}', "hooks is null"),
        ("codex", '{"hooks": {"Stop": {}}}', "hooks.Stop is an object. Make it a list"),
        ("gemini", '{"hooks": {"AfterTool": [{}]}}', "hooks.AfterTool[0].hooks is null"),
        ("cursor", '{"hooks": {"stop": ["x"]}}', "hooks.stop[0] is text"),
        ("cursor", '{"version": 2}', "version other than 1"),
    ],
)
def test_settings_that_cannot_be_merged_are_refused(run, home, script, host, text, words):
    path = write(home / FILES[host][0], text)
    message = run(f"install {host}", 2)
    assert f"{path}: " in message
    assert words in message
    assert path.read_text() == text


def test_a_policy_that_does_not_load_is_not_installed(run, home, folder, script):
    write(folder / "toolveto.toml", "rules = 3")
    assert "toolveto.toml" in run("install codex", 2)
    assert not (home / ".codex").exists()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("echo 'No module named x' >&2; exit 2", "exited with 2: No module named x"),
        ("echo hello", "did not answer with a JSON object"),
        ("echo '{}'", "did not answer with a denial"),
        (f"echo '{json.dumps(DENIAL)}'", "did not answer with a denial"),
        (ANSWERING.replace(WELL, "The store is down."), "failed: The store is down."),
    ],
)
def test_a_hook_that_does_not_answer_is_reported_and_not_installed(run, home, script, body, words):
    run("install claude-code")
    write_script(script, body)
    assert words in run("doctor", 1)
    assert words in run("install codex", 2)
    assert not (home / ".codex").exists()


def test_a_slow_hook_is_broken(run, home, script):
    run("install codex")
    path = home / ".codex/hooks.json"
    path.write_text(path.read_text().replace("Stop --timeout 60", "Stop --timeout 1"))
    write_script(script, f'[ "$2" = Stop ] && exec sleep 30; {ANSWERING}')
    assert "Stop gave no answer in 1 s" in run("doctor", 1)


@pytest.mark.parametrize(
    ("host", "old", "new", "words"),
    [
        ("claude-code", '"PostToolUseFailure"', '"Other"', "PostToolUseFailure has no hook"),
        ("claude-code", '"block"', '"ignore"', "PreToolUse lacks the fail-closed"),
        ("claude-code", '"*"', '"Bash"', "PreToolUse has a matcher"),
        ("claude-code", '"timeout"', '"async": true, "timeout"', "PreToolUse sets async"),
        ("claude-code", '"timeout": 60', '"timeout": 5', "may answer too late"),
        ("claude-code", " --timeout 60", "", "needs both"),
        ("claude-code", "/toolveto-hook", "/old/toolveto-hook", "is gone"),
        ("claude-code", "code PreToolUse", "code Stop", "runs the command for Stop"),
        ("claude-code", "--timeout 60", "--timeout 60 -p a.toml", "relative path"),
        ("claude-code", "{", "{,", "not valid JSON"),
        ("gemini", "60000", "60", "may answer too late"),
        ("cursor", "true", "false", "lacks the fail-closed setting of failClosed"),
        ("cursor", " --defer-asks", "", "lacks --defer-asks"),
        ("copilot", '"version": 1,', "", "states no version"),
    ],
)
def test_an_altered_hook_is_broken(run, home, script, host, old, new, words):
    run(f"install {host}")
    path = home / FILES[host][0]
    path.write_text(path.read_text().replace(old, new, 1))
    assert words in run("doctor", 1)
    if words != "not valid JSON":
        run(f"install {host}")
        run("doctor")


@pytest.mark.parametrize(
    ("host", "file", "text", "words"),
    [
        ("claude-code", ".claude/settings.local.json", '{"disableAllHooks": true}', "disableAll"),
        ("copilot", ".github/copilot/settings.json", '{"disableAllHooks": true}', "disableAll"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "enabled is"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["toolveto"]}}', "lists"),
        ("codex", ".codex/config.toml", "features.hooks = false", "features.hooks is false"),
    ],
)
def test_a_switch_elsewhere_is_found(run, folder, script, host, file, text, words):
    write(folder / file, text)
    assert words in run(f"install {host}")
    assert words in run("doctor", 1)


def test_codex_must_be_told_to_trust_the_hooks(run, home, script):
    assert "no trust in PreToolUse, PostToolUse, Stop" in run("install codex")
    record = f'[hooks.state."{home}/.codex/hooks.json:pre_tool_use:0:0"]\ntrusted_hash = "x"\n'
    record = (home / ".codex/config.toml").read_text() + record
    write(home / ".codex/config.toml", record)
    assert "no trust in PostToolUse, Stop" in run("doctor")
    write(home / ".codex/config.toml", record + "enabled = false")
    assert "PreToolUse is off" in run("doctor", 1)


def test_limits_name_the_rules_that_they_touch(run, folder, script):
    run("install cursor -p 'my policy.toml'")
    lines = [line.split(maxsplit=1) for line in run("doctor").splitlines()]
    assert ["policy", str(folder / "my policy.toml")] in lines
    warnings = [text for label, text in lines if label == "warning"]
    affected = [text.partition("Affects: ")[2] for text in warnings]
    assert affected == ["edits.", "secrets.", "deploys.", "outgoing."]
    assert "Only MCP results" in warnings[1]


def test_a_rule_that_names_an_mcp_tool_without_its_server_gets_no_warning(run, folder, script):
    rules = [{"id": "bare", "kind": "denylist", "scope": "drop_table"}]
    write(folder / "p.json", json.dumps({"rules": rules}))
    run("install claude-code -p p.json")
    report = run("doctor")
    assert ("p.json" in report, "Affects" in report) == (True, False)


@pytest.mark.parametrize(
    ("said", "affected"),
    [({}, 2), ({"results": "keeps"}, 1), ({"results": "keeps", "verdicts": ("deny",)}, 0)],
)
def test_another_packages_kind_is_affected_unless_its_profile_says_otherwise(
    run, folder, script, monkeypatch, said, affected
):
    @attrs.frozen
    class Theirs:
        profile = toolveto.Profile(**said)

        @toolveto.hookimpl
        def pre_tool(self): ...

        @toolveto.hookimpl
        def post_tool(self): ...

    monkeypatch.setattr(toolveto.catalog.kinds, "load", lambda name: Theirs)
    write(folder / "p.json", json.dumps({"rules": [{"id": "x", "kind": "theirs", "scope": "*"}]}))
    run("install codex -p p.json")
    assert run("doctor").count("Affects: x.") == affected


def test_a_cloned_project_cannot_choose_what_the_doctor_runs(run, folder, script):
    run("install codex --project")
    theirs = write_script(folder / "toolveto-hook", f"touch ran; {ANSWERING}")
    path = folder / ".codex/hooks.json"
    path.write_text(path.read_text().replace(str(script), str(theirs)))
    assert "--trust-project" in run("doctor")
    assert not Path("ran").exists()
    run("doctor --trust-project")
    assert Path("ran").exists()


def test_having_no_hook_fails_only_for_a_named_agent(run):
    assert "No hook is installed" in run("doctor")
    assert "toolveto install gemini" in run("doctor gemini", 1)
