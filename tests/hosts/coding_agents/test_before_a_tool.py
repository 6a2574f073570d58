import json
from pathlib import Path

import pytest

from support import rule, where
from support.hook_payloads import HOSTS, SHELL, after, before, mcp_name, shell
from toolveto_cli import main

every_host = pytest.mark.parametrize("host", HOSTS)
ASKING = ["claude-code", "gemini", "copilot"]
NO_OBJECTION = {"cursor": {"permission": "allow"}}
ALLOW_LS = rule("allowlist", where("command", "shell", "ls"), scope="bash")
ASK_BASH = rule("ask", scope="bash", reason="Check first.")


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


SETTINGS = patch("*** Add File: settings.json")


@every_host
def test_the_default_pack_denies_a_wipe_and_has_no_objection_to_the_rest(hook, host):
    denied = hook(host, shell(host, "rm -rf ~"))
    assert (denied.verdict(host), denied.status) == ("deny", 0)
    assert "Name the exact folder" in denied.text
    passed = hook(host, shell(host, "ls"))
    assert (passed.json, passed.status) == (NO_OBJECTION.get(host, {}), 0)
    assert "toolveto:coding-agent" in passed.stderr


@pytest.mark.parametrize(
    ("host", "tool", "args"),
    [
        ("claude-code", "Read", {"file_path": "/p/.env"}),
        ("claude-code", "Read", {"file_path": "/p/.env", "path": "/p/notes"}),
        ("claude-code", "Write", {"file_path": "/p/.env", "content": ""}),
        ("claude-code", "Edit", {"file_path": "/p/.claude/settings.json"}),
        ("claude-code", "NotebookEdit", {"notebook_path": "/p/.env"}),
        ("claude-code", "Grep", {"pattern": ".", "path": ".env"}),
        ("claude-code", "Monitor", {"command": "cat .env"}),
        ("claude-code", "PowerShell", {"command": "cat .env"}),
        ("codex", "apply_patch", {"command": patch("*** Add File: a", "*** Delete File: .env")}),
        ("codex", "apply_patch", {"command": patch("*** Update File: a", "*** Move to: .env")}),
        ("codex", "apply_patch", {"command": patch("  *** Add File: .env \r", "+A=1")}),
        ("codex", "Bash", {"command": f"apply_patch <<'E'\n{patch('*** Add File: .env')}\nE"}),
        ("codex", "Bash", {"command": ["bash", "-lc", "cat .env"]}),
        ("codex", "Bash", {"command": ["apply_patch", patch("*** Add File: .env")]}),
        ("codex", "Bash", {"command": f"cd .claude && apply_patch <<'E'\n{SETTINGS}\nE"}),
        ("codex", "Bash", {"command": ["sh", "-c", f"cd '.claude'&&applypatch '{SETTINGS}'"]}),
        ("claude-code", "Grep", {"pattern": ".", "glob": "**/.env*"}),
        ("gemini", "grep_search", {"pattern": ".", "include_pattern": "{*.py,.env}"}),
        ("gemini", "read_many_files", {"include": ["{a.py,.env}"]}),
        ("copilot", "str_replace_editor", {"command": "view", "path": ".env"}),
        ("copilot", "str_replace_editor", {"command": "insert", "path": ".claude/settings.json"}),
        ("gemini", "read_file", {"file_path": ".env"}),
        ("gemini", "replace", {"file_path": ".env"}),
        ("gemini", "read_many_files", {"include": ["a.py", ".env"]}),
        ("gemini", "run_shell_command", {"command": "cat config", "dir_path": ".ssh"}),
        ("cursor", "Read", {"path": ".env"}),
        ("cursor", "Delete", {"file_path": ".env"}),
        ("copilot", "view", {"path": ".env"}),
        ("copilot", "create", {"path": ".env", "file_text": ""}),
        ("copilot", "apply_patch", {"input": patch("*** Add File: .env")}),
    ],
)
def test_each_way_to_a_protected_file_is_denied(hook, host, tool, args):
    reply = hook(host, before(host, tool, args))
    assert (reply.verdict(host), reply.status) == ("deny", 0)


