"""opencode's class, and the settings that the hook protects. tests/real_agents runs its plugin."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

from toolveto_common import portable


@pytest.fixture
def denial(hook, tmp_path):
    def denial(tool, given, **fields):
        payload = {"cwd": str(tmp_path), "tool_name": tool, "tool_input": given, **fields}
        return hook("opencode", payload, "PreToolUse").json.get("deny")

    return denial


def toolveto(*words):
    program = Path(sysconfig.get_path("scripts"), "toolveto")
    return subprocess.run([program, *words], capture_output=True, text=True)


def test_a_respelt_mcp_tool_meets_its_rule(denial, user_policy):
    user_policy({"kind": "denylist", "scope": "my.srv_2:drop.all"})
    servers = ["my", "my.srv_2", "other"]
    assert denial("my_srv_2_drop_all", {}, mcp_servers=servers)
    assert not denial("my_srv_2_drop_one", {}, mcp_servers=servers)
    assert not denial("other_drop_all", {}, mcp_servers=servers)


def test_a_server_cannot_pass_for_one_of_opencodes_own_tools(denial):
    patch = "*** Begin Patch\n*** Add File: toolveto.toml\n+\n*** End Patch"
    assert denial("apply_patch", {"patchText": patch}, mcp_servers=["apply"])


def test_a_search_is_judged_where_opencode_looks(denial, user_policy, tmp_path):
    (tmp_path / "sub").mkdir()
    here = {"param_path": "path", "op": "path", "value": str(tmp_path), "exact": True}
    user_policy({"kind": "denylist", "scope": "grep", "matcher": here})
    assert not denial("grep", {"pattern": "a", "path": "sub"})
    assert denial("grep", {"pattern": "a", "path": "one.txt"})
    assert denial("grep", {"pattern": "a", "filePath": "sub"})


@pytest.mark.parametrize("name", portable.agent_names())
def test_an_agents_settings_are_protected_wherever_they_are(name, denial, tmp_path, monkeypatch):
    settings = portable.agent_named(name).settings
    if settings.folder_variable:
        monkeypatch.setenv(settings.folder_variable, str(tmp_path / "moved"))
    [file] = settings.files("user")
    assert denial("write", {"filePath": str(file), "content": ""})
    assert not denial("write", {"filePath": str(settings.user_folder() / "a.md"), "content": ""})


def test_the_plugin_is_installed_checked_and_removed(home):
    plugin = home / ".config/opencode/plugins/toolveto.js"
    assert toolveto("install", "opencode").returncode == 0
    assert toolveto("doctor", "opencode").returncode == 0
    plugin.write_text(plugin.read_text().replace("throw new Error(refusal)", "return"))
    assert "toolveto.js lacks" in toolveto("doctor", "opencode").stdout
    assert toolveto("uninstall", "opencode").returncode == 0
    assert not plugin.exists()


def test_somebody_elses_file_is_not_overwritten(home):
    plugin = home / ".config/opencode/plugins/toolveto.js"
    plugin.parent.mkdir(parents=True)
    plugin.write_text("// mine\n")
    assert "is not toolveto's plugin" in toolveto("install", "opencode").stderr
    assert plugin.read_text() == "// mine\n"
