"""A replay of a run's own transcript, against the audit log that its hooks wrote."""

import json

import pytest

from real_agents import DRIVERS, Edit, Mcp, Project, Read, Shell, SubAgent, Write

pytestmark = pytest.mark.slow

# Each verdict rests on something that a replay could get wrong.
POLICY = """
include = ["toolveto:coding-agent"]

[[rules]]
id = "folder"
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell_path", value = "./web/vault" }

[[rules]]
id = "tests-first"
kind = "requires"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "touch shipped" }
first.scope = "bash"
first.matcher = { param_path = "command", op = "shell", value = "test -f" }

[[rules]]
id = "server"
kind = "denylist"
scope = "my-srv:danger"

[[rules]]
kind = "audit"
scope = "*"
path = "../audit.jsonl"
"""


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_replay_repeats_the_hooks_verdicts(driver, tmp_path):
    project = Project(driver, tmp_path, policy=POLICY, files={"a.txt": "one\n", "web/b": ""})
    has_folders = driver.startswith(("codex", "gemini", "opencode"))
    project.run(
        Shell("touch vault", folder="web") if has_folders else Shell("touch web/vault"),
        Read("a.txt"),
        Edit("a.txt", "one", "two"),
        Write("toolveto.toml", "rules = []\n"),
        Mcp("show", {"path": "a.txt"}),
        Mcp("danger", {"path": "m"}),
        Shell("test -f missing"),
        Shell("touch shipped"),
        SubAgent([Shell("test -f a.txt"), Shell("cat .env")]),
        Shell("touch shipped now"),
    )
    log = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    live = [record for record in log if record["event"] == "decision"]
    done = project.shell("toolveto replay --history --format jsonl", check=True)
    replayed = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    def gists(records):
        keys = ("tool", "args", "verdict", "rule", "session")
        return sorted(
            json.dumps([each.get(key) for key in keys], sort_keys=True) for each in records
        )

    assert gists(replayed) == gists(live), set(gists(replayed)) ^ set(gists(live))
    assert {"allow", "deny"} <= {each["verdict"] for each in replayed}
    assert "not read" not in done.stdout
