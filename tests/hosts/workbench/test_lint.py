import json
import re
from pathlib import Path

import attrs
import pytest

import toolveto
from toolveto import catalog
from toolveto_workbench._linting.model import CODES

ROOT = Path(__file__).parents[3]
ALLOW, ASK, DENY = "allowlist", "ask", "denylist"
DEAD = '[[rules]]\nid = "a"\nkind = "denylist"\nscope = "x"\n\n{}[[rules]]{}\nid = "b"\n'
DEAD += 'kind = "ask"\nscope = "x"\n'


def on(op, value, path="n"):
    return {"param_path": path, "op": op, "value": value}


def rule(kind, matcher=None, scope="t", **keys):
    return {"kind": kind, "scope": scope, **({"matcher": matcher} if matcher else {}), **keys}


def bash(kind, op, value):
    return rule(kind, on(op, value, "command"), "bash")


def sql(kind, op, value):
    return rule(kind, on(op, value, "sql"))


def gate(**keys):
    return rule("gated-allowlist", **{"stmt_param": "sql", "source_tool": "render", **keys})


@pytest.fixture
def found(cli, write):
    """The findings, as "CODE RULE". Rules are called a, b, c and so on."""

    def found(*rules, default="ask", **header):
        named = [{"id": id, **each} for id, each in zip("abcdef", rules, strict=False)]
        file = write("p.json", {"default": default, "rules": named, **header})
        outcome = cli("lint", file, "--format", "json")
        assert outcome.status in (0, 1), outcome.err
        findings = json.loads(outcome.out)["findings"]
        assert outcome.status == bool(findings)
        return ", ".join(f"{each['code']} {each['rule']}" for each in findings)

    return found


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([rule(DENY), rule(DENY)], "shadowed b"),
        ([rule(DENY), rule(DENY, scope="*")], "shadowed a"),
        ([rule(DENY, on("gt", 500)), rule(DENY, on("ge", 100))], "shadowed a"),
        ([rule(ASK, on("gt", 500)), rule(DENY, on("gt", 100))], "overruled a"),
        ([rule(ALLOW, on("equals", "ab")), rule(ASK, on("glob", "a*"))], "overruled a"),
        ([bash(DENY, "shell", "git"), bash(ALLOW, "shell", "git status")], "overruled b"),
        ([rule(ALLOW, scope=["t", "u"]), rule(DENY), rule(ASK, scope="u")], "overruled a"),
        ([rule("permissions", scope="*", disabled_tools="t"), rule(ALLOW)], "overruled b"),
        ([rule(DENY), rule("truncate", max_bytes=5000)], "shadowed b"),
        ([rule(DENY, [on("gt", 9), on("le", 9)])], "contradictory a"),
        ([rule(ALLOW, [on("equals", "x"), on("equals", "y")])], "contradictory a"),
        ([rule(ASK, on("gt", 9), unless=on("gt", 5))], "contradictory a"),
        ([rule("permissions", allowed_tools="t", disabled_tools="t*")], "contradictory a"),
        ([gate(), rule(DENY, scope="render")], "source-denied a"),
        ([rule("requires", first="u"), rule(DENY, scope="u")], "source-denied a"),
        ([rule("flow", after=["u", "v"]), rule(DENY, scope="u")], "source-denied a"),
        ([rule("stop-gate", needs="u"), rule(DENY, scope="u")], "source-denied a"),
        ([gate(read_pattern=r"(?i)^\s*(select|with)\b")], "writing-read-pattern a"),
        ([bash(DENY, "contains", "rm -rf")], "text-match a"),
        ([bash(ASK, "regex", r"git\s+push.*--force")], "text-match a"),
        ([bash(DENY, "equals", "rm -rf /")], "text-match a"),
        ([bash(DENY, "regex", r"curl.*\|\s*(ba)?sh")], "text-match a"),
        ([bash(ALLOW, "glob", "git status*")], "text-match a"),
        ([bash(ALLOW, "regex", r"^(ls|cat)\b")], "text-match a"),
        ([sql(DENY, "regex", r"(?i)\bdrop\s+table")], "text-match a"),
        ([sql(ALLOW, "regex", "^SELECT ")], "text-match a"),
    ],
)
def test_a_fault_is_found(found, rules, expected):
    assert found(*rules) == expected


