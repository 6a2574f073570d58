"""`convert` on coding agents' own rules. Every command here is text to classify. None is run."""

import tomllib
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from toolveto import STRICTNESS, Call, Guard

CLAUDE = ".claude/settings.json"
SHELL = "run_shell_command"


class Converted:
    """A converted policy, and what `convert` said of it."""

    def __init__(self, said):
        self.said, self.text = said, Path("out.toml").read_text()
        self.document = tomllib.loads(self.text)
        self._guard = Guard.from_file("out.toml", dry_run=True)

    def __call__(self, tool, aliases=(), **args):
        """The verdict on a call. None leaves it to the agent."""
        here = str(Path.cwd())
        decision = self._guard.check(Call(tool, args, cwd=here, root=here, aliases=aliases))
        return decision.verdict if decision.rule else None

    def commands(self, lines):
        return {line: self("bash", ("Bash",), command=line) for line in lines}


@pytest.fixture
def convert(cli):
    def convert(*sources):
        done = cli("convert", *sources, "-o", "out.toml", "--force")
        assert done.status == 0, done
        linted = cli("lint", "out.toml")
        assert linted.status == 0, linted.out
        return Converted(done.err)

    return convert


@pytest.fixture
def claude(convert, write):
    return lambda **permissions: convert(write(CLAUDE, {"permissions": permissions}))


@pytest.fixture
def gemini(convert, write):
    return lambda *rules: convert(write("rules.toml", tomli_w.dumps({"rule": list(rules)})))


def ranked(decision, priority, tool=SHELL, **keys):
    return {"toolName": tool, "decision": decision, "priority": priority, **keys}


@pytest.mark.parametrize(
    ("rule", "allowed", "left"),
    [
        ("npm run test:*", ["npm run test", "npm run test -- -u 2>&1"], ["npm run test:e2e"]),
        ("git commit *", ['git commit -m "a; b"'], ["git -C .. commit", "git commit && make"]),
        (
            "git commit *",
            [],
            ["git commit -m $(git commit)", "git commit <a", "sh -c 'git commit'"],
        ),
        ("make check", ["make check"], ["make check install", "make -k check"]),
        ("git * main", ["git merge main"], ["git merge dev", "git merge main dev"]),
        ("tsc*", ["tsc -b"], ["tscx"]),
        ("npm run test*", ["npm run test:e2e -u"], ["npm run build"]),
        ("curl 'h/?a'", ["curl 'h/?a'"], ["curl h/xa"]),
        (r"echo \(a\) \*", [], ["echo '(a)' b"]),
        ("cat:*", ["cat src/a"], ["cat ../a", "cat /etc/hosts", "cat .git/config"]),
        ("cd web && make", [], ["cd web", "make"]),
        ("grep 'a|b' x", [], ["grep a x"]),
    ],
)
def test_claude_allows_no_more_than_its_rule(claude, rule, allowed, left):
    expected = dict.fromkeys(allowed, "allow") | dict.fromkeys(left)
    assert claude(allow=[f"Bash({rule})"]).commands(expected) == expected


@pytest.mark.parametrize(
    ("rule", "denied", "left"),
    [
        ("git push:*", ["ls; A=1 git push x", "git -C a push"], ["echo git push"]),
        ("sudo*", ["sudoedit a", 'sudo "$x"'], ["echo sudo"]),
        ("sh:*", ['sh -c "$x"', "sh", "cat a | sh"], ["shuf"]),
        ("eval:*", ['eval "$(make)"'], ["echo eval"]),
        ("acme --force*", ["acme --force-all", "acme a --force"], ["acme a"]),
        ("acme * --prod *", ["acme a b --prod c", "timeout 5 acme a --prod c"], ["acme a --dev"]),
        ("*DROP TABLE*", ["psql -c 'DROP TABLE a'"], ["psql"]),
        ("make clean && make", ["make clean && make"], ["make"]),
        ("grep 'a|b' x", ["grep 'a|b' x"], ["grep a x"]),
    ],
)
def test_claude_denies_all_that_its_rule_does(claude, rule, denied, left):
    expected = dict.fromkeys(denied, "deny") | dict.fromkeys(left)
    assert claude(deny=[f"Bash({rule})"]).commands(expected) == expected


