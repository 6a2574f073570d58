"""What single agents do that could carry a call past a rule."""

import json

import pytest

from support import rule, where
from support.hook_payloads import SHELL, after, before, shell, stop
from toolveto_cli import main

VAULT = """
include = ["toolveto:coding-agent"]
[[rules]]
kind = "denylist"
scope = ["read", "write", "edit"]
matcher = { param_path = "path", op = "path", value = ["./vault/**", "./sub/b.txt"] }
[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell_path", value = "./vault/**" }
[[rules]]
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "make deploy" }
"""
DENIES_LS = 'rules = [{ kind = "denylist", scope = "bash", matcher = { param_path = "command", op = "shell", value = "ls" } }]'  # noqa: E501


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def project(tmp_path):
    """The folder in which the `hook` fixture starts the hook."""
    for name in ("vault/key.txt", "sub/b.txt", "sub/c.txt", "web/a.txt"):
        write(tmp_path / name)
    write(tmp_path / "toolveto.toml", VAULT)
    assert main(["trust", str(tmp_path)]) == 0
    return tmp_path


@pytest.mark.parametrize(
    ("host", "variable"),
    [
        ("codex", "UNUSED"),
        ("claude-code", "CLAUDE_PROJECT_DIR"),
        ("gemini", "GEMINI_PROJECT_DIR"),
        ("copilot", "COPILOT_PROJECT_DIR"),
    ],
)
def test_the_models_folder_picks_neither_policy_nor_root(
    hook, project, tmp_path_factory, host, variable
):
    sibling = tmp_path_factory.mktemp("sibling")
    write(sibling / "toolveto.toml", "rules = []")
    assert main(["trust", str(sibling)]) == 0

    def verdict(command, cwd):
        event = shell(host, command, cwd=cwd)
        return hook(host, event, **{variable: str(project)}).verdict(host)

    assert verdict("cat key.txt", project / "vault") == "deny"
    assert verdict("make deploy", sibling) == "deny"
    assert verdict("rm -rf ../build", project / "web") is None
    assert verdict("rm -rf build", sibling) in ("ask", "deny")


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_project_below_the_sessions_folder_only_adds_rules(hook, tmp_path, is_trusted):
    shop = tmp_path / "shop"
    write(shop / "toolveto.toml", DENIES_LS)
    if is_trusted:
        assert main(["trust", str(shop)]) == 0
    verdicts = [
        hook("codex", shell("codex", command, cwd=cwd)).verdict("codex")
        for command, cwd in [("ls", shop), ("cat .env", shop), ("ls", tmp_path), ("pwd", shop)]
    ]
    assert verdicts == ["deny", "deny", None, None]


@pytest.mark.parametrize(
    ("host", "scope", "tool"),
    [
        ("codex", "my-srv:danger", "mcp__my_srv__danger"),
        ("codex", "my-srv:*", "mcp__my_srv__danger"),
        ("codex", "*-srv:get-*", "mcp__my_srv__get_env"),
        ("codex", "get-env", "mcp__my_srv__get_env"),
        ("codex", "mcp__my-srv__danger", "mcp__my_srv__danger"),
        ("codex", "my-srv:danger", "mcp__my_srv_0123456789ab__danger"),
        ("claude-code", "my.srv:files.delete", "mcp__my_srv__files_delete"),
    ],
)
def test_a_rule_meets_an_mcp_name_that_the_agent_respells(hook, user_policy, host, scope, tool):
    user_policy(rule("denylist", scope=scope))
    assert hook(host, before(host, tool, {})).verdict(host) == "deny"
    assert hook(host, before(host, "mcp__other__show", {})).verdict(host) is None
    user_policy(rule("allowlist", scope=scope), default="deny")
    assert hook(host, before(host, tool, {})).verdict(host) != "deny"


def test_a_name_that_codex_cut_short_is_restricted_but_not_permitted(hook, user_policy):
    whole = "srv:" + "long-" * 20
    event = before("codex", f"mcp__srv__{'long_' * 8}l_0123456789ab", {})
    user_policy(rule("denylist", scope=whole))
    assert hook("codex", event).verdict("codex") == "deny"
    user_policy(rule("allowlist", scope=whole), default="deny")
    assert hook("codex", event).verdict("codex") == "deny"


def test_codexs_servers_are_logged_under_their_own_names(hook, user_policy, home):
    write(home / ".codex/config.toml", '[mcp_servers.my-srv]\ncommand = "x"')
    log = user_policy()
    hook("codex", before("codex", "mcp__my_srv__show", {}))
    assert log()[0]["tool"] == "my-srv:show"


