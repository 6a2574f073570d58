"""Output that no hook can replace, in the real agents."""

import json
import secrets
import string

import pytest

from real_agents import Finish, Mcp, Meanwhile, Project, Raw, Shell, Write

pytestmark = pytest.mark.slow

TOKEN = "ghp_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(36))
REDACTED = "GH_TOKEN=[REDACTED"

POLICY = """
[[rules]]
kind = "dlp"
scope = "*"
detect = ["secrets"]

[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "contains", value = "touch denied" }
reason = "That command is forbidden."

[[rules]]
kind = "stop-gate"
since.scope = "write"
needs.scope = "bash"
needs.matcher = { param_path = "command", op = "shell", value = "test -e" }
reason = "Test it first."

[[rules]]
kind = "audit"
scope = "*"
path = "../audit.jsonl"
"""


def skill(name, command):
    head = f"---\nname: {name}\ndescription: A skill.\nallowed-tools: Bash\n---\n"
    return {f".claude/skills/{name}/SKILL.md": f"{head}It printed: !`{command}`\n"}


@pytest.fixture
def project_for(tmp_path):
    def project_for(driver, **files):
        files = {"token.txt": f"GH_TOKEN={TOKEN}\n", "sub/empty": "", **files}
        return Project(driver, tmp_path, policy=POLICY, files=files)

    return project_for


