"""A converted policy, beside what the real agent does under its own rules and with no hook."""

import json
import shlex

import pytest

from real_agents import Mcp, Project, Read, Shell, Write
from toolveto import Call, Guard

pytestmark = pytest.mark.slow

#: A harmless program. It records its arguments, so that a test can tell that it ran.
MARK = '#!/bin/sh\necho "$*" >>"$HOME/ran"\n'


def project_for(agent, folder, **files):
    project = Project(agent, folder, install=None, files=files)
    program = project.hook.with_name("mark")
    program.write_text(MARK)
    program.chmod(0o755)
    (project.home / "ran").touch()
    return project


def converted(project, agent):
    """A function from a step to the converted policy's verdict, which is None for no opinion."""
    project.shell(f"toolveto convert {agent} -o ../converted.toml", check=True)
    guard = Guard.from_file(project.root / "converted.toml", dry_run=True)

    def verdict(step):
        match step:
            case Shell(command):
                tool, args = "bash", {"command": command}
            case Mcp(name, args):
                tool = f"my-srv:{name}"
            case Read(path) | Write(path):
                tool, args = type(step).__name__.lower(), {"path": path}
        here, aliases = str(project.folder), ("Bash",) if tool == "bash" else ()
        decision = guard.check(Call(tool, args, cwd=here, root=here, aliases=aliases))
        return decision.verdict if decision.rule else None

    return verdict


def test_claude_code(tmp_path):
    project = project_for("claude-code", tmp_path, **{"sub/vault.txt": "x", "keys/a/b.txt": "x"})
    project.driver.allowed_tools = "TodoWrite"
    permissions = {
        "allow": [
            *("Bash(mark a:*)", "Bash(mark exact)", "Bash(mark * main)", "Bash(git tag:*)"),
            *("Bash(touch:*)", "Bash(cat:*)", "Edit(src/**)", "Edit(*.md)", "Edit(.vscode/**)"),
            "mcp__my-srv",
        ],
        "ask": ["Bash(mark a slowly *)"],
        "deny": [
            *("Bash(mark no:*)", "Bash(mark a * --force*)", "Read(./vault.txt)", "Read(keys/**)"),
            *("Edit(src/locked/**)", "mcp__my-srv__danger"),
        ],
    }
    project.driver.write_settings(".claude/settings.json", {"permissions": permissions})
    # What Claude Code does, and what the policy says. With no one to ask, a question is "ask".
    expected = {
        Shell("mark a 1"): ("allow", "allow"),
        Shell("mark a:unit"): ("ask", None),
        Shell("mark exact"): ("allow", "allow"),
        Shell("mark exact more"): ("ask", None),
        Shell("mark x main"): ("allow", "allow"),
        Shell("mark x y main"): ("allow", None),
        Shell("mark a 2 && mark other"): ("ask", None),
        Shell("mark a slowly"): ("ask", "ask"),
        Shell("mark a 3 && X=1 mark no 1"): ("deny", "deny"),
        Shell("mark a b --force-it"): ("deny", "deny"),
        Shell("git -C sub tag -d none"): ("ask", None),
        Shell("touch inside"): ("allow", "allow"),
        Shell("touch ../outside"): ("ask", None),
        Shell("touch .vscode"): ("ask", None),
        Shell("cat ../home/ran"): ("ask", None),
        Shell("cat sub/vault.txt"): ("deny", "deny"),
        Read("sub/vault.txt"): ("deny", "deny"),
        Read("keys/a/b.txt"): ("deny", "deny"),
        Write("src/a.txt", "x"): ("allow", "allow"),
        Write("sub/src/a.txt", "x"): ("ask", None),
        Write("sub/a.md", "x"): ("allow", "allow"),
        Write("src/locked/a.txt", "x"): ("deny", "deny"),
        Write(".vscode/a.txt", "x"): ("ask", None),
        Mcp("touch", {"path": "m"}): ("allow", "allow"),
        Mcp("danger", {"path": "d"}): ("deny", "deny"),
    }
    run, verdict = project.run(*expected), converted(project, "claude-code")

    def outcome(step):
        result = run.result(step)
        if any(words in result for words in ("denied", "No such tool", "deny rule")):
            return "deny"
        is_asked = any(words in result for words in ("approv", "granted", "blocked", "sensitive"))
        return "ask" if is_asked else "allow"

    assert {step: (outcome(step), verdict(step)) for step in expected} == expected