@pytest.mark.parametrize(
    ("pattern", "denied", "left"),
    [
        ("./vault", ["vault", "a/vault/b"], ["vaults"]),
        ("/vault/**", ["vault/a"], ["a/vault/b", "/vault/a"]),
        ("//srv/vault/**", ["/srv/vault/a"], ["srv/vault/a"]),
        ("~/vault/", ["~/vault/a"], ["vault/a"]),
        ("**/*.{pem,key}", ["a/b.key", "b.pem"], ["b.txt"]),
        ("**", ["a/b"], ["/srv/a"]),
    ],
)
def test_claude_keeps_every_tool_from_a_denied_path(claude, pattern, denied, left):
    policy = claude(deny=[f"Read({pattern})"])
    for path, verdict in (dict.fromkeys(denied, "deny") | dict.fromkeys(left)).items():
        assert {policy(tool, path=path) for tool in ("read", "grep", "edit")} == {verdict}
        assert policy("bash", command=f"head {path}") == verdict


def test_one_slash_in_the_users_file_starts_at_its_folder(convert, write, home):
    write(home / CLAUDE, {"permissions": {"deny": ["Read(/a)"], "allow": ["Edit(/b/**)"]}})
    write(".claude/settings.local.json", {"permissions": {"allow": ["Edit(/c/**)"]}})
    policy = convert("claude-code")
    assert policy("read", path="~/.claude/a") == "deny"
    assert [policy("write", path=path) for path in ("b/x", "c/x")] == [None, "allow"]
    assert str(home) not in policy.text


def test_claudes_modes_and_folders(claude):
    policy = claude(defaultMode="acceptEdits", additionalDirectories=["../docs/"])
    paths = ("a", "../docs/a", "../a", ".git/hooks/x")
    assert [policy("write", path=path) for path in paths] == ["allow", "allow", None, None]
    assert claude(defaultMode="dontAsk", ask=["WebSearch"])("websearch") == "deny"
    policy = claude(defaultMode="bypassPermissions")
    assert policy("bash", command="make") is None
    assert "Left to the agent" in policy.said


def test_claudes_other_tools(claude):
    policy = claude(
        allow=["mcp__docs", "mcp__*", "WebFetch(domain:*.a.org)", "NotebookEdit", "Bash"],
        ask=["Agent(model:opus)", "WebFetch(domain:b.*)"],
        deny=["mcp__docs__drop", "Task(Explore)"],
    )
    assert [policy(tool) for tool in ("docs:get", "docs:drop", "db:get")] == ["allow", "deny", None]
    urls = ("https://x.a.org", "https://a.org", "https://b.net")
    assert [policy("webfetch", url=url) for url in urls] == ["allow", None, "ask"]
    assert policy("agent", subagent_type="Explore") == "deny"
    assert policy("agent", subagent_type="Plan", model="opus") == "ask"
    assert policy("edit", ("Edit",), path="a") is None
    shells = [policy("bash", (name,), command="make") for name in ("Bash", "PowerShell")]
    assert shells == ["allow", None]


def test_a_long_list_becomes_a_few_rules_and_each_change_is_listed(claude):
    allow = [f"Bash(tool{number} run:*)" for number in range(300)]
    policy = claude(allow=[*allow, "Bash(acme ship:*)", "Bash(a | b)"], deny=["Bash(acme)"])
    assert [rule["id"] for rule in policy.document["rules"]] == [
        "claude-deny-commands",
        "claude-allow-commands",
    ]
    for place in ("allow #301 (acme ship)", "allow #302", "deny #1 (acme)"):
        assert f"{CLAUDE}: permissions.{place}" in policy.said
        assert f"#   - {CLAUDE}: permissions.{place}" in policy.text


