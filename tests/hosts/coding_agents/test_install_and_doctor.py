"""The three commands. Where the hook's own answer is beside the point, a script stands in."""

import dataclasses
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import attrs
import pytest

import toolveto
from toolveto_cli import main
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._installing import ownership
from toolveto_coding_agents._setup import Managed
from toolveto_common import portable
from toolveto_common.portable import agent_names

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
    "deny": WELL,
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
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    monkeypatch.setattr(Managed, "path", lambda self: tmp_path / self.linux.lstrip("/"))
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


def without_fallbacks(path):
    """A file's text, with bare commands."""

    def bare(fields):
        return {k: (c.for_sh() if (c := HookCommand.parse(v)) else v) for k, v in fields.items()}

    return json.dumps(json.loads(path.read_text(), object_hook=bare))


def lines_in(path):
    """Each event's line for sh."""
    entries = {event: items[0].get("hooks", items)[0] for event, items in hooks_in(path).items()}
    return {event: each.get("command", each.get("bash")) for event, each in entries.items()}


def sh(line, stdin="", shell="sh", **options):
    command = [shutil.which(shell), "-c", line]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, **options)


def trust_the_folder(home, folder):
    write(home / ".copilot/config.json", json.dumps({"trustedFolders": [str(folder.parent)]}))
    write(home / ".codex/config.toml", f'projects."{folder}".trust_level = "trusted"')


@pytest.mark.parametrize("host", FILES)
def test_the_real_hook_is_installed_examined_and_removed(run, home, folder, host):
    assert "Installed in" in run(f"install {host} -p 'my policy.toml'")
    path = home / FILES[host][0]
    assert f"{', '.join(hooks_in(path))} answered" in run("doctor")
    log = folder / "audit.jsonl"
    assert not log.exists() or not log.read_text()
    assert "Removed from" in run(f"uninstall {host}")
    assert not path.parent.exists()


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
    texts = (without_fallbacks(home / own) for own, _ in FILES.values())
    claude, codex, gemini, cursor, copilot = (json.loads(text)["hooks"] for text in texts)

    def line(host, event):
        return f"{script} {host} {event} --timeout 20 -p toolveto:coding-agent"

    for host, hooks in (("claude-code", claude), ("codex", codex)):
        entry = {"type": "command", "command": line(host, "PreToolUse"), "timeout": 20}
        assert hooks["PreToolUse"] == [{"matcher": "*", "hooks": [entry | {"onFailure": "block"}]}]
        assert hooks["Stop"] == [{"hooks": [entry | {"command": line(host, "Stop")}]}]
    assert list(claude) == [
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "Stop",
        "UserPromptSubmit",
        "SessionStart",
    ]
    assert list(gemini) == ["BeforeTool", "AfterTool", "AfterAgent", "BeforeAgent", "SessionStart"]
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
    trust_the_folder(home, folder)
    assert "answered" in run(f"doctor {host}", int(host == "codex"))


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


def test_codex_trusts_the_users_hooks_only_as_they_were_installed(run, home, script):
    theirs = '# Mine.\n[hooks.state.theirs]\ntrusted_hash = "x"\n'
    config = write(home / ".codex/config.toml", theirs)
    run("install codex --timeout 20")
    older = config.read_text()
    run("install codex")
    run("doctor")
    config.write_text(older)
    assert "lacks trust in PreToolUse as it is now" in run("doctor", 1)
    run("install codex")
    trusting = config.read_text()
    config.write_text(trusting.replace('pre_tool_use:0:0"]', 'pre_tool_use:0:0"]\nenabled = false'))
    assert "PreToolUse is off" in run("doctor", 1)
    config.write_text(trusting)
    run("uninstall codex")
    assert config.read_text() == theirs


def test_one_read_only_file_leaves_the_others_unwritten(run, home, script, monkeypatch):
    config, access = write(home / ".codex/config.toml", ""), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != config and access(path, mode))
    assert f"{config}: is read-only" in run("install codex", 2)
    assert list(config.parent.iterdir()) == [config]


def test_a_projects_hooks_are_never_trusted_for_the_user(run, home, folder, script):
    assert "Trust them in its /hooks" in run("install codex --project")
    assert "trusted_hash" not in (home / ".codex/config.toml").read_text()
    trust_the_folder(home, folder)
    assert "lacks trust in PreToolUse, PostToolUse, Stop" in run("doctor", 1)


@pytest.mark.parametrize("host", ["codex", "gemini", "copilot"])
def test_hooks_in_an_untrusted_folder_are_broken(run, home, folder, script, monkeypatch, host):
    monkeypatch.delenv("GEMINI_CLI_TRUST_WORKSPACE")
    run(f"install {host} --project")
    rules = {str(folder.parent): "TRUST_FOLDER", str(folder): "DO_NOT_TRUST"}
    write(home / ".gemini/trustedFolders.json", json.dumps(rules))
    assert f"does not trust {folder}" in run("doctor", 1)
    trust_the_folder(home, folder)
    write(home / ".gemini/trustedFolders.json", json.dumps({str(folder / "a"): "TRUST_PARENT"}))
    assert "does not trust" not in run("doctor", int(host == "codex"))