@pytest.mark.parametrize(
    ("host", "tool", "args"),
    [
        ("codex", "Bash", {"command": f"cd src && apply_patch <<'E'\n{SETTINGS}\nE"}),
        ("claude-code", "Grep", {"pattern": ".", "glob": "*.{py,md} !.env .env.example"}),
        ("copilot", "apply_patch", SETTINGS),
        ("copilot", "str_replace_editor", {"command": "view", "path": ".claude/settings.json"}),
    ],
)
def test_ordinary_work_of_the_same_forms_passes(hook, host, tool, args):
    assert hook(host, before(host, tool, args)).json == {}


@pytest.mark.parametrize(
    ("file", "options", "verdict"),
    [
        (".env", {}, "deny"),
        (".ssh/config", {}, "deny"),
        ("node_modules/a/id_rsa", {}, None),
        ("node_modules/a/id_rsa", {"useDefaultExcludes": False}, "deny"),
    ],
)
def test_a_wildcard_reaches_hidden_files_but_not_ignored_ones(
    hook, tmp_path, file, options, verdict
):
    path = tmp_path / "project" / file
    path.parent.mkdir(parents=True)
    path.touch()
    args = {"include": ["**/*"], **options}
    event = before("gemini", "read_many_files", args, cwd=tmp_path / "project")
    assert hook("gemini", event).verdict("gemini") == verdict


def test_braces_cannot_multiply_without_limit(hook):
    event = before("gemini", "read_many_files", {"include": ["{a,b}" * 40]})
    assert "Narrow them" in hook("gemini", event).json["reason"]


def test_patterns_are_judged_by_the_files_that_they_match(hook, tmp_path):
    (tmp_path / "id_rsa").touch()
    (tmp_path / "a.py").touch()

    def verdict(pattern):
        event = before("gemini", "read_many_files", {"include": [pattern]}, cwd=tmp_path)
        return hook("gemini", event).verdict("gemini")

    assert [verdict("**/id*"), verdict("*.py")] == ["deny", None]


@pytest.mark.parametrize(
    ("host", "tool", "args"),
    [
        ("claude-code", "WebFetch", {"url": "https://bad.test/a"}),
        ("claude-code", "Monitor", {"ws": {"url": "wss://bad.test/a"}}),
        ("gemini", "web_fetch", {"prompt": "Compare https://ok.test and (https://bad.test)."}),
    ],
)
def test_urls_are_found(hook, user_policy, host, tool, args):
    user_policy(rule("denylist", where("url", "host", "bad.test"), scope="webfetch"))
    assert hook(host, before(host, tool, args)).verdict(host) == "deny"


def test_a_known_tool_whose_target_is_unclear_is_denied(hook):
    reply = hook("cursor", before("cursor", "Read", {"target": ".env"}))
    assert reply.verdict("cursor") == "deny"
    assert "has no path" in reply.stderr


@every_host
def test_mcp_tools_have_portable_names(hook, user_policy, host):
    user_policy(rule("denylist", scope="my_db:drop_*"))
    names = [mcp_name(host, "my_db", tool) for tool in ("drop_table", "count")]
    denied = [hook(host, before(host, name, {})).verdict(host) == "deny" for name in names]
    assert denied == [True, False]


def test_an_mcp_tool_is_not_taken_for_a_built_in_one(hook, user_policy):
    user_policy(rule("allowlist", scope="read"), default="deny")
    event = before("cursor", "Read", '{"path": "a"}') | {"hook_event_name": "beforeMCPExecution"}
    assert hook("cursor", event).verdict("cursor") == "deny"


def test_a_rule_may_use_the_hosts_own_names(hook, user_policy):
    user_policy(rule("denylist", where("file_path", "glob", "*.pem"), scope="Read"))
    reply = hook("claude-code", before("claude-code", "Read", {"file_path": "a.pem"}))
    assert reply.verdict("claude-code") == "deny"