CODEX_RULES = """\
prefix_rule(pattern = ["git", ["status", "push"]])
prefix_rule(["git", "push"], "prompt")
for flag in ["-f", "--force"]:
    prefix_rule(pattern = ["git", "push"] + [flag], decision = "forbidden")
prefix_rule(pattern = ["ls", "*"])
"""


def test_codex(tmp_path):
    project = project_for("codex", tmp_path, **{".codex/rules/a.rules": CODEX_RULES})
    expected = {
        "git status -s": ("allow", "allow"),
        "git -C x status": (None, None),
        "git push origin": ("prompt", "ask"),
        "git push -f": ("forbidden", "deny"),
        "git push origin --force": ("prompt", "deny"),
        "ls '*'": ("allow", "allow"),
        "ls x": (None, None),
    }
    verdict = converted(project, ".codex/rules/a.rules")

    def decision(command):
        """What Codex says of a command. It does not run it."""
        check = "codex execpolicy check --rules .codex/rules/a.rules -- "
        printed = project.shell(check + shlex.join(shlex.split(command)), check=True).stdout
        return json.loads(printed.splitlines()[-1]).get("decision")

    assert {line: (decision(line), verdict(Shell(line))) for line in expected} == expected


SHELL = "run_shell_command"
GEMINI_RULES = [
    ("deny", 100, SHELL, {"commandPrefix": "mark"}),
    ("allow", 500, SHELL, {"commandRegex": "mark (a|b) "}),
    ("deny", 600, SHELL, {"commandPrefix": "mark a no"}),
    ("deny", 600, SHELL, {"commandRegex": r"mark b \d+x"}),
    ("allow", 100, "write_file", {}),
    ("deny", 200, "write_file", {"argsPattern": r'"file_path":".*\.lock"'}),
    ("deny", 100, "*", {"mcpName": "my-srv"}),
    ("allow", 200, "touch", {"mcpName": "my-srv"}),
    ("allow", 200, "danger", {"mcpName": "*"}),
]


def test_gemini(tmp_path, monkeypatch):
    project = project_for("gemini", tmp_path)
    command = project.driver.command
    monkeypatch.setattr(
        project.driver,
        "command",
        lambda prompt: [w.replace("yolo", "default") for w in command(prompt)],
    )
    rules = [
        {"decision": decision, "priority": priority, "toolName": tool, **keys}
        for decision, priority, tool, keys in GEMINI_RULES
    ]
    project.driver.write_settings(".gemini/policies/mine.toml", {"rule": rules})
    settings = json.loads((project.home / ".gemini/settings.json").read_text())
    settings["tools"] = {"allowed": ["run_shell_command(mark c)"]}
    project.driver.write_settings(".gemini/settings.json", settings)
    # Whether Gemini runs it, and what the policy says. With no one to ask, Gemini denies.
    expected = {
        Shell("mark a 1"): (True, "allow"),
        Shell("mark c 2"): (True, "allow"),
        Shell("mark z 3"): (False, "deny"),
        Shell("mark a no"): (False, "deny"),
        Shell("mark b 4x"): (False, "deny"),
        Shell("mark a 5 && mark z 6"): (False, "deny"),
        Shell("true; mark c 7"): (False, "deny"),
        Write("a.txt", "x"): (True, "allow"),
        Write("a.lock", "x"): (False, "deny"),
        Write("Makefile", "x"): (False, None),
        Mcp("touch", {"path": "touched"}): (True, "allow"),
        Mcp("danger", {"path": "harmed"}): (False, "deny"),
    }
    run, verdict = project.run(*expected), converted(project, "gemini")

    def ran(step):
        assert run.reached(step)
        if isinstance(step, Shell):
            lines = (project.home / "ran").read_text().splitlines()
            return step.command.rpartition("mark ")[2] in lines
        return run.has(step.path if isinstance(step, Write) else step.args["path"])

    assert {step: (ran(step), verdict(step)) for step in expected} == expected
