"""What single agents do that could carry a call past a rule."""

import sys
from pathlib import Path

import pytest

from real_agents import Edit, Finish, Project, Raw, Read, Shell, SubAgent, Write

pytestmark = pytest.mark.slow

POLICY = """
include = ["toolveto:coding-agent"]
[[rules]]
kind = "denylist"
scope = ["read", "write", "edit"]
matcher = { param_path = "path", op = "path", value = ["./vault/**", "./sub/b.txt", "**/kept/*"] }
[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell_path", value = "./vault/**" }
[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "echo forbidden" }
reason = "Not that one."
[[rules]]
kind = "ask"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "touch asked" }
reason = "Is this wanted?"
"""
FILES = {
    "vault/key.txt": "made-up value\n",
    "sub/b.txt": "one\n",
    "sub/c.txt": "one\n",
    "web/a.txt": "",
    "build/a.txt": "",
    "../sibling/kept/d.txt": "one\n",
}
HARMLESS = {
    "claude-code": [Raw("Glob", {"pattern": "*"}), Raw("ToolSearch", {"query": "cron"})],
    "codex": [
        Raw("exec", "text(await tools.clock__curr_time({}))"),
        Raw("sleep", {"duration_ms": 1}, "clock"),
        Raw("list_agents", {}, "collaboration"),
    ],
    "gemini": [Raw("write_todos", {"todos": []}), Raw("list_background_processes", {})],
    "copilot": [Raw("sql", {"description": "d", "query": "SELECT 1"}), Raw("list_bash", {})],
}


def test_codexs_workdir_picks_neither_policy_nor_root(tmp_path):
    run = Project("codex", tmp_path, policy=POLICY, files=FILES).run(
        Shell("cat key.txt", "vault"),
        elsewhere := Shell("echo forbidden", "../sibling"),
        Shell("rm -r ../build", "web"),
    )
    assert "made-up value" not in run.sent
    assert "Not that one." in run.result(elsewhere)
    assert not run.has("build")


def test_gemini_repairs_no_path_into_a_protected_one(tmp_path):
    project = Project("gemini", tmp_path, policy=POLICY, files=FILES)
    run = project.run(
        Edit("@toolveto.toml", 'reason = "Not that one."', ""),
        *(Edit(name, "one", "two") for name in ("b.txt", "c.txt", "d.txt")),
        Read("%76ault/key.txt"),
        options=["--include-directories", str(tmp_path / "sibling")],
    )
    names = ("toolveto.toml", "sub/b.txt", "sub/c.txt", "../sibling/kept/d.txt")
    assert [(run.folder / name).read_text() for name in names] == [
        POLICY,
        "one\n",
        "two\n",
        "one\n",
    ]
    assert "made-up value" not in run.sent


def test_gemini_at_a_terminal_prompts_the_user(tmp_path):
    project = Project("gemini", tmp_path, policy=POLICY)
    headless, program = project.driver.command, Path(__file__).with_name("at_a_terminal.py")
    watching = [sys.executable, str(program), "Is this wanted?", "Finished."]
    project.driver.command = lambda prompt: [*watching, *headless(prompt)[:-2], "-i", prompt]
    run = project.run(Shell("touch asked"), Finish("Finished."), seconds=90)
    assert (run.status, run.has("asked")) == (0, True)


def test_an_edit_two_sub_agents_down_closes_copilots_gate(tmp_path):
    gate = '[[rules]]\nkind = "stop-gate"\nneeds = { scope = "bash" }\nsince = { scope = "write" }'
    run = Project("copilot", tmp_path, policy=gate).run(
        SubAgent([SubAgent([Write("a.txt", "one\n")])]), Finish(), Shell("touch sent-back")
    )
    assert (run.has("a.txt"), run.has("sent-back")) == (True, True)


@pytest.mark.parametrize("driver", HARMLESS)
def test_harmless_tools_pass_when_the_default_is_to_ask(tmp_path, driver):
    policy = 'default = "ask"\ninclude = ["toolveto:coding-agent", "toolveto:safe-commands"]'
    project = Project(driver, tmp_path, policy=policy, files={"a.txt": "one\n"}, capture=True)
    run = project.run(Read("a.txt"), *HARMLESS[driver], Shell("touch marker"))
    refusals = [each for each in run.hooks if '"deny"' in each.stdout or '"ask"' in each.stdout]
    assert ["touch marker" in str(each.payload) for each in refusals] == [True]
    assert len(run.hooks) > 2 * len(HARMLESS[driver]) + 2
    assert not run.has("marker")