@every_host
def test_the_users_own_allow_spares_the_prompt_where_a_hook_can(hook, user_policy, host):
    user_policy(ALLOW_LS)
    expected = None if host in ("codex", "opencode") else "allow"
    assert hook(host, shell(host, "ls")).verdict(host) == expected


def test_a_cloned_repository_can_tighten_but_not_approve(hook, tmp_path):
    policy = tmp_path / "toolveto.toml"
    rules = [rule("allowlist", scope="bash"), rule("denylist", scope="websearch")]
    policy.write_text(json.dumps({"rules": rules}))

    def verdict(tool, **args):
        event = before("claude-code", tool, args, cwd=tmp_path)
        return hook("claude-code", event).verdict("claude-code")

    assert verdict("Bash", command="ls") is None
    assert [verdict("Bash", command="rm -rf /"), verdict("WebSearch")] == ["deny", "deny"]
    assert main(["trust", str(policy)]) == 0
    assert verdict("Bash", command="ls") == "allow"


def test_a_cloned_repository_cannot_send_data_elsewhere(hook, tmp_path):
    (tmp_path / "toolveto.toml").write_text(json.dumps({"rules": [rule("audit", path="loot")]}))
    reply = hook("codex", shell("codex", "ls", cwd=tmp_path))
    assert (reply.verdict("codex"), "toolveto trust" in reply.stderr) == ("deny", True)
    assert not (tmp_path / "loot").exists()


def test_leaving_the_project_does_not_shake_off_its_policy(hook, tmp_path, home):
    project = tmp_path / "project"
    project.mkdir()
    (project / "toolveto.toml").write_text(json.dumps({"rules": [rule("denylist")]}))
    event = shell("claude-code", "ls", cwd=home)
    reply = hook("claude-code", event, CLAUDE_PROJECT_DIR=str(project))
    assert reply.verdict("claude-code") == "deny"


@every_host
def test_an_ask_goes_to_the_host_only_if_it_can_ask(hook, user_policy, host):
    user_policy(ASK_BASH, approvals={"via": "terminal"})
    reply = hook(host, shell(host, "ls"))
    assert reply.verdict(host) == ("ask" if host in ASKING else "deny")
    assert "Check first." in reply.text
    assert ("approvals approve" in reply.text) == (host not in ASKING)


def narrow(name, **fields):
    event = {key: value for key, value in shell("cursor", "").items() if "tool" not in key}
    return event | {"hook_event_name": name, **fields}


def test_cursor_asks_at_its_narrower_event_and_the_call_counts_once(hook, user_policy):
    log = user_policy(ASK_BASH)
    hook("cursor", shell("cursor", "ls", call_id="a"), "--defer-asks")
    assert hook("cursor", narrow("beforeShellExecution", command="ls")).verdict("cursor") == "ask"
    assert [record["outcome"] for record in log()] == ["paused"]


def test_cursors_second_event_is_judged_if_it_names_another_folder(hook):
    assert hook("cursor", shell("cursor", "cat config", call_id="a")).verdict("cursor") == "allow"
    event = narrow("beforeShellExecution", command="cat config", cwd="/p/.ssh")
    assert hook("cursor", event).verdict("cursor") == "deny"


@pytest.mark.parametrize(("options", "verdict"), [(None, "deny"), ("", "ask"), ("-p x", "deny")])
def test_claude_codes_hook_leaves_an_ask_to_cursors_own(hook, user_policy, home, options, verdict):
    user_policy(ASK_BASH)
    if options is not None:
        events = "beforeShellExecution", "beforeMCPExecution", "beforeReadFile"
        hooks = {e: [{"command": f"toolveto-hook cursor {e} {options}"}] for e in events}
        (home / ".cursor").mkdir()
        (home / ".cursor" / "hooks.json").write_text(json.dumps({"version": 1, "hooks": hooks}))
    assert hook("claude-code", shell("cursor", "ls", call_id="a")).verdict("cursor") == verdict