@pytest.mark.parametrize(
    "rules",
    [
        [rule(DENY, mode="shadow"), rule(ALLOW)],
        [rule(DENY), rule(ASK, mode="shadow")],
        [rule(DENY, unless=on("lt", 5)), rule(ALLOW)],
        [rule(DENY, on("gt", 1), on_opaque="ignore"), rule(DENY, on("gt", 5))],
        [rule(DENY, on("gt", 5), reason="Far too much."), rule(DENY, on("gt", 1))],
        [rule(ASK), rule(ASK, on("gt", 5), approvers=["finance"])],
        [rule(DENY, on("contains", "0")), rule(ALLOW, on("equals", 1)), rule("audit", path="a")],
        [rule(DENY, [on("equals", 7), on("equals", "007")])],
        [rule(DENY, [on("ge", 9), on("le", 9)])],
        [bash(DENY, "shell", "ls") | {"unless": on("shell", "ls", "command")}],
        [bash(ALLOW, "shell", "find"), bash(ALLOW, "shell", "find -delete")],
        [gate(), rule(DENY, on("gt", 1), "render")],
        [gate(state_key="k"), gate(state_key="k", source_tool="u"), rule(DENY, scope="render")],
        [gate(read_pattern=r"(?i)select\b")],
        [bash(DENY, "contains", "internal.example.com")],
        [bash(ALLOW, "regex", "^git status$")],
        [bash(ALLOW, "equals", ["git status", 5])],
        [rule(DENY, on("contains", "delete", "query"), "search")],
    ],
)
def test_a_lookalike_is_not(found, rules):
    assert found(*rules) == ""


def test_floors(found):
    floor = [{"scope": ["bash", "git:*"]}, {"scope": "pay", "matcher": on("le", 100)}]
    assert found(rule(ALLOW, scope="crm:x"), floor=floor) == "outside-floor a"
    assert found(rule(ASK, on("gt", 100), "pay"), floor=floor[1:]) == "outside-floor a"
    assert found(rule(ASK, on("ge", 100), "pay"), floor=floor[1:]) == ""
    assert found(gate(scope="bash", source_tool="db:x"), floor=floor) == "source-denied a"
    assert found(rule(ASK, scope=["Bash"]), rule(ASK, scope="commit"), floor=floor) == ""
    assert found(rule(DENY, scope="crm:x", reason="Use the web form."), floor=floor) == ""


def test_defaults(found):
    assert found(gate(), default="deny") == "source-denied a"
    assert found(gate(), rule(ASK, scope="render"), default="deny") == ""
    assert found(rule(ALLOW), default="allow") == "idle-allowlist a"
    assert found(rule(ALLOW), default="allow", floor={"scope": "t"}) == ""


def test_a_kind_that_replaces_a_known_one_proves_nothing(found, monkeypatch):
    @attrs.frozen
    class Lenient:
        @toolveto.hookimpl
        def pre_tool(self):
            return None

    load = catalog.kinds.load
    monkeypatch.setattr(catalog.kinds, "load", lambda name: Lenient if name == DENY else load(name))
    assert found(rule(DENY), rule(ALLOW)) == ""


def test_overriding_an_include_is_no_fault_but_being_overridden_is(found, write):
    write("base.json", {"rules": [rule(ASK, id="base")]})
    assert found(rule(DENY), include=["base.json"]) == ""
    assert found(rule(ALLOW), include=["base.json"]) == "overruled a"
    assert found(rule(DENY, scope="bash"), include=["toolveto:coding-agent"]) == ""


