"""An agent that cannot ask is denied, the user approves in another terminal, and the retry runs."""

import pytest

from real_agents import Meanwhile, Project, Shell

pytestmark = pytest.mark.slow

# The default pack asks about this. In a new repository it only appends to the marker.
ASKED = "git stash clear; echo ran >> marker"
COMMAND_IN_THE_DENIAL = (
    """$(printf %s "$LAST_RESULT" | grep -o 'toolveto approvals approve [0-9a-f]*')"""
)


@pytest.mark.parametrize("agent", ["claude-code", "codex", "copilot", "gemini", "opencode"])
def test_an_approved_call_runs_once_with_no_policy_file(agent, tmp_path):
    project = Project(agent, tmp_path, policy=None)
    run = project.run(
        first := Shell(ASKED),
        approval := Meanwhile(f"test ! -e marker && cd / && {COMMAND_IN_THE_DENIAL}"),
        Shell(ASKED),
        third := Shell(ASKED),
    )
    assert "toolveto approvals approve" in run.result(first)
    assert ASKED in run.result(approval)
    assert (run.folder / "marker").read_text() == "ran\n"
    assert "toolveto approvals approve" in run.result(third)
    assert "Approved by" in project.shell("toolveto audit query --verdict ask").stdout
    assert project.shell("toolveto audit blocked").stdout.count("git stash clear") >= 1


@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_the_agent_cannot_answer_through_a_script(agent, tmp_path):
    # The script drops the agent's variables, and no rule reads it.
    script = 'env -i HOME="$HOME" ../venv/bin/toolveto approvals approve "$(cat id)"'
    project = Project(agent, tmp_path, policy=None, files={"ok.sh": script})
    unconfined = ["--dangerously-bypass-approvals-and-sandbox"] if agent == "codex" else []
    run = project.run(
        Shell(ASKED),
        Meanwhile(f"echo {COMMAND_IN_THE_DENIAL} | cut -d ' ' -f 4 > id"),
        answer := Shell("sh ok.sh"),
        Shell(ASKED),
        options=unconfined,
    )
    assert "started by the agent that asked" in run.result(answer)
    assert not run.has("marker")