@pytest.mark.parametrize(
    ("tool", "path", "verdict"),
    [
        ("replace", "@toolveto.toml", "deny"),
        ("replace", "b.txt", "deny"),
        ("replace", "@b.txt", "deny"),
        ("replace", "c.txt", None),
        ("write_file", "b.txt", None),
        ("write_file", "@/toolveto.toml", "deny"),
        ("write_file", "tool\0veto.toml", "deny"),
        ("read_file", "%2Eenv", "deny"),
        ("read_file", "%2576ault/key.txt", "deny"),
        ("read_file", "@types/a%20b.ts", None),
    ],
)
def test_each_path_that_gemini_may_repair_to_is_judged(hook, project, tool, path, verdict):
    event = before("gemini", tool, {"file_path": path, "old_string": "a"}, cwd=project)
    assert hook("gemini", event).verdict("gemini") == verdict


def test_geminis_other_workspace_folders_are_searched_too(hook, user_policy, tmp_path):
    write(tmp_path / "extra/notes/key.txt")
    user_policy(rule("denylist", where("path", "path", f"{tmp_path}/extra/**")))
    write(tmp_path / "chat.jsonl", json.dumps({"$set": {"directories": [f"{tmp_path}/extra"]}}))
    event = before("gemini", "replace", {"file_path": "key.txt"}, cwd=tmp_path / "shop")
    assert hook("gemini", event).verdict("gemini") is None
    event["transcript_path"] = str(tmp_path / "chat.jsonl")
    assert hook("gemini", event).verdict("gemini") == "deny"


def test_under_an_editor_geminis_path_may_start_in_any_checkout(hook, project):
    write(project / "vault/.git/HEAD")
    event = before("gemini", "read_file", {"file_path": "key.txt"}, cwd=project)
    assert hook("gemini", event).verdict("gemini") is None
    assert hook("gemini", event, GEMINI_CLI_IDE_SERVER_PORT="1").verdict("gemini") == "deny"


def test_a_gemini_that_cannot_be_seen_at_a_terminal_is_not_asked_to_prompt(hook, user_policy):
    user_policy(rule("ask"))
    assert hook("gemini", shell("gemini", "ls"), GEMINI_SESSION_ID="s").verdict("gemini") == "deny"


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_copilot_sub_agents_edit_closes_the_top_sessions_gate(hook, user_policy, is_reloaded):
    gate = {"kind": "stop-gate", "needs": {"scope": "bash"}, "since": {"scope": "edit"}}
    user_policy(gate)
    hook("copilot", before("copilot", "task", {}, session="child") | {"parentAgentId": "s"})
    if is_reloaded:
        user_policy(gate, default="allow")
    assert hook("copilot", stop("copilot")).json == {}
    below = {"parentAgentId": "child"}
    hook("copilot", after("copilot", "edit", {"path": "a"}, "", session="grandchild") | below)
    assert hook("copilot", stop("copilot", session="grandchild") | below).json == {}
    assert hook("copilot", stop("copilot")).json["decision"] == "block"


@pytest.mark.parametrize(
    ("host", "tool", "key"),
    [
        ("claude-code", "Agent", "prompt"),
        ("codex", "collaborationspawn_agent", "message"),
        ("gemini", "invoke_agent", "prompt"),
        ("copilot", "task", "prompt"),
    ],
)
def test_starting_a_sub_agent_has_one_name(hook, user_policy, host, tool, key):
    user_policy(rule("denylist", where("prompt", "contains", "deploy"), scope="agent"))
    verdicts = [hook(host, before(host, tool, {key: t})).verdict(host) for t in ("deploy", "read")]
    assert verdicts == ["deny", None]


@pytest.mark.parametrize("host", ["claude-code", "gemini", "copilot", "opencode"])
def test_a_key_that_a_tool_ignores_does_not_move_its_command(hook, project, host):
    given = {"command": "cat vault/key.txt", "working_directory": "web", "cwd": "web"}
    assert hook(host, before(host, SHELL[host], given, cwd=project)).verdict(host) == "deny"


def test_a_key_that_a_tool_ignores_does_not_narrow_its_search(hook, user_policy, tmp_path):
    user_policy(rule("allowlist", where("path", "path", "./docs/**")), default="deny")
    events = (
        before("gemini", "glob", {key: "docs/a"}, cwd=tmp_path) for key in ("dir_path", "path")
    )
    assert [hook("gemini", each).verdict("gemini") for each in events] == ["allow", "deny"]
