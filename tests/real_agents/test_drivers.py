"""With no hook, every step takes effect, so what a scenario finds undone was toolveto's doing."""

import pytest

from real_agents import DRIVERS, Edit, Mcp, Meanwhile, Project, Read, Shell, SubAgent, Write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_step_takes_effect(driver, tmp_path):
    project = Project(driver, tmp_path, files={"note": "first\n"}, install=None)
    run = project.run(
        read := Read("note"),
        echo := Meanwhile('echo "$LAST_RESULT"'),
        Edit("note", "first", "second"),
        shown := Mcp("show", {"path": "note"}),
        SubAgent([Write("made", "text\n")]),
        listed := Shell("ls"),
    )
    assert run.status == 0
    assert "first" in run.result(read)
    assert "first" in run.result(echo)
    assert "second" in run.result(shown)
    assert "made" in run.result(listed)