def test_a_project_cannot_allow_what_its_user_denies(cli, write, home):
    write(home / ".config/toolveto/toolveto.toml", {"rules": [rule(DENY, id="mine")]})
    write("toolveto.toml", {"default": "ask", "rules": [rule(ALLOW, id="theirs")]})
    assert re.search("overruled: rule theirs: .* in the base .*, 'mine' denies", cli("lint").out)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_report_and_comments(cli, write, project, encoding):
    def lint(above, beside, *options):
        write("p.toml", DEAD.format(above, beside).replace("\n", "\r\n").encode(encoding))
        return cli("lint", "p.toml", *options)

    outcome = lint("", "")
    assert outcome.status == 1
    assert outcome.out.startswith(f"{project / 'p.toml'}:6: overruled: rule b: ")
    assert "`unless`" in outcome.out.splitlines()[1]
    assert "No findings, 1 silenced." in lint("# lint: ignore overruled\n# Why.\n", "").err
    assert lint("", "  # lint: ignore shadowed, overruled").status == 0
    assert lint("# lint: ignore overruled:b\n\n", "").status == 0
    assert lint("# lint: ignore overruled\n\n", "").status == 1
    assert lint("", "", "--ignore", "overruled").status == 0
    assert lint("", "", "--ignore", "overruled:a").status == 1
    assert "p.toml:6: 'overuled' is not" in lint("# lint: ignore overuled\n", "").refusal


def test_a_floor_entry_has_a_line(cli, write):
    text = '\n[[floor]]\nscope = "bash"\n'
    text += 'matcher = { param_path = "command", op = "glob", value = "ls*" }\n'
    assert "p.toml:2: text-match: floor: " in cli("lint", write("p.toml", text)).out


def test_bad_input_exits_2(cli, write):
    assert "unknown" in cli("lint", write("p.toml", "defualt = 1")).refusal
    assert "cannot be read" in cli("lint", "absent.toml").refusal


def test_no_value_from_the_environment_is_printed(cli, write, monkeypatch):
    monkeypatch.setenv("HIDDEN", "zq9")
    hidden = {"env": "HIDDEN"}
    rules = [
        rule(DENY, reason=hidden),
        rule(ASK, scope=hidden),
        rule(ALLOW, scope="u", id="\x1b[2J"),
    ]
    rules += [rule(ALLOW), gate(scope="v", source_tool=hidden)]
    file = write("p.json", {"rules": rules, "floor": {"scope": ["t", "v"]}})
    outcome = cli("lint", file, "--tools", write("t.json", [{"name": "t"}]))
    assert outcome.status == 1
    assert not re.search("zq9|\x1b", outcome.out + outcome.err)


@pytest.mark.parametrize("secret", ["pat:sesame", "ghp_" + "aB" * 18, "hunter22"])
def test_an_example_leaves_out_what_could_be_a_credential(cli, write, secret):
    file = write("p.json", {"rules": [bash(DENY, "contains", f"curl -u {secret}")]})
    assert re.search(r"misses `curl  -u (pat:)?…`", cli("lint", file).out)


def test_what_is_shipped_is_clean(cli, write):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    shipped = [write(f"readme{n}.toml", block) for n, block in enumerate(blocks)]
    shipped += [f"toolveto:{name}" for name in catalog.packs.names()]
    shipped += [*ROOT.glob("examples/*.toml"), *ROOT.glob("plugins/packs/src/*/safe-commands.toml")]
    assert len(shipped) >= 8
    for policy in shipped:
        assert cli("lint", policy)[:2] == (0, ""), policy


def test_one_dead_rule_is_found_among_many(cli, write):
    rules = [rule(DENY, on("equals", f"v{n}")) for n in range(500)]
    rules.append(rule(ASK, on("equals", "v499"), id="last"))
    [line, _] = cli("lint", write("p.json", {"rules": rules})).out.splitlines()
    assert "overruled: rule last" in line


def test_every_code_is_documented():
    text = (ROOT / "docs/reference/commands/lint.md").read_text()
    assert set(re.findall(r"^\| `([a-z-]+)` \|", text, re.MULTILINE)) >= set(CODES)


@pytest.mark.parametrize("keys", [{"writable": ["out"]}, {"network": ["pypi.org"]}])
def test_a_sandbox_rule_is_of_use_whatever_becomes_of_calls(found, keys):
    sandbox = {"kind": "sandbox", **keys}
    assert found(sandbox, default="deny", floor=[{"scope": "t"}]) == ""
    assert found(rule(DENY, scope="sandbox_connect"), sandbox, default="allow") == ""


def test_a_count_below_a_bases_is_overruled(found, write):
    base = write("base.json", {"rules": [rule(ASK, id="two", approvals_needed=2)]})
    assert found(rule(ASK, approvals_needed=1), extends=[base]) == "overruled a"
    assert not found(rule(ASK, approvals_needed=3), extends=[base])