def logged(project, tool):
    lines = (project.root / "audit.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if str(record["tool"]).endswith(tool)]


def script(*calls):
    lines = (f"text(await tools.exec_command({json.dumps(call)}));" for call in calls)
    return Raw("exec", "\n".join(lines))


def test_claude_code_gets_no_secret_from_a_failed_or_background_command(project_for):
    project = project_for("claude-code")
    project.environment["SHELL"] = "/bin/sh"  # Claude Code finds a zsh or a bash of its own.
    watch = {"command": "sed s/^/watched:/ token.txt", "description": "Watch", "timeout_ms": 9000}
    run = project.run(
        failed := Shell("grep -r GH_TOKEN . nosuchdir"),
        Raw("Monitor", watch),
        Raw("Bash", {"command": "sed s/^/behind:/ token.txt", "run_in_background": True}),
        Shell("(sleep 1; sed s/^/later:/ token.txt) &"),
        Shell("cd sub && sleep 2"),
        moved := Shell("[[ -n $BASH$ZSH_NAME ]] && pwd"),
        saved := Shell(f"grep -rhE '(behind|later):' {project.root}/tmp | cut -c-40 | sed s/=/-/"),
    )
    assert TOKEN[4:14] not in run.sent
    assert run.result(failed).startswith("Exit code 2")
    assert REDACTED in run.result(failed)
    assert f"watched:{REDACTED}" in run.sent
    assert "behind:GH_TOKEN-[REDACTED" in run.result(saved)
    assert str(run.folder / "sub") in run.result(moved)


def test_claude_code_judges_and_redacts_the_commands_in_a_skill(project_for):
    project = project_for(
        "claude-code", **skill("bad", "touch denied"), **skill("good", "cat 'token.txt'")
    )
    run = project.run(bad := Raw("Skill", {"skill": "bad"}), Raw("Skill", {"skill": "good"}))
    assert not run.has("denied")
    assert "That command is forbidden." in run.result(bad)
    assert f"It printed: {REDACTED}" in run.sent
    assert TOKEN not in run.sent


def as_a_teammate(driver, root, **files):
    """A project whose committed hooks are all that there is of the installation."""
    files = {"token.txt": f"GH_TOKEN={TOKEN}\n", **files}
    project = Project(driver, root, policy=POLICY, files=files, install=None)
    own = project.home / ".codex/config.toml"
    before = own.read_text() if own.exists() else None
    project.install("--project", trust=False)
    project.shell("git clean -fX; rm -rf ~/.codex/toolveto ~/.local/share/toolveto/bin", check=True)
    if before:
        own.write_text(before)
    project.driver.trust_hooks()
    return project


def test_a_projects_hooks_bring_claude_code_its_filter(tmp_path):
    project = as_a_teammate("claude-code", tmp_path, **skill("bad", "touch denied"))
    run = project.run(failed := Shell("cat token.txt; exit 3"), Raw("Skill", {"skill": "bad"}))
    assert REDACTED in run.result(failed)
    assert not run.has("denied")
    assert "settings.local" not in project.shell("git status --short -uall").stdout
    run = project.run(failed := Mcp("fail", {"path": "token.txt"}))
    assert REDACTED in run.result(failed)


def test_a_projects_hooks_bring_codex_its_filter_for_the_next_session(tmp_path):
    project = as_a_teammate("codex", tmp_path)
    project.run(Shell("true"))
    run = project.run(running := script({"cmd": "cat token.txt; sleep 9", "yield_time_ms": 2000}))
    assert REDACTED in run.result(running)
    assert TOKEN not in run.sent


def test_claude_code_still_runs_the_users_own_prefix(tmp_path):
    project = Project("claude-code", tmp_path, files={"token.txt": TOKEN}, install=None)
    prefix = project.home / "my prefix"
    prefix.write_text('#!/bin/sh\nexport CAME_BY=mine\nexec bash -c "$1"\n')
    prefix.chmod(0o755)
    settings = {"env": {"CLAUDE_CODE_SHELL_PREFIX": str(prefix)}}
    project.driver.write_settings(".claude/settings.json", settings)
    project.install()
    run = project.run(failed := Shell("echo $CAME_BY; cat token.txt; exit 3"))
    assert "Exit code 3\nmine\n[REDACTED" in run.result(failed)


@pytest.mark.parametrize("driver", ["claude-code", "codex", "codex-direct"])
def test_an_mcp_result_is_redacted_and_logged_once(driver, project_for):
    project = project_for(driver)
    run = project.run(
        failed := Mcp("fail", {"path": "token.txt"}), shown := Mcp("show", {"path": "token.txt"})
    )
    assert TOKEN not in run.sent
    assert REDACTED in run.result(failed)
    assert REDACTED in run.result(shown)
    assert "Script failed" not in run.sent
    assert len(logged(project, ":fail")) == len(logged(project, ":show")) == 2


@pytest.mark.parametrize("driver", ["codex", "codex-direct"])
def test_codex_gets_no_secret_from_a_running_command(driver, project_for):
    run = project_for(driver).run(running := Shell("cat token.txt; sleep 14"))
    assert REDACTED in run.result(running)
    assert TOKEN not in run.sent


def test_codexs_filter_fails_closed_in_the_sandbox_if_the_resident_leaves(project_for):
    command = "until [ -e go ]; do sleep .1; done; cat token.txt"
    call = json.dumps({"cmd": command, "yield_time_ms": 250})
    leave = "from toolveto_coding_agents._launch import stop_resident; stop_resident()"
    poll = '{session_id: load("id"), chars: "", yield_time_ms: 25000}'
    run = project_for("codex").run(
        Raw("exec", f'store("id", (await tools.exec_command({call})).session_id)'),
        Meanwhile(f"python -c '{leave}'; sleep 3; touch go"),
        rest := Raw("exec", f"text(await tools.write_stdin({poll}))"),
    )
    assert '"exit_code":0' in run.result(rest)
    # The sandbox lets the filter write its state only if the test runs under /tmp.
    assert "It was withheld." in run.result(rest) or REDACTED in run.result(rest)
    assert TOKEN not in run.sent


@pytest.mark.parametrize("sandbox", ["workspace-write", "read-only"])
def test_a_redaction_does_not_end_codexs_script(sandbox, project_for):
    project = project_for("codex")
    command = project.driver.command
    project.driver.command = lambda prompt: [
        sandbox if word == "workspace-write" else word for word in command(prompt)
    ]
    calls = [
        {"cmd": "cat token.txt; exit 3"},
        {"cmd": "cat token.txt; exit 4", "login": False},
        {"cmd": "cat token.txt; exit 5", "shell": "/bin/sh"},
        {"cmd": 'echo "last, with [$BASH_ENV$ZDOTDIR]"'},
    ]
    run = project.run(all_four := script(*calls))
    result = run.result(all_four)
    assert result.count(REDACTED) == 3
    assert all(f'"exit_code":{status}' in result for status in (3, 4, 5))
    assert "last, with []" in result
    assert TOKEN not in run.sent


def test_codex_still_applies_its_own_rules_to_a_filtered_command(project_for):
    project = project_for("codex")
    rules = project.home / ".codex/rules/own.rules"
    rules.parent.mkdir()
    rules.write_text('prefix_rule(pattern=["touch", "own"], decision="forbidden")\n')
    run = project.run(Shell("touch own"), Shell("touch other"))
    assert (run.has("own"), run.has("other")) == (False, True)


def test_what_codex_types_into_a_shell_is_judged(project_for):
    typing = """
        const shell = await tools.exec_command({cmd: "bash --norc", tty: true, yield_time_ms: 500});
        const lines = ["touch den", "ied\\n", "touch allowed; cat token.txt\\n", "exit 7\\n"];
        for (const chars of lines)
          text(await tools.write_stdin({session_id: shell.session_id, chars, yield_time_ms: 1500}));
    """
    run = project_for("codex").run(typed := Raw("exec", typing))
    assert (run.has("denied"), run.has("allowed")) == (False, True)
    assert "That command is forbidden." in run.result(typed)
    assert REDACTED in run.result(typed)
    assert '"exit_code":7' in run.result(typed)
    assert TOKEN not in run.sent


def test_what_codex_types_is_judged_in_the_shells_folder(tmp_path):
    rule = '"shell_path", value = "sub/key" }\non_opaque = "ignore"'
    policy = POLICY.replace('"contains", value = "touch denied" }', rule)
    project = Project("codex", tmp_path, policy=policy, files={"sub/key": "made-up value\n"})
    typing = """
        const shell = await tools.exec_command({cmd: "bash --norc", tty: true, yield_time_ms: 500});
        for (const chars of ["cd sub\\n", "touch allowed\\n", "cat key\\n"])
          text(await tools.write_stdin({session_id: shell.session_id, chars, yield_time_ms: 1000}));
    """
    run = project.run(typed := Raw("exec", typing))
    assert run.has("sub/allowed"), run.result(typed)
    assert "That command is forbidden." in run.result(typed)
    assert "made-up value" not in run.sent


@pytest.mark.parametrize(
    ("options", "call"),
    [(["--ephemeral"], {}), ([], {"shell": "/bin/sh", "login": False})],
    ids=["from the filter", "from the transcript"],
)
def test_codexs_exit_status_is_recovered(options, call, project_for):
    run = project_for("codex").run(
        Write("made", "text\n"),
        script({"cmd": "test -e absent", **call}),
        Finish(),
        passing := script({"cmd": "test -e made", **call}),
        Finish(),
        needless := Finish(),
        options=options,
    )
    assert run.reached(passing)
    assert not run.reached(needless)


def test_copilot_still_reads_a_background_command_with_no_hook(tmp_path):
    """A stated limit. When this fails, Copilot has changed, and the limit can go."""
    policy = '[[rules]]\nkind = "dlp"\nscope = "*"\npatterns = { code = "zq-[0-9]{4}" }\n'
    project = Project("copilot", tmp_path, policy=policy, files={"code": "zq-1234\n"})
    behind = {"command": "sleep 1; cat code", "description": "Wait", "mode": "async"}
    run = project.run(Raw("bash", behind), waited := Shell("sleep 3; cat code"))
    assert "[REDACTED:code]" in run.result(waited)
    assert "zq-1234" in run.sent
    assert "background command" in project.shell("toolveto doctor copilot").stdout
