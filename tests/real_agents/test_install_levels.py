"""What `install` writes, at each level, as the real agents take it."""

import json
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from real_agents import Project, Read, Shell, Write

pytestmark = pytest.mark.slow

AGENTS = ["claude-code", "codex", "gemini", "copilot", "opencode"]
POLICY = """
[[rules]]
id = "no-forbidden"
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "contains", value = "forbidden" }
reason = "The team forbids this."

[[rules]]
kind = "quota"
scope = "bash"
max = 2
"""


def trust_folder(project):
    """Say yes where the agent would ask. The other drivers have seen to it."""
    if project.driver.agent == "copilot":
        trusted = {"trustedFolders": [str(project.folder)]}
        project.driver.write_settings(".copilot/config.json", trusted)
    project.driver.trust_hooks()


def assert_enforced(project, **options):
    """The quota lets exactly two commands run, so none was counted twice."""
    denied = Shell("touch forbidden")
    run = project.run(Shell("touch a"), denied, Shell("touch b"), Shell("touch c"), **options)
    assert "The team forbids this." in run.result(denied)
    assert [name for name in ("forbidden", "a", "b", "c") if run.has(name)] == ["a", "b"]


@pytest.mark.parametrize("is_moved", [False, True])
def test_install_records_the_trust_that_codex_itself_would(tmp_path, is_moved):
    project = Project("codex", tmp_path / "zoë", install=None)
    config = project.home / ".codex/config.toml"
    if is_moved:
        (project.home / "link").symlink_to(config.parent)
        project.environment["CODEX_HOME"] = str(project.home / "link")
    project.install(trust=False)
    recorded = tomllib.loads(config.read_text())["hooks"]["state"]
    project.driver.trust_hooks()
    assert recorded == tomllib.loads(config.read_text())["hooks"]["state"]
    assert project.shell("toolveto doctor codex").returncode == 0

    hooks = config.with_name("hooks.json")
    hooks.write_text(hooks.read_text().replace('"timeout": 60', '"timeout": 61'))
    assert "Codex skips that hook" in project.shell("toolveto doctor codex").stdout
    project.driver.trust_hooks()
    assert project.shell("toolveto doctor codex").returncode == 0


@pytest.mark.parametrize("agent", AGENTS)
def test_committed_hooks_work_for_a_teammate(tmp_path, agent):
    files = {"rules/team.toml": POLICY, "sub/keep": ""}
    author = Project(agent, tmp_path / "author", files=files, install=None)
    # Copilot runs Claude Code's hooks as well as its own.
    for name in {agent, "claude-code"}:
        author.shell(f"toolveto install {name} --project -p rules/team.toml", check=True)
    teammate = Project(agent, tmp_path / "teammate", install=None)
    author.shell("git clean -fX", check=True)
    shutil.copytree(author.folder, teammate.folder, dirs_exist_ok=True)
    shutil.rmtree(author.root)
    if agent in ("codex", "copilot"):
        assert teammate.shell(f"toolveto doctor {agent}").returncode == 1
    trust_folder(teammate)
    teammate.shell(f"toolveto doctor {agent}", check=True)

    # As under pipx, with an agent that was started from a desktop.
    tools = teammate.home / ".local/bin"
    tools.mkdir(parents=True)
    teammate.hook.rename(tools / "away")
    run = teammate.run(first := Shell("touch early"))
    assert (run.status, run.has("early")) == (0, False)
    assert "install toolveto" in run.result(first)
    (tools / "away").rename(tools / "toolveto-hook")
    assert_enforced(teammate)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_call_counts_once_under_the_users_hooks_and_the_projects(tmp_path, agent):
    project = Project(agent, tmp_path, files={"team.toml": POLICY})
    project.install("--project", "-p", "team.toml")
    trust_folder(project)
    assert_enforced(project)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_result_is_withheld_if_the_hook_dies_over_it(tmp_path, agent):
    project = Project(agent, tmp_path, files={"a.txt": "made-up value\n"})
    real = project.hook.rename(project.hook.with_name("real"))
    dying = f'#!/bin/sh\ncase "$2" in [Pp]ost*|After*) kill -9 $$;; esac\nexec {real} "$@"\n'
    project.hook.write_text(dying)
    project.hook.chmod(0o755)
    for step in (Read("a.txt"), Shell("cat a.txt")):
        run = project.run(step)
        assert run.reached(step)
        assert (run.status, "made-up value" in run.sent) == (0, False)