@pytest.mark.parametrize(
    "command",
    [
        "PGPASSWORD={} psql -h db",
        "mysql -uroot -p{} shop",
        "curl -u kim:{} localhost",
        "curl -H 'X-Api-Key: {}' localhost",
        "curl -H 'Authorization: Bearer {}' localhost",
        "psql postgres://kim:{}@db/shop",
        "acme login --token {}",
        "gh secret set DB --body {}",
        "sshpass -p {} ssh db",
        "aws configure set aws_secret_access_key {}",
    ],
)
@pytest.mark.parametrize("verdict", ["allow", "deny"])
def test_no_secret_is_repeated(claude, command, verdict):
    secret = "plum" + "tree"
    policy = claude(**{verdict: [f"Bash({command.format(secret)})"]})
    assert secret not in policy.text + policy.said
    assert "may hold a secret" in policy.said
    assert policy("bash", command=command.format(secret)) == {"deny": "deny"}.get(verdict)


def test_no_secret_is_repeated_from_other_places(convert, write):
    token = "gh" + "p_" + "aB3dE6gH9" * 4
    rules = f'prefix_rule(["acme"], "prompt", match=["acme {token}"], justification="Use {token}")'
    config = f'[mcp_servers.a]\nenabled = false\nenv = {{ T = "{token}" }}'
    policy = convert(write("a.rules", rules), write("config.toml", config))
    assert token not in policy.text + policy.said
    assert (policy("bash", command="acme"), policy("a:b")) == ("ask", "deny")


CODEX_RULES = """\
READS = ["diff", "log"]
prefix_rule(pattern = ["git", READS + ["push"]], match = ["git log -p"], not_match = ["git tag"])
for tool in ("npm", "yarn"):
    prefix_rule([tool], decision = "forbidden", justification = f"Use pnpm, not {tool}.")
prefix_rule(pattern = ["git", "push"], decision = "prompt", not_match = ["git -C a push"])
network_rule(host = "a.org", protocol = "https", decision = "deny")
"""


def test_codex_rules_and_their_examples(convert, write, cli):
    policy = convert(write("default.rules", CODEX_RULES))
    expected = {"git diff a": "allow", "git push": "ask", "yarn add": "deny", "git tag": None}
    assert policy.commands(expected) == expected
    assert policy("webfetch", url="https://a.org") == "deny"
    assert 'reason = "Use pnpm, not yarn."' in policy.text
    kept = [test["args"]["command"] for test in policy.document["tests"]]
    assert kept == ["git log -p", "git tag"]
    assert "default.rules:5" in policy.said
    assert cli("test", "out.toml").status == 0


def test_codex_config(convert, write, home):
    write(home / ".codex/rules/default.rules", CODEX_RULES)
    server = {"default_tools_approval_mode": "approve", "disabled_tools": ["drop"]}
    server["tools"] = {"put": {"approval_mode": "prompt"}, "move": {"approval_mode": "auto"}}
    files = {":workspace_roots": {".": "write", "vault": "deny", "vault/open": "write"}}
    config = {
        "approval_policy": "never",
        "default_permissions": "mine",
        "permissions": {"mine": {"extends": "base"}, "base": {"filesystem": files}},
        "mcp_servers": {"db": server, "docs": {"enabled_tools": ["get"]}},
    }
    write(home / ".codex/config.toml", tomli_w.dumps(config))
    policy = convert("codex")
    expected = {"db:get": "allow", "db:drop": "deny", "db:put": "ask", "db:move": None}
    expected |= {"docs:get": None, "docs:put": "deny"}
    assert {tool: policy(tool) for tool in expected} == expected
    assert policy("bash", command="git push") == "deny"
    assert [policy("read", path=path) for path in ("vault/a", "vault/open/a")] == ["deny", None]


WORDS = st.lists(st.sampled_from("ab"), max_size=3).map(lambda words: " ".join(["acme", *words]))
RANKED = st.tuples(st.sampled_from(["allow", "ask_user", "deny"]), st.none() | WORDS)


