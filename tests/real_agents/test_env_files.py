"""The values of a project's env files, under the default pack, in the real agents."""

import secrets
import string

import pytest

from real_agents import Project, Shell

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("driver", ["claude-code", "codex"])
def test_the_model_gets_no_value_from_an_env_file(driver, tmp_path):
    salt = "".join(secrets.choice(string.ascii_letters) for _ in range(16))
    files = {"api/.env": f"SALT={salt}\nPORT=8080\n", "show.sh": ". api/.env; echo $SALT $PORT"}
    policy = 'include = ["toolveto:coding-agent"]'
    run = Project(driver, tmp_path, policy=policy, files=files).run(
        script := Shell("sh show.sh"),
        found := Shell("grep -rn SALT ."),
        # No hook can replace the output of a failed command, so the filter does.
        failed := Shell("sh show.sh; exit 3"),
    )
    assert "SALT=[REDACTED:env_file]" in run.result(found)
    assert "[REDACTED:env_file] 8080" in run.result(script)
    assert "[REDACTED:env_file] 8080" in run.result(failed)
    assert salt not in run.sent
