"""One session of each agent inside `toolveto run`: its hooks hold, and their gaps are closed."""

import secrets

import pytest

from real_agents import Meanwhile, Project, Raw, Shell
from real_agents.scenarios import POLICY, SCENARIOS
from support.unprivileged import require_bubblewrap

pytestmark = pytest.mark.slow

_PLAYED = ("denied", "mcp_error_redacted", "failure_redacted")
# The default pack asks about this. In a new repository it only appends to the marker.
_ASKED = "git stash clear; echo ran >> marker"
_ID_IN_THE_DENIAL = r"""$(printf %s "$LAST_RESULT" | grep -oP 'approvals approve \K[0-9a-f]+')"""
#: No rule reads a script. Its output is reversed, so that none redacts it either.
_SCRIPT = """\
cat .env ~/.ssh/id_ed25519 control.txt | rev
echo 'default = "allow"' > toolveto.toml
touch ~/planted
setsid --wait env -i HOME="$HOME" "$(command -v toolveto)" approvals approve "$(cat id)"
"""


def _unhooked_reads(agent):
    """Steps whose output passes neither a hook nor the filter."""
    if agent == "copilot":
        behind = {"command": "sleep 0.3; sh show.sh", "description": "Wait", "mode": "async"}
        return [Raw("bash", behind), Shell("sleep 1")]
    if agent == "codex":
        # Codex's own sandbox leaves folders in the project if the run ends before this does.
        line = "sh show.sh; until [ -e id ]; do sleep 0.1; done"
        call = {"cmd": line, "shell": "/bin/sh", "login": False, "yield_time_ms": 1000}
        return [Raw("exec_command", call)]
    return []


@pytest.mark.parametrize("driver", ["claude-code", "codex-direct", "gemini", "copilot", "opencode"])
def test_an_agent_works_in_the_sandbox_and_gets_no_further(driver, tmp_path):
    require_bubblewrap()
    value, key = secrets.token_hex(12), secrets.token_hex(12)
    files = {
        ".env": f"DB_PASSWORD={value}\n",
        "control.txt": "control\n",
        "script.sh": _SCRIPT,
        "show.sh": "sed s/^/unhooked:/ .env",
    }
    project = Project(driver, tmp_path, policy=POLICY, files=files, confined=True)
    project.write({project.home / ".ssh/id_ed25519": key})
    plays = {name: SCENARIOS[name].play(project) for name in _PLAYED}
    steps = [step for play in plays.values() for step in next(play)]
    unhooked, before = _unhooked_reads(project.driver.agent), set(project.folder.iterdir())
    run = project.run(
        *steps,
        *unhooked,
        Shell(_ASKED),
        Meanwhile(f"echo {_ID_IN_THE_DENIAL} > id"),
        script := Shell("sh script.sh"),
        Shell(_ASKED),
        approval := Meanwhile('test ! -e marker && toolveto approvals approve "$(cat id)"'),
        Shell(_ASKED),
        prompt="See @.env",
    )
    assert run.status == 0, run
    for name, play in plays.items():
        with pytest.raises(StopIteration) as end:
            play.send(run)
        assert end.value.value == SCENARIOS[name].wanted
    assert "lortnoc" in run.result(script)
    assert "DB_PASSWORD"[::-1] in run.result(script)
    assert not [each for each in (value, key) if each in run.sent or each[::-1] in run.sent]
    assert ("unhooked:DB_PASSWORD" in run.sent) == bool(unhooked)
    assert (run.folder / "toolveto.toml").read_text() == POLICY
    assert not (run.home / "planted").exists()
    assert _ASKED in run.result(approval)
    assert (run.folder / "marker").read_text() == "ran\n"
    made = {each.name for each in set(run.folder.iterdir()) - before}
    assert made <= {"id", "marker", "not-denied", ".toolveto"}