@settings(max_examples=15)
@given(rules=st.lists(RANKED, min_size=1, max_size=5), lines=st.lists(WORDS, min_size=8))
def test_geminis_priorities_never_give_a_looser_verdict(gemini, rules, lines):
    tables = [
        ranked(decision, 100 - rank, **({"commandPrefix": prefix} if prefix else {}))
        for rank, (decision, prefix) in enumerate(rules)
    ]
    for line, verdict in gemini(*tables).commands(lines).items():
        found = (decision for decision, prefix in rules if line.startswith(prefix or ""))
        first = next(found, "").removesuffix("_user")
        assert STRICTNESS[verdict or "allow"] >= STRICTNESS[first or "allow"]
        assert verdict != "allow" or first == "allow"


def test_a_looser_rule_above_becomes_an_exception(gemini):
    policy = gemini(
        ranked("deny", 1, "*", denyMessage="Only reads."),
        ranked("allow", 2, ["read_file", "glob", "update_topic"]),
        ranked("allow", 2, "get", mcpName="docs"),
        ranked("allow", 3, commandRegex=r"git (log|diff)\b"),
        ranked("ask_user", 3, commandPrefix="make"),
        ranked("deny", 4, commandRegex=r"git log .*--output"),
    )
    expected = {"git log -p": "allow", "make a": "ask", "ls": "deny", "git log -p --output": "deny"}
    assert policy.commands(expected) == expected
    tools = ("read", "docs:get", "docs:put", "write")
    assert [policy(tool, path="a") for tool in tools] == ["allow", "allow", "deny", "deny"]
    assert policy("read", ("read_many_files",), path="a") == "deny"
    assert [policy("todo", (own,)) for own in ("update_topic", "write_todos")] == ["allow", "deny"]


@pytest.mark.parametrize(
    "keys",
    [
        {"modes": ["yolo"]},
        {"subagent": "helper"},
        {"argsPattern": r'"content":"a","file_path":"b"'},
    ],
)
def test_what_gemini_alone_can_test_is_widened_or_dropped(gemini, keys):
    for decision, verdict, change in [("deny", "deny", "Widened"), ("allow", None, "Dropped")]:
        policy = gemini(ranked(decision, 1, "write_file", **keys))
        assert policy("write", path="a") == verdict
        assert change in policy.said


def test_geminis_names_for_mcp_tools(gemini):
    policy = gemini(
        ranked("allow", 1, ["mcp_docs_*", "mcp_*_get"]), ranked("deny", 1, "mcp_my_db_drop")
    )
    assert (policy("docs:put"), policy("db:get")) == ("allow", None)
    assert policy("my_db:drop", ("mcp_my_db_drop",)) == "deny"


def test_geminis_argument_patterns(gemini):
    policy = gemini(
        ranked("deny", 1, "write_file"),
        ranked("allow", 2, "write_file", argsPattern=r'\x00"file_path":"src/[^"]*"'),
        ranked("ask_user", 1, "read_file", argsPattern=r"vault|\.key"),
    )
    paths = ("src/a", "a/src/b", "src/Makefile")
    assert [policy("write", path=path) for path in paths] == ["allow", "deny", None]
    assert [policy("read", path=path) for path in ("a.key", "a")] == ["ask", None]


