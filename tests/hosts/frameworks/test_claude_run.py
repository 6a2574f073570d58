"""The real Claude Agent SDK, with an empty environment and no network but loopback."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import rule, where
from support.framework_drivers import need

need("claude_agent_sdk")

PATH = "/usr/sbin:/usr/bin:/bin"
ISOLATED = ["unshare", "-n", "-p", "-f", "--mount-proc", "--kill-child", "sh", "-c"]


def isolated(line, **options):
    command = [*ISOLATED, f"ip link set lo up && {line}"]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240, **options
    )


@pytest.fixture
def project(tmp_path):
    for name in ("project", "home", "temp"):
        (tmp_path / name).mkdir(exist_ok=True)
    subprocess.run(["git", "init", "-q", tmp_path / "project"], check=True)
    return tmp_path / "project"


@pytest.fixture
def claude(tmp_path, project):
    if sys.platform != "linux":
        pytest.skip("The SDK is run only in a network namespace, which needs Linux.")
    if isolated("true", env={"PATH": PATH}).returncode:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("No network namespace can be made for the SDK. Install iproute2, and run as root.")

    def run(policy, *calls, **servers):
        plan = tmp_path / "plan.json"
        plan.write_text(json.dumps({"policy": policy, "calls": calls, "servers": servers}))
        line = shlex.join(
            [sys.executable, str(Path(__file__).with_name("claude_run.py")), str(plan)]
        )
        env = {"PATH": PATH, "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temp")}
        done = isolated(line, env=env, cwd=project)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_an_output_that_is_saved_to_a_file_is_redacted_there(claude, project, secret, npm_peer):
    (project / "big").write_text("line of text\n" * 20_000 + f"key {secret}\n")
    # The rule does not cover Grep, which reads the saved files.
    policy = {"rules": [rule("dlp", scope=["notes:*", "fs:*", "bash"])]}
    search = [
        "Grep",
        {"pattern": "key .{20}", "path": "SAVED", "output_mode": "content", "-o": True},
    ]
    makers = [
        ["mcp__notes__echo", {"name": "big"}],
        ["mcp__fs__read_text_file", {"path": "big"}],
        ["Bash", {"command": "cat big"}],
    ]
    server = [*npm_peer("server-filesystem"), str(project)]
    ran = claude(policy, *(call for maker in makers for call in (maker, search)), fs=server)
    assert ["key [REDACTED" in each for each in ran[1::2]] == [True] * 3
    saved = list((project.parent / "home").glob(".claude/projects/*/*/tool-results/*"))
    assert [secret in file.read_text() for file in saved] == [False] * 3


def test_mcp_tools_have_their_names_folders_and_annotations(claude, project, npm_peer, tmp_path):
    served = tmp_path / "served"
    served.mkdir()
    (project / "note").write_text("A note.")
    (served / "note").touch()
    destructive = {
        "call_path": "context.annotations.destructiveHint",
        "op": "equals",
        "value": True,
    }
    rules = [
        rule("denylist", where("path", "path", str(served / "private")), reason="Private."),
        rule("denylist", destructive, scope="*:*", reason="Destructive."),
    ]
    ran = claude(
        {"include": "toolveto:coding-agent", "rules": rules},
        ["mcp__fs__read_text_file", {"path": ".env"}],
        ["mcp__fs__read_text_file", {"path": "private"}],
        ["mcp__fs__write_file", {"path": "new", "content": "x"}],
        ["mcp__fs__list_directory", {"path": "."}],
        ["mcp__notes__wipe", {}],
        ["mcp__notes__echo", {"name": "note"}],
        fs=[*npm_peer("server-filesystem"), str(served)],
    )
    words = ["credentials", "Private.", "Destructive.", "[FILE] note", "Destructive.", "A note."]
    assert [word for word, seen in zip(words, ran, strict=True) if word in seen] == words
    assert not (project / "wiped").exists()