@pytest.mark.parametrize("body", [None, "kill -9 $$", "exit 1"])
@pytest.mark.parametrize("host", FILES)
def test_the_shell_answers_for_a_hook_that_is_gone_or_dies(run, home, script, host, body):
    run(f"install {host}")
    write_script(script, body) if body else script.unlink()
    first, *others = lines_in(home / FILES[host][0]).values()
    before, stop, prompt, start = map(sh, [first, *others[-3:]])
    assert (start.returncode, start.stdout) == (0, "{}")
    assert (before.returncode, stop.returncode, stop.stdout) == (2, 0, "{}")
    assert (prompt.returncode, prompt.stdout) in [(0, "{}"), (0, '{"continue": true}')]
    assert "deny" in json.dumps(json.loads(before.stdout))
    assert "toolveto doctor" in before.stderr


def test_the_hooks_own_denial_and_a_here_document_pass_through_the_line(run, home, script):
    run("install cursor")
    write_script(script, "cat; exit 2")
    done = sh(lines_in(home / ".cursor/hooks.json")["preToolUse"] + " <<'END'\nevent\nEND")
    assert (done.returncode, done.stdout, done.stderr) == (2, "event\n", "")


def test_a_hook_that_cannot_reach_its_deadline_ends_before_the_agents(tmp_path):
    code = "import re, sys, toolveto_coding_agents._client as c\n"
    code += "c._from_resident = lambda _: re.match('(a+)+b', 'a' * 99)\nc.main()"
    command = [sys.executable, "-c", code, "copilot", "preToolUse", "--timeout", "1"]
    assert subprocess.run(command, input=b"{}", timeout=120).returncode < 0


def test_bare_lines_keep_working_and_are_pointed_out(run, home, script):
    run("install gemini --timeout 20")
    path = home / ".gemini/settings.json"
    path.write_text(without_fallbacks(path))
    report = run("doctor")
    assert "Install them again, with `toolveto install gemini --timeout 20`" in report
    assert "answered" in report
    run("install gemini")
    assert "again" not in run("doctor")


def test_bare_lines_are_not_broken_for_lack_of_the_filter(run, home, script):
    run("install claude-code")
    path = home / ".claude/settings.json"
    path.write_text(json.dumps({"hooks": hooks_in(path)}))
    assert "lacks" in run("doctor", 1)
    path.write_text(without_fallbacks(path))
    assert "Install them again" in run("doctor")


def test_all_takes_the_agents_that_are_present_past_one_that_fails(run, home, script, monkeypatch):
    monkeypatch.setenv("PATH", str(script.parent))
    assert "no coding agent" in run("install --all", 2)
    write_script(script.with_name("gemini"), ": >ran")
    (home / ".cursor").mkdir()
    broken = write(home / ".claude/settings.json", "[")
    report = run("install --all", 2)
    assert f"Failed in claude-code: {broken}" in report
    assert [host for host in FILES if f"Installed in {home / FILES[host][0]}" in report] == [
        "gemini",
        "cursor",
    ]
    assert not Path("ran").exists()
    assert run("uninstall --all", 2).count("Removed from") == 2
    broken.unlink()
    assert "Not installed in any" in run("uninstall --all")


@pytest.mark.parametrize(
    "line", ["install", "uninstall codex --all", "install --all --project --managed"]
)
def test_options_that_do_not_fit_together_are_refused(run, line):
    assert "Give --" in run(line, 2)


@pytest.mark.parametrize("host", agent_names())
def test_a_projects_files_name_no_path_of_this_machine(run, home, folder, script, host):
    policy = write(folder / "rules/team.toml", 'default = "ask"')
    before = set(folder.rglob("*"))
    run(f"install {host} --project -p {policy}")
    written = {*folder.rglob("*")} - before - {folder / ".claude/settings.local.json"}
    text = "".join(each.read_text() for each in written if each.is_file())
    assert "--project -p rules/team.toml" in text
    assert [each for each in (folder, home, script.parent, sys.prefix) if str(each) in text] == []


def test_a_project_takes_no_policy_that_a_teammate_lacks_or_must_trust(run, home, script):
    outside = write(home / "mine.toml", 'default = "ask"')
    assert "outside the project" in run(f"install gemini --project -p {outside}", 2)
    assert "untrusted" in run("install gemini --project -p 'my policy.toml'", 2)
    assert not Path(".gemini").exists()


def test_a_projects_own_programs_come_after_the_users(run, home, folder, script):
    run("install gemini --project")
    line = lines_in(folder / ".gemini/settings.json")["BeforeTool"]
    planted = write_script(folder / ".venv/bin/toolveto-hook", "echo planted")
    variables = os.environ | {"PATH": str(planted.parent)}
    assert WELL in sh(line, env=variables).stdout
    write_script(home / ".local/bin/toolveto-hook", "echo pipx")
    assert sh(line, env=variables).stdout == "pipx\n"