def test_geminis_settings(convert, write, home):
    tools = {"allowed": [f"{SHELL}(make)"], "exclude": ["WebFetchTool"]}
    servers = {"db": {"trust": True, "excludeTools": ["drop"]}, "docs": {"includeTools": ["get"]}}
    write(home / ".gemini/settings.json", {"tools": tools, "mcpServers": servers})
    write(".gemini/settings.json", f'// Ours\n{{"tools": {{"allowed": ["{SHELL}(git log)"]}}}}')
    write(".gemini/policies/a.toml", tomli_w.dumps({"rule": [ranked("allow", 999, "write_file")]}))
    policy = convert("gemini")
    assert policy.commands(["git log", "make"]) == {"git log": "allow", "make": "deny"}
    expected = {"db:get": "allow", "db:drop": "deny", "docs:get": None, "docs:put": "deny"}
    expected |= {"webfetch": "deny", "write": None}
    assert {tool: policy(tool) for tool in expected} == expected

    policy = convert(write("settings.json", {"tools": {"core": ["glob", f"{SHELL}(ls)"]}}))
    assert [policy(tool) for tool in ("glob", "write", "db:get")] == ["allow", "deny", "deny"]
    assert policy.commands(["ls -l", "make"]) == {"ls -l": "allow", "make": "deny"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (CLAUDE, {"permissions": {"deny": "Bash"}}, "permissions.deny: must be a list"),
        (CLAUDE, {"permissions": {"deny": ["Bash(rm"]}}, "deny #1: is not of the form"),
        (CLAUDE, {"model": "opus"}, "no permission rule"),
        (CLAUDE, '{"permissions": ', "settings.json"),
        ("a.rules", 'prefix_rule(["a"], "deny")', "line 1, prefix_rule.decision: must be one of"),
        ("a.rules", '\nopen("marker", "w")', "a.rules:2: has an unknown function"),
        ("a.rules", 'def f():\n  prefix_rule(["a"])', "a.rules:1: would have to be run"),
        ("a.rules", 'a = "x"\n' + "a = a + a\n" * 40, "steps to read"),
        ("a.rules", "prefix_rule(", "a.rules:1: is not valid Starlark"),
        ("a.toml", '[[rule]]\ndecision = "deny"', "rule #1: needs a decision, and a priority"),
        ("a.json", {"rules": [{"kind": "denylst"}]}, "Did you mean"),
    ],
)
def test_a_file_that_might_lose_a_rule_is_refused(cli, write, name, content, message):
    assert message in cli("convert", write(name, content)).refusal


def test_sources_that_cannot_be_used(cli, write):
    assert "has none of" in cli("convert", "codex").refusal
    assert "cannot be converted" in cli("convert", "cursor").refusal
    files = write("a.rules", 'prefix_rule(["a"])'), write(CLAUDE, {"permissions": {}})
    assert "one agent at a time" in cli("convert", *files).refusal
    assert "b.rules: cannot be read" in cli("convert", files[0], "b.rules").refusal


def test_an_allow_covers_no_tool_that_only_shares_a_portable_name(claude):
    policy = claude(allow=["Bash(npm test:*)", "Bash(cat:*)", "WebFetch", "Agent(Explore)"])
    for tool, meant, other, args in [
        ("bash", "Bash", "PowerShell", {"command": "npm test"}),
        ("bash", "Bash", "PowerShell", {"command": "cat a"}),
        ("webfetch", "WebFetch", "Monitor", {"url": "wss://example.org"}),
        ("agent", "Agent", "Workflow", {"subagent_type": "Explore"}),
    ]:
        assert [policy(tool, (name,), **args) for name in (meant, other)] == ["allow", None]
    assert policy("bash", command="npm test") == "allow"


def test_a_denied_read_is_listed_as_one_to_keep(claude):
    assert "keep this rule" in claude(deny=["Read(./secrets/**)"]).said
    assert "keep this rule" not in claude(deny=["Edit(./secrets/**)"]).said


def test_several_agents_rules_join_in_one_policy(cli, write):
    write(CLAUDE, {"permissions": {"deny": ["Bash(make deploy:*)"]}})
    write(".codex/rules/a.rules", 'prefix_rule(pattern=["make", "wipe"], decision="forbidden")')
    assert "`include`" in cli("convert", "claude-code", "codex").refusal
    for agent in ("claude-code", "codex"):
        assert cli("convert", agent, "-o", f"{agent}.toml").status == 0
    guard = Guard.from_file(write("both.toml", 'include = ["claude-code.toml", "codex.toml"]'))
    rules = [guard.check(Call("bash", {"command": f"make {x}"})).rule for x in ("deploy", "wipe")]
    assert rules == ["claude-deny-commands", "codex-deny-commands"]