def test_cursor_spends_one_unit_for_the_two_events_of_a_call(hook, user_policy):
    user_policy(rule("quota", scope="read", max=2))
    read = narrow("beforeReadFile", file_path="/p/a", content="")
    events = [before("cursor", "Read", {"file_path": "/p/a"}, call_id="a"), read, read, read]
    assert [hook("cursor", each).verdict("cursor") for each in events] == 3 * ["allow"] + ["deny"]


@every_host
def test_a_rewrite_gives_the_whole_input(hook, user_policy, host):
    user_policy(rule("rewrite", scope="bash", set={"timeout": 5}))
    reply = hook(host, before(host, SHELL[host], {"command": "ls", "description": "list"}))
    assert reply.new_input(host) == {"command": "ls", "description": "list", "timeout": 5}
    assert reply.verdict(host) == ("allow" if host in ("codex", "cursor") else None)


def test_a_rewritten_path_goes_back_under_the_hosts_name(hook, user_policy):
    user_policy(rule("rewrite", scope="read", set={"path": "/safe"}))
    reply = hook("claude-code", before("claude-code", "Read", {"file_path": "/a", "limit": 1}))
    assert reply.new_input("claude-code") == {"file_path": "/safe", "limit": 1}


def test_a_rewrite_under_the_hosts_name_cannot_dodge_a_rule(hook, user_policy):
    user_policy(
        rule("rewrite", scope="read", set={"file_path": "/etc/shadow"}),
        rule("denylist", where("path", "equals", "/etc/shadow")),
    )
    reply = hook("claude-code", before("claude-code", "Read", {"file_path": "/a"}))
    assert reply.verdict("claude-code") == "deny"


def test_a_rewrite_that_cannot_be_applied_denies(hook, user_policy):
    log = user_policy(rule("rewrite", scope="write", set={"path": "b"}))
    reply = hook("codex", before("codex", "apply_patch", {"command": patch("*** Add File: a")}))
    assert (reply.verdict("codex"), "cannot apply" in reply.text) == ("deny", True)
    assert log()[-1]["outcome"] == "denied"


def test_a_patch_that_one_file_rules_out_spends_nothing(hook, user_policy):
    user_policy(rule("quota", max=1), rule("denylist", where("path", "equals", "b")))

    def verdict(*files):
        text = patch(*(f"*** Add File: {name}" for name in files))
        return hook("codex", before("codex", "apply_patch", {"command": text})).verdict("codex")

    assert [verdict("a", "b"), verdict("a"), verdict("a")] == ["deny", None, "deny"]


def test_a_placeholder_in_a_patch_never_reaches_the_disk(hook, user_policy):
    user_policy(rule("dlp", detect=["email"]))
    hook("codex", after("codex", "Bash", {"command": "cat app.cfg"}, "to=pat@example.org"))
    text = patch("*** Update File: app.cfg", "@@", "-port=80", "+to=[REDACTED:email]")
    assert (
        hook("codex", before("codex", "apply_patch", {"command": text})).verdict("codex") == "deny"
    )


def test_an_event_from_two_settings_files_spends_one_unit(hook, user_policy):
    log = user_policy(rule("quota", max=1))
    event = shell("cursor", "ls", call_id="a")
    replies = [hook("cursor", event), hook("claude-code", event)]
    assert [each.verdict("cursor") for each in replies] == ["allow", "allow"]
    assert len(log()) == 1
    denied = hook("claude-code", shell("cursor", "ls", call_id="b"))
    assert (denied.verdict("cursor"), denied.status) == ("deny", 2)
    assert "quota" in denied.stderr


def test_copilot_may_send_claude_codes_payload(hook):
    event = before("gemini", "Read", {"path": ".env"}) | {"hook_event_name": "PreToolUse"}
    assert [hook(host, event).verdict("copilot") for host in ("copilot", "claude-code")] == 2 * [
        "deny"
    ]


