"""Which shell each agent's command is read for."""

import sys

import pytest

from support import guard_of
from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._calls import CallBuilder


def shell_of(host, tool, **given):
    agent = agent_named(host)
    before = next(name for name, phase in agent.phases.items() if phase == "pre")
    payload = {"hook_event_name": before, "session_id": "s", "cwd": "/srv/project"}
    event = agent.read({**payload, "tool_name": tool, "tool_input": {"command": "ls", **given}})
    call = CallBuilder(guard_of(), agent, None).call(event, agent.uses(event)[0])
    shell = call.context.get("shell", "bash")
    return shell if isinstance(shell, str) else " or ".join(shell)


@pytest.mark.parametrize(
    ("host", "tool", "elsewhere", "on_windows"),
    [
        ("claude-code", "Bash", "bash", "bash"),
        ("claude-code", "PowerShell", "powershell", "powershell"),
        ("copilot", "powershell", "powershell", "powershell"),
        ("codex", "Bash", "bash", "powershell"),
        ("gemini", "run_shell_command", "bash", "powershell"),
        ("cursor", "Shell", "bash", "powershell or bash"),
    ],
)
def test_the_tool_and_the_system_name_the_shell(monkeypatch, host, tool, elsewhere, on_windows):
    monkeypatch.setattr(sys, "platform", "linux")
    assert shell_of(host, tool) == elsewhere
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_of(host, tool) == on_windows


def test_only_codex_lets_the_model_name_the_shell(tmp_path):
    pwsh = tmp_path / "pwsh"
    assert shell_of("codex", "Bash", shell=str(pwsh)) == "powershell or bash"
    pwsh.touch(0o755)
    assert shell_of("codex", "Bash", shell=str(pwsh)) == "powershell"
    assert shell_of("claude-code", "Bash", shell=str(pwsh)) == "bash"
