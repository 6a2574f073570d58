"""A git worktree is held to what was trusted in its main checkout, and no other folder is."""

import os
import shutil
import subprocess

import pytest

from support import rule
from toolveto import Call
from toolveto_common.resolution import resolve

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

NO_DEPLOY = {"rules": [rule("denylist", scope="deploy", id="no-deploy")]}
OPEN = {"default": "allow"}
# The default pack denies this, and only a trusted policy can stand in for the pack.
WIPE = Call("bash", {"command": "rm -rf ~"})


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, *map(str, arguments)], check=True, capture_output=True)


def add_worktree(folder):
    git("init")
    git("add", ".")
    git("commit", "--allow-empty", "-m", "Everything")
    git("worktree", "add", folder)
    return folder.resolve()


def verdicts(folder, *calls):
    with resolve(folder=folder).guard(dry_run=True) as guard:
        return [guard.check(Call(c) if isinstance(c, str) else c).verdict for c in calls]


@pytest.fixture
def trusted(cli, write):
    write("team.toml", NO_DEPLOY)
    write("toolveto.toml", {"include": ["team.toml"]})
    assert cli("trust").status == 0


@pytest.fixture(params=["../beside", ".worktrees/inside"])
def worktree(request, trusted, project):
    return add_worktree(project / request.param)


def test_an_edit_in_a_worktree_tightens_and_does_not_loosen(worktree, project, write):
    assert verdicts(worktree, "deploy", WIPE) == ["deny", "allow"]
    assert f"trusted as {project / 'toolveto.toml'})" in resolve(folder=worktree).describe()[0]
    write(worktree / "team.toml", {"rules": [rule("denylist", scope="mail")]})
    (worktree / "sub").mkdir()
    for folder in (worktree, worktree / "sub"):
        assert verdicts(folder, "deploy", "mail") == ["deny", "deny"]
    assert "the removal of rule 'no-deploy'" in resolve(folder=worktree).describe_waiting()[0]
    assert verdicts(project, "mail") == ["allow"]


def test_a_worktree_without_the_file_is_held_too(worktree):
    (worktree / "toolveto.toml").unlink()
    assert verdicts(worktree, "deploy") == ["deny"]
    assert resolve(folder=worktree).describe_waiting() == []


def test_trust_in_a_worktree_is_for_that_worktree_alone(worktree, project, write, cli):
    assert "Nothing has changed" in cli("trust", "--dry-run", worktree).err
    assert str(project) in cli("trust", "--revoke", worktree).refusal
    write(worktree / "team.toml", OPEN)
    shown = cli("trust", worktree).out
    assert ("no-deploy" in shown, "include" in shown) == (True, False)
    assert verdicts(worktree, "deploy") + verdicts(project, "deploy") == ["allow", "deny"]
    assert str(project) in cli("trust", "--revoke", worktree).err
    assert verdicts(worktree, "deploy") == ["deny"]


@pytest.mark.parametrize("place", ["service", ".."])
def test_a_policy_below_or_above_the_top_of_the_checkout(
    cli, write, project, tmp_path_factory, place
):
    write(f"{place}/toolveto.toml", NO_DEPLOY)
    cli("trust", place)
    worktree = add_worktree(tmp_path_factory.mktemp("far") / "tree")
    write(worktree / "service/toolveto.toml", OPEN)
    assert verdicts(worktree / "service", "deploy") == ["deny"]


def test_an_include_by_absolute_path(cli, write, project):
    write("toolveto.toml", {"include": [write(project / "team.toml", NO_DEPLOY)]})
    cli("trust")
    assert verdicts(add_worktree(project / "../tree"), "deploy", "ls") == ["deny", "allow"]


def test_pointers_by_relative_path(trusted, project):
    worktree = add_worktree(project / "../tree")
    (worktree / ".git").write_text("gitdir: ../project/.git/worktrees/tree\n")
    (project / ".git/worktrees/tree/gitdir").write_text("../../../../tree/.git\n")
    assert verdicts(worktree, WIPE) == ["allow"]


@pytest.mark.parametrize("host", [None, "hooks"])
@pytest.mark.parametrize("top", [{}, {"state": {"url": "sqlite:///.toolveto/other.db"}}])
def test_a_new_worktree_resets_no_quota(cli, write, project, host, top):
    def is_admitted(folder):
        resolution = resolve(folder=folder)
        with (resolution.for_pausing_host(host) if host else resolution).guard() as guard:
            return guard.admit(Call("t")).verdict == "allow"

    write("toolveto.toml", {"rules": [rule("quota", max=2, per="global")], **top})
    cli("trust")
    worktree = add_worktree(project / "../tree")
    assert (
        list(map(is_admitted, [project, worktree, worktree, project])) == [True] * 2 + [False] * 2
    )


def test_the_pack_keeps_tools_from_cutting_the_tie(cli, project):
    cli("init")
    worktree = add_worktree(project / "../tree")
    files = [".git", project / ".git/worktrees/tree/gitdir", "toolveto.toml", "notes.txt"]
    calls = [Call("bash", {"command": f"echo > {file}"}, cwd=worktree) for file in files]
    assert verdicts(worktree, *calls) == ["deny"] * 3 + ["allow"]


@pytest.mark.parametrize(
    "claim", ["copy", "link", "repository", "commondir", "linked entry", "pipe", "bytes"]
)
def test_a_strangers_folder_cannot_claim_the_trust(trusted, project, write, claim):
    real, stranger = add_worktree(project / "../tree"), project.parent / "stranger"
    pointer, entry = stranger / ".git", stranger / "fake/.git/worktrees/x"
    write(stranger / "toolveto.toml", OPEN)
    write(entry / "gitdir", f"{pointer}\n")
    write(entry / "commondir", f"{project / '.git'}\n")
    match claim:
        case "copy":
            shutil.copy(real / ".git", pointer)
        case "link":
            pointer.symlink_to(real / ".git")
        case "repository":
            write(pointer, f"gitdir: {project / '.git'}\n")
        case "commondir":
            write(pointer, f"gitdir: {entry}\n")
        case "linked entry":
            (stranger / "way").symlink_to(project / ".git/worktrees")
            write(pointer, "gitdir: way/tree\n")
        case "pipe":
            os.mkfifo(pointer)
        case "bytes":
            write(pointer, b"gitdir: \xff\x00")
    assert verdicts(stranger, WIPE, "deploy") == ["deny", "allow"]
