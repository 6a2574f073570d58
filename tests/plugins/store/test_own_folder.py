"""The default store's folder is in a repository, where git may remove it or add links to it."""

import shutil
import sqlite3

import pytest

from support import in_threads, rule
from toolveto import Call, Guard

CALL = Call("tool", session="s")
OWN = "sqlite:///.toolveto/state.db"
TOKENS = rule("dlp", detect="email", results="tokenize", restore_to="mail", id="d")


def admitted(guard, times):
    decisions = [guard.admit(CALL) for _ in range(times)]
    assert [each.reason for each in decisions if each.failed] == []
    return sum(each.verdict == "allow" for each in decisions)


@pytest.mark.parametrize("is_reopened", [False, True])
def test_guards_go_on_together_once_the_folder_is_removed(write_policy, tmp_path, is_reopened):
    policy = write_policy(OWN, rule("quota", max=30, per="global"), state={"timeout_seconds": 60})
    with Guard.from_file(policy) as one, Guard.from_file(policy) as other:
        guards = [one, other]
        assert sum(in_threads(4, lambda n: admitted(guards[n % 2], 2))) == 8
        shutil.rmtree(tmp_path / ".toolveto")
        if is_reopened:
            with Guard.from_file(policy) as third:
                assert admitted(third, 1) == 1
        assert sum(in_threads(4, lambda n: admitted(guards[n % 2], 10))) == 30 - is_reopened
    with Guard.from_file(policy) as later:
        assert admitted(later, 1) == 0


def test_a_file_that_has_lost_its_tables_costs_one_call(write_policy, tmp_path):
    with Guard.from_file(write_policy(OWN, rule("quota", max=2))) as guard:
        assert admitted(guard, 1) == 1
        database = sqlite3.connect(tmp_path / ".toolveto/state.db")
        for table in ("schema", "entries", "sessions"):
            database.execute(f"DROP TABLE toolveto_{table}")
        database.close()
        assert guard.admit(CALL).failed
        assert admitted(guard, 3) == 2


@pytest.mark.parametrize("first_to_write", [0, 1])
def test_old_and_new_guards_agree_on_the_key_once_it_is_removed(
    write_policy, tmp_path, first_to_write
):
    policy = write_policy(OWN, TOKENS)
    with Guard.from_file(policy) as old:
        old.run(CALL, lambda: "kim@example.org")
        shutil.rmtree(tmp_path / ".toolveto")
        with Guard.from_file(policy) as new:
            writer, reader = (new, old) if first_to_write else (old, new)
            token = writer.run(CALL, lambda: "pat@example.org").data
            restored = reader.admit(Call("mail", {"to": token}, session="s")).call
    assert restored.args == {"to": "pat@example.org"}


@pytest.mark.parametrize("link", [".toolveto", ".toolveto/state.db"])
@pytest.mark.parametrize("target_exists", [False, True])
def test_nothing_is_written_through_a_link(
    write_policy, tmp_path, tmp_path_factory, link, target_exists
):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    if target_exists:
        (elsewhere / "state.db").touch(0o755)
    before = {path: path.stat() for path in elsewhere.iterdir()}
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(elsewhere if link == ".toolveto" else elsewhere / "state.db")
    with Guard.from_file(write_policy(OWN, TOKENS)) as guard:
        assert guard.run(CALL, lambda: "pat@example.org").error
    with Guard.from_file(write_policy(OWN, rule("quota", max=1))) as guard:
        decision = guard.admit(CALL)
        assert decision.verdict == "deny"
        assert f"{link} is a link" in decision.reason
        assert {path: path.stat() for path in elsewhere.iterdir()} == before
        (tmp_path / link).unlink()
        assert admitted(guard, 2) == 1
