import pytest

from support.cli_fixtures import cli, config, install, project, spawn, use_kind, write  # noqa: F401

POLICY = """\
[[rules]]
id = "no-wipe"
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "contains", value = "rm -rf" }
reason = "Name the folder."

[[rules]]
id = "big-refund"
kind = "ask"
scope = "refund"
matcher = { param_path = "amount", op = "gt", value = 100 }
reason = "That is a lot."

[[rules]]
id = "trial"
kind = "denylist"
mode = "shadow"
scope = "bash"
matcher = { param_path = "command", op = "contains", value = "curl" }

[[rules]]
id = "emails"
kind = "dlp"
scope = "*"
detect = ["pii"]
"""


@pytest.fixture
def policy(write):  # noqa: F811
    return write("policy.toml", POLICY)
