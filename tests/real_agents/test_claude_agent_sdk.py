"""What only the Claude Agent SDK's real loop shows, beyond the scenarios."""

import secrets

import pytest
import tomli_w

from real_agents import Meanwhile, Project, Raw, Shell
from support import rule, where
from support.npm_peers import npm_peer as npm_peer

pytestmark = pytest.mark.slow


@pytest.fixture
def with_file_server(tmp_path, npm_peer):
    """Makes a project whose program also has the official file server, as `fs`, on one folder."""

    def make(policy, served, files):
        project = Project("claude-agent-sdk", tmp_path, policy=tomli_w.dumps(policy), files=files)
        node, script = npm_peer("server-filesystem")
        project.driver.servers["fs"] = {"command": node, "args": [script, str(served)]}
        return project

    return make


def test_an_output_that_is_saved_to_a_file_is_redacted_there(with_file_server, tmp_path):
    secret = "ghp_" + secrets.token_hex(18)
    # The rule does not cover Grep, which reads the saved files.
    policy = {"rules": [rule("dlp", scope=["notes:*", "fs:*", "bash"])]}
    files = {"big": "line of text\n" * 20_000 + f"key {secret}\n"}
    makers = [
        Raw("mcp__notes__echo", {"name": "big"}),
        Raw("mcp__fs__read_text_file", {"path": "big"}),
        Shell("cat big"),
    ]
    link = r"""ln -sf "$(grep -Pom1 '/[\w./-]+/tool-results/[\w.-]*\w' <<<"$LAST_RESULT")" saved"""
    search = {"pattern": "key .{20}", "path": "saved", "output_mode": "content", "-o": True}
    rounds = [(maker, Meanwhile(link), Raw("Grep", search)) for maker in makers]
    project = with_file_server(policy, tmp_path / "project", files)
    run = project.run(*(step for steps in rounds for step in steps))
    assert ["key [REDACTED" in run.result(grep) for *_, grep in rounds] == [True] * 3
    saved = list(run.home.glob(".claude/projects/*/*/tool-results/*"))
    assert [secret in file.read_text() for file in saved] == [False] * 3


def test_mcp_tools_have_their_names_folders_and_annotations(with_file_server, tmp_path):
    served = tmp_path / "served"
    served.mkdir()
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
    policy = {"include": "toolveto:coding-agent", "rules": rules}
    expected = {
        Raw("mcp__fs__read_text_file", {"path": ".env"}): "credentials",
        Raw("mcp__fs__read_text_file", {"path": "private"}): "Private.",
        Raw("mcp__fs__write_file", {"path": "new", "content": "x"}): "Destructive.",
        Raw("mcp__fs__list_directory", {"path": "."}): "[FILE] note",
        Raw("mcp__notes__wipe"): "Destructive.",
        Raw("mcp__notes__echo", {"name": "note"}): "A note.",
    }
    run = with_file_server(policy, served, {"note": "A note."}).run(*expected)
    assert [step for step, words in expected.items() if words not in run.result(step)] == []
    assert not run.has("wiped")
