"""An MCP tool has the aliases and context in the hook that it has in the proxy."""

import pytest

from support import rule
from support.hook_payloads import HOSTS, before, mcp_name

every_host = pytest.mark.parametrize("host", HOSTS)


def is_denied(hook, host, tool):
    return hook(host, before(host, mcp_name(host, "db", tool), {})).verdict(host) == "deny"


@every_host
def test_the_bare_name_is_an_alias(hook, user_policy, host):
    user_policy(rule("allowlist", scope="count"), default="deny")
    assert [is_denied(hook, host, tool) for tool in ("count", "drop")] == [False, True]


@every_host
@pytest.mark.parametrize("name", ["bash", "WebFetch"])
def test_the_name_of_a_built_in_tool_only_tightens(hook, user_policy, host, name):
    user_policy(rule("allowlist", scope=name), default="deny")
    assert is_denied(hook, host, name)
    user_policy(rule("denylist", scope=name))
    assert is_denied(hook, host, name)


@every_host
def test_a_tool_of_unknown_annotations_counts_as_destructive(hook, user_policy, host):
    test = {"call_path": "context.annotations.destructiveHint", "op": "equals", "value": True}
    user_policy(rule("denylist", test))
    assert is_denied(hook, host, "drop")


def test_the_context_names_the_server(hook, user_policy):
    user_policy(rule("denylist", {"call_path": "context.server", "op": "equals", "value": "db"}))
    assert is_denied(hook, "claude-code", "drop")
