"""Which layers a command uses: each -p, the system's policy, and the bases of a project."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import click
import pytest

from toolveto import Call, Guard
from toolveto_common.answering import open_policy
from toolveto_common.options import watched_guard
from toolveto_common.resolution import resolve
from toolveto_common.trust_list import trusted_texts

QUOTA = '[[rules]]\nid = "one"\nkind = "quota"\nscope = "deploy"\nmax = 1\nper = "global"\n'
AUDIT = '[[rules]]\nkind = "audit"\nscope = "*"\npath = "logs/audit.jsonl"\n'
INBOX = '[approvals]\nvia = "inbox"\n'
TOOLS = ("a", "b", "system", "user", "org", "project")


def denying(tool):
    return f'[[rules]]\nid = "no-{tool}"\nkind = "denylist"\nscope = "{tool}"\n'


def denied_by(guard):
    return {tool for tool in TOOLS if guard.check(Call(tool)).verdict == "deny"}


def denied(**options):
    with resolve(**options).guard() as guard:
        return denied_by(guard)


def deploys(folder, host=None):
    resolution = resolve(folder=folder)
    with (resolution.for_pausing_host(host) if host else resolution).guard() as guard:
        return guard.admit(Call("deploy")).verdict == "allow"


@pytest.fixture
def system(system_folder, write):
    return lambda text: write(system_folder / "toolveto.toml", text)


@pytest.fixture
def own(config, write):
    return lambda text: write(config / "toolveto.toml", text)


@pytest.fixture
def trusted(cli, write, project):
    def trusted(name, text):
        write(project / name / "toolveto.toml", text)
        assert cli("trust", project / name).status == 0
        return project / name

    return trusted


def test_each_p_is_a_layer_that_can_only_tighten(cli, write):
    write("a.toml", denying("a"))
    write("b.toml", '[[rules]]\nkind = "allowlist"\nscope = "a"\n' + denying("b"))
    for argv in (["-p", "a.toml", "check"], ["check", "-p", "a.toml"]):
        outcomes = [cli(*argv, "-p", "b.toml", tool) for tool in ("a", "b", "c")]
        assert [each.status for each in outcomes] == [1, 1, 0]
        assert outcomes[0].err.index("a.toml") < outcomes[0].err.index("b.toml")


def test_the_system_policy_lies_under_every_choice(system, own, write, trusted, monkeypatch):
    system(denying("system"))
    assert denied() == {"system"}
    own(denying("user"))
    assert denied() == {"system", "user"}
    assert denied(folder=trusted("p", denying("project"))) == {"system", "project"}
    assert denied(named=write("a.toml", denying("a"))) == {"system", "a"}
    monkeypatch.setenv("TOOLVETO_POLICY", write("b.toml", denying("b")))
    assert denied() == {"system", "b"}


@pytest.mark.parametrize("text", ["rules = [", ""])
def test_a_broken_system_policy_stops_a_command(cli, system, policy, text):
    assert system(text) in cli("check", "t", "-p", policy).refusal


def test_the_pack_protects_a_system_policy_that_does_not_exist(cli, system_folder):
    for name in ("toolveto.toml", "included.toml"):
        assert cli("check", "write", f"path={system_folder / name}").status == 1


@pytest.mark.parametrize("settings", ["", INBOX, '[state]\nurl = "sqlite:///counts.db"\n'])
def test_the_systems_count_holds_in_every_project_and_host(
    system, system_folder, trusted, home, settings
):
    system(settings + QUOTA + AUDIT)
    first, second = trusted("p", denying("a")), trusted("q", ("" if settings else INBOX) + QUOTA)
    assert deploys(first, "hooks")
    assert not any(deploys(f, host) for f in (first, second, home) for host in ("hooks", None))
    assert [each.name for each in system_folder.iterdir()] == ["toolveto.toml"]
    assert "deploy" in (home / ".local/state/toolveto/system/logs/audit.jsonl").read_text()


def test_no_layer_takes_the_systems_count_to_another_store(cli, system, write):
    system(QUOTA)
    write("a.toml", '[state]\nurl = "sqlite:///new.db"\n' + denying("a"))
    assert "a.toml: state: the system policy" in cli("check", "t", "-p", "a.toml").refusal


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="it needs bubblewrap.")
def test_a_real_process_that_cannot_write_etc_keeps_the_systems_state(tmp_path, write, home):
    file = tmp_path / "etc/toolveto/toolveto.toml"
    write(file, INBOX + QUOTA + AUDIT)
    mounts = ["--dev-bind", "/", "/", "--ro-bind", tmp_path / "etc", "/etc"]
    user = ["bwrap", "--unshare-user", "--uid", "1234", "--cap-drop", "ALL", *mounts]
    event = {"hook_event_name": "PreToolUse", "tool_name": "deploy", "tool_input": {}}

    def hook(name):
        (tmp_path / name).mkdir()
        payload = event | {"session_id": name, "tool_use_id": name, "cwd": str(tmp_path / name)}
        return subprocess.run(
            [*user, sys.executable, "-m", "toolveto_coding_agents", "claude-code"],
            input=json.dumps(payload),
            env=os.environ | {"TOOLVETO_IDLE_SECONDS": "1", "USER": "someone"},
            capture_output=True,
            text=True,
            timeout=60,
        )

    first = hook("p")
    assert "/etc/toolveto/toolveto.toml (the system's)" in first.stderr
    assert "deny" not in first.stdout
    assert '"deny"' in hook("q").stdout
    assert (home / ".local/state/toolveto/system/logs/audit.jsonl").exists()
    file.chmod(0)
    assert "cannot be read" in hook("r").stdout


def test_init_extends_the_users_policy_which_stays_live(cli, own, project, home, write):
    path = own(denying("user") + AUDIT)
    assert f"extends {path}" in cli("init").err
    starter = (project / "toolveto.toml").read_text()
    assert str(home) not in starter
    assert denied() == {"user"}
    assert cli("trust").status == 0
    assert [file for texts in trusted_texts().values() for file, _ in texts] == [
        project / "toolveto.toml"
    ]
    own(denying("a") + AUDIT)
    assert denied() == {"a"}
    write("toolveto.toml", starter + denying("project"))
    assert denied() == {"a", "project"}
    assert not resolve().describe_waiting()
    write("toolveto.toml", denying("project"))
    assert denied() == {"a", "project"}
    assert f"the removal of the base {path}" in cli("show").err


@pytest.mark.parametrize("is_trusted", [False, True])
def test_what_init_wrote_works_for_a_teammate(cli, own, is_trusted):
    path = own(denying("user"))
    cli("init")
    if not is_trusted:
        cli("trust", "--revoke")
    own(denying("a") + AUDIT)
    assert denied() == {"a"}
    Path(path).unlink()
    assert cli("check", "bash", "command=rm -rf /").status == 1
    assert cli("check", "bash", "command=ls").status == 0
    with Guard.from_file("toolveto.toml") as guard:
        assert guard.check(Call("bash", {"command": "rm -rf /"})).verdict == "deny"


def test_an_untrusted_file_may_extend_the_users_below_a_trusted_one(own, trusted, write):
    own(denying("user") + AUDIT)
    inner = trusted("p", denying("a")) / "inner"
    write(inner / "toolveto.toml", 'extends = ["toolveto:user"]\n' + denying("b"))
    assert denied(folder=inner) == {"a", "b"}


def test_an_edit_to_a_base_waits_for_trust(cli, write):
    write("org.toml", denying("org"))
    write("toolveto.toml", 'extends = ["org.toml"]\n')
    assert "org.toml (a base)" in cli("trust").err
    write("org.toml", denying("a"))
    assert denied() == {"org", "a"}
    assert "the removal of rule 'no-org'" in cli("show").err
    assert '-scope = "org"' in cli("trust").out
    assert denied() == {"a"}


@pytest.mark.parametrize("host", [None, "hooks"])
@pytest.mark.parametrize("base", ["toolveto:user", "../org.toml"])
def test_a_bases_count_holds_across_its_projects(own, write, trusted, home, base, host):
    own(QUOTA)
    write("org.toml", QUOTA)
    first, second = (trusted(name, f'extends = ["{base}"]\n') for name in "pq")
    assert deploys(first, host)
    assert not deploys(second, host)
    assert deploys(home, host) == (base != "toolveto:user")


def test_an_edit_cannot_move_the_store(write, trusted):
    write("p/org.toml", denying("org"))
    folder = trusted("p", 'extends = ["org.toml"]\n')
    before = resolve(folder=folder).state_owner
    write("p/org.toml", denying("org") + QUOTA)
    assert resolve(folder=folder).state_owner == before


@pytest.mark.parametrize("base", ["org.toml", "../org.toml"])
def test_a_worktree_has_its_main_checkouts_bases(project, write, trusted, tmp_path, base):
    write(project / "p" / base, denying("org") + QUOTA)
    main = trusted("p", f'extends = ["{base}"]\n')
    tree = tmp_path.resolve() / "far" / "away"
    shutil.copytree(main, tree)
    write(tree / ".git", f"gitdir: {main}/.git/worktrees/w\n")
    write(main / ".git/worktrees/w/gitdir", f"{tree}/.git\n")
    assert denied(folder=tree) == {"org"}
    for host in (None, "hooks"):
        assert deploys(main, host)
        assert not deploys(tree, host)
    write(tree / "toolveto.toml", f'extends = ["{base}"]\n' + denying("a"))
    assert denied(folder=tree) == {"org", "a"}


def after(guard, change):
    reloaded = threading.Event()
    undo = guard.on_reload(reloaded.set)
    change()
    assert reloaded.wait(20)
    undo()
    return denied_by(guard)


def test_a_watched_guard_chooses_again(cli, own, system, write, config, capsys):
    with click.Context(click.Command("serve")), watched_guard() as guard:
        assert after(guard, lambda: own(denying("user"))) == {"user"}
        assert after(guard, lambda: write("toolveto.toml", denying("a"))) == {"user", "a"}
        assert after(guard, lambda: cli("trust")) == {"a"}
        assert after(guard, lambda: system(denying("system"))) == {"a", "system"}
    said = capsys.readouterr().err
    assert "(the system's)" in said
    assert "Now in force" in said


def test_answering_needs_no_audit_key_where_other_variables_have_defaults(write):
    quota = QUOTA.replace("max = 1", 'max = { env = "MOST", default = 1 }')
    write("a.toml", INBOX + quota + AUDIT + 'key = { env = "NO_SUCH_KEY" }\n')
    with open_policy("a.toml") as (_, logs):
        assert [rule.kind for rule in logs] == ["audit"]