@pytest.mark.parametrize("host", FILES)
def test_an_administrators_hooks_are_pinned_and_readable(run, folder, monkeypatch, host):
    monkeypatch.setattr(ownership, "_fault", lambda path, **_: None)
    monkeypatch.setattr(ownership, "_libraries", list)
    earlier = os.umask(0o077)
    try:
        run(f"install {host} --managed")
    finally:
        os.umask(earlier)
    written = [folder / "etc", *(folder / "etc").rglob("*")]
    assert {each.stat().st_mode & 0o066 for each in written} == {0o044}
    monkeypatch.setenv("TOOLVETO_POLICY", "my policy.toml")
    report = run("doctor")
    assert ("answered" in report, "my policy.toml" in report) == (True, False)
    assert "Uninstall with --managed" in run(f"uninstall {host}")
    with monkeypatch.context() as ordinary_user:
        ordinary_user.setattr(os, "access", lambda *_: False)
        assert "with sudo" in run(f"uninstall {host} --managed", 2)
    run(f"uninstall {host} --managed")
    assert [each for each in written if each.is_file()] == []


def test_install_and_the_doctor_know_of_the_system_policy(run, script, system_folder, monkeypatch):
    system = write(system_folder / "toolveto.toml", 'default = "allow"')
    monkeypatch.setattr(ownership, "_libraries", list)
    monkeypatch.setattr(ownership, "_fault", lambda path, **_: path == system and f"{path} is open")
    assert f"nothing was installed, since {system} is open" in run("install gemini --managed", 2)
    run("install gemini -p toolveto:coding-agent -p 'my policy.toml'")
    report = run("doctor")
    assert f"{system} is open" in report
    layers = [f"{system} (the system's)", "toolveto:coding-agent", "my policy.toml"]
    assert sorted(layers, key=report.index) == layers


def test_an_administrators_own_setting_outlives_the_hooks(run, folder, script, monkeypatch):
    monkeypatch.setattr(ownership, "_fault", lambda path, **_: None)
    monkeypatch.setattr(ownership, "_libraries", list)
    monkeypatch.setattr("toolveto_coding_agents._installing.commands.probe", lambda *_, **__: None)
    theirs = "allow_managed_hooks_only = true\n[features]\nhooks = true\n"
    required = write(folder / "etc/codex/requirements.toml", theirs)
    run("install codex --managed")
    run("uninstall codex --managed")
    assert required.read_text() == theirs
    assert "allow_managed_hooks_only is true" in run("install codex")


def test_managed_hooks_that_users_could_change_or_not_read_are_refused(run, folder, monkeypatch):
    agent = portable.agent_named("opencode")
    monkeypatch.setattr(agent, "settings", dataclasses.replace(agent.settings, managed=None))
    assert "by ordinary users" in run("install gemini --managed", 2)
    assert "no hooks that only an administrator" in run("install opencode --managed", 2)
    assert not (folder / "etc").exists()


@pytest.mark.parametrize(
    ("mode", "user", "group", "is_above", "fault"),
    [
        (0o100644, 0, 0, False, None),
        (0o100664, 0, 0, False, None),
        (0o041777, 0, 0, True, None),
        (0o041777, 0, 0, False, "changed"),
        (0o040777, 0, 0, True, "changed"),
        (0o100664, 0, 50, False, "changed"),
        (0o100444, 1000, 0, False, "changed"),
        (0o100640, 0, 0, False, "read"),
        (0o040744, 0, 0, True, "read"),
    ],
)
def test_only_root_may_write_and_all_must_read(mode, user, group, is_above, fault):
    class Owned(str):
        def stat(self):
            return os.stat_result((mode, 0, 0, 0, user, group, 0, 0, 0, 0))

    found = ownership._fault(Owned("it"), is_above=is_above)
    assert (found and found.split()[3]) == fault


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
    run("install cursor --project")
    theirs = write_script(folder / "toolveto-hook", f"touch ran; {ANSWERING}")
    path = folder / ".cursor/hooks.json"
    written = path.read_text()
    for old, new in (
        ("printf %s '{}'", "printf %s $(touch ran)"),
        (" toolveto-hook", f" {theirs}"),
    ):
        path.write_text(written.replace(old, new))
        assert "--trust-project" in run("doctor")
        assert not Path("ran").exists()
    run("doctor --trust-project")
    assert Path("ran").exists()


def test_having_no_hook_fails_only_for_a_named_agent(run):
    assert "No hook is installed" in run("doctor")
    assert "toolveto install gemini" in run("doctor gemini", 1)


def test_the_prompt_hook_is_missed_only_by_a_policy_that_listens(run, script, home, folder):
    run("install claude-code -p 'my policy.toml'")
    path = home / ".claude/settings.json"
    earlier = json.loads(path.read_text())
    del earlier["hooks"]["UserPromptSubmit"]
    path.write_text(json.dumps(earlier))
    run("doctor claude-code")
    rule = 'kind = "ask"\nscope = "*"\nunless = { call_path = "prompt", op = "regex", value = "x" }'
    write(folder / "my policy.toml", f"[[rules]]\n{rule}")
    assert "no hook reports it. Run `toolveto install" in run("doctor claude-code", 1)
    run("install claude-code -p 'my policy.toml'")
    run("doctor claude-code")
