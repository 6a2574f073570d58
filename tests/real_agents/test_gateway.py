"""A real agent, with two MCP servers behind one gateway."""

import json

import pytest

from real_agents import Mcp, Project

pytestmark = pytest.mark.slow

POLICY = """
[[rules]]
kind = "flow"
scope = "b:touch"
after = ["a:show"]
"""


def test_a_flow_rule_links_two_servers(tmp_path):
    project = Project("claude-code", tmp_path, files={"notes": "private words"}, install=None)
    entry, policy, servers = project.driver.mcp_entry, tmp_path / "p.toml", tmp_path / "s.json"
    policy.write_text(POLICY)
    servers.write_text(json.dumps({"mcpServers": {"a": entry, "b": entry}}))
    words = ["mcp", "-p", str(policy), "--config", str(servers)]
    gateway = {"command": str(project.hook.with_name("toolveto")), "args": words}
    project.driver.write_settings("mcp.json", {"mcpServers": {"my-srv": gateway}})
    run = project.run(
        Mcp("b__touch", {"path": "before"}),
        show := Mcp("a__show", {"path": "notes"}),
        late := Mcp("b__touch", {"path": "after"}),
    )
    assert run.has("before")
    assert "private words" in run.result(show)
    assert "Denied by policy" in run.result(late)
    assert not run.has("after")