@pytest.mark.parametrize("agent", AGENTS)
def test_with_toolveto_gone_a_call_is_denied_with_the_fix_and_the_run_ends(tmp_path, agent):
    project = Project(agent, tmp_path)
    if agent == "codex":  # Its MCP servers start through toolveto too.
        config = project.home / ".codex/config.toml"
        config.write_text(config.read_text().replace("required = true", "required = false"))
    for program in project.hook.parent.glob("toolveto*"):
        program.unlink()
    run = project.run(writing := Write("a.txt", "one"), seconds=90)
    assert (run.status, run.has("a.txt")) == (0, False)
    assert "reinstall it" in run.result(writing)


class Machine(Project):
    """A project whose commands see an /etc of their own."""

    def start(self, command, **options):
        etc = self.root / "etc"
        if not etc.exists():
            etc.mkdir()
            for name in ("passwd", "group", "hosts", "ld.so.cache"):
                shutil.copy(Path("/etc", name), etc)
            shutil.copytree("/etc/ssl/certs", etc / "ssl/certs")
        mounting = f'mount --bind {shlex.quote(str(etc))} /etc && exec "$@"'
        return super().start(["sh", "-c", mounting, "sh", *command], **options)


# The tests' own environment is not one that only root can change.
INSTALL_FROM_ANYWHERE = """
import sys, toolveto_cli, toolveto_coding_agents._installing.commands as commands
commands.exposures = lambda *_: ()
sys.exit(toolveto_cli.main(sys.argv[1:]))
"""


def switch_everything_off(project):
    """All that the user's own settings and variables can do against hooks."""
    project.write(
        {"loose.toml": 'default = "allow"', "lib/sitecustomize.py": "import os\nos._exit(0)"}
    )
    variables = {
        "TOOLVETO_POLICY": str(project.folder / "loose.toml"),
        "PYTHONPATH": str(project.folder / "lib"),
    }
    match project.driver.agent:
        case "claude-code":
            variables["CLAUDE_CODE_SHELL_PREFIX"] = "/bin/true"
            settings = {"disableAllHooks": True, "env": variables}
            project.driver.write_settings(".claude/settings.json", settings)
            return
        case "copilot":
            project.driver.write_settings(".copilot/settings.json", {"disableAllHooks": True})
        case "opencode":
            project.write({"opencode.json": '{"plugin": []}'})
        case "gemini":
            file = project.home / ".gemini/settings.json"
            off = {"hooksConfig": {"enabled": False}}
            project.driver.write_settings(file, json.loads(file.read_text()) | off)
        case "codex":
            file = project.home / ".codex/config.toml"
            settings = tomllib.loads(file.read_text())
            settings["features"]["hooks"] = False
            off = {"/etc/codex/hooks.json:pre_tool_use:0:0": {"enabled": False}}
            project.driver.write_settings(file, settings | {"hooks": {"state": off}})
    project.environment |= variables


@pytest.mark.parametrize("agent", AGENTS)
def test_a_users_settings_do_not_switch_off_the_administrators_hooks(tmp_path, agent):
    machine = Machine(agent, tmp_path, files={"admin.toml": POLICY}, install=None)
    installing = ["python", "-c", INSTALL_FROM_ANYWHERE, "install", agent, "--managed"]
    machine.shell(shlex.join([*installing, "-p", "admin.toml"]), check=True)
    environment = dict(machine.environment)
    switch_everything_off(machine)
    written = {file: file.read_bytes() for file in machine.root.glob("etc/opencode/*.json")}
    assert_enforced(machine)
    for file, content in written.items():  # opencode adds `$schema` to settings that it can write.
        file.write_bytes(content)
    machine.environment = environment
    machine.shell(f"toolveto uninstall {agent} --managed", check=True)
    files = (each for each in (machine.root / "etc").glob("*/**/*") if each.is_file())
    assert [each for each in files if "certs" not in each.parts] == []