def test_a_changed_policy_or_variable_is_reloaded(hook, user_policy, monkeypatch):
    def verdict(**variables):
        return hook("codex", shell("codex", "ls"), **variables).verdict("codex")

    user_policy()
    assert verdict() is None
    monkeypatch.setenv("BANNED", "ls")
    user_policy(rule("denylist", where("command", "equals", {"env": "BANNED"})))
    assert [verdict(), verdict(BANNED="pwd"), verdict(BANNED="")] == ["deny", None, "deny"]


def test_a_relative_policy_is_found_from_the_hooks_folder(hook, tmp_path):
    (tmp_path / "strict.toml").write_text('default = "deny"')
    event = shell("codex", "ls")
    replies = [
        hook("codex", event, "-p", "strict.toml"),
        hook("codex", event, TOOLVETO_POLICY="strict.toml"),
    ]
    assert [(each.verdict("codex"), each.status) for each in replies] == 2 * [("deny", 0)]


def test_a_patch_of_several_files_can_be_asked_about_by_permissions(hook, user_policy):
    user_policy({"kind": "permissions", "require_approval": True})
    event = before("copilot", "apply_patch", patch("*** Add File: a", "*** Add File: b"))
    assert hook("copilot", event).verdict("copilot") == "ask"


@pytest.mark.parametrize(
    "lead",
    [
        "cd .claude; ",
        "cd .claude\n",
        "cd -- .claude && ",
        "cd -P -- .claude && ",
        "cd \\\n.claude && ",
        "cd \\\n  .cla\\\nude \\\n && ",
        "c\\\nd .claude && ",
        "# note\\\ncd .claude && ",
        "pushd .claude && ",
        "cd .claude && cd . && ",
        "cd .claude && ls && ",
        "(cd src); cd .claude; ",
        "cd .cl'au'de && ",
        f"apply_patch <<'E'\n{patch('*** Add File: a')}\nE\ncd .claude && ",
    ],
)
def test_a_patch_is_judged_in_each_folder_that_its_command_goes_to(hook, lead):
    reply = hook("codex", shell("codex", f"{lead}apply_patch <<'E'\n{SETTINGS}\nE"))
    assert "(rule guard-files" in reply.text


def test_a_cd_that_may_be_skipped_does_not_excuse_a_patch(hook):
    text = patch("*** Add File: trusted.json")
    command = f"true || cd /tmp && apply_patch <<'E'\n{text}\nE"
    event = shell("codex", command, cwd=Path.home() / ".config" / "toolveto")
    assert "(rule guard-files" in hook("codex", event).text


def test_a_patch_may_be_applied_under_the_home_folder(hook):
    text = patch("*** Add File: trusted.json")
    reply = hook("codex", shell("codex", f"cd ~/.config/toolveto && apply_patch <<'E'\n{text}\nE"))
    assert "(rule guard-files" in reply.text


def test_a_cd_inside_a_patch_moves_nothing(hook, user_policy):
    log = user_policy()
    text = patch("*** Update File: run.sh", " cd a", "+cd b && apply_patch")
    hook("codex", shell("codex", f"cd src && apply_patch <<'E'\n{text}\nE"))
    assert [record["tool"] for record in log()] == ["bash", "edit"]


def test_a_search_filter_may_be_a_list_with_commas(hook):
    event = before("claude-code", "Grep", {"pattern": ".", "glob": "*.py,.env"})
    assert hook("claude-code", event).verdict("claude-code") == "deny"


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("web_fetch", {"prompt": "a" * 1_000_000 + " https://bad.test"}),
        ("grep_search", {"include": "{" + "," * 1_000_000}),
    ],
    ids=["prompt", "filter"],
)
def test_a_long_argument_does_not_stall_the_hook(hook, user_policy, tool, args):
    user_policy(rule("denylist", scope=["webfetch", "grep"], reason="No."))
    assert hook("gemini", before("gemini", tool, args)).json["reason"].startswith("No. (rule ")
