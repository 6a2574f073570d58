import contextlib
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import sqlalchemy

from support import Clock, in_threads, refusal, rule
from toolveto import Call, Guard, PolicyError
from toolveto_store import _tables as schema

CALL = Call("tool", session="s")
QUOTA = rule("quota", scope="tool", max=100, id="q")
TOKENS = rule("dlp", detect="email", results="tokenize", restore_to="mail", id="d")


def execute(url, folder, statement):
    url = url.replace(":///state", f":///{folder}/state").replace(
        "postgresql:", "postgresql+psycopg:"
    )
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def test_token_values_are_encrypted_and_survive_a_restart(database_url, write_policy, tmp_path):
    policy = write_policy(database_url, TOKENS)
    with Guard.from_file(policy) as guard:
        token = guard.run(CALL, lambda: "pat@example.org").data
    mail = Call("mail", {"to": token}, session="s")
    with Guard.from_file(policy) as guard:
        assert guard.admit(mail).call.args == {"to": "pat@example.org"}
    assert "example" not in repr(execute(database_url, tmp_path, "SELECT * FROM toolveto_entries"))
    private = list(tmp_path.rglob("state.*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    with Guard.from_file(write_policy(database_url, TOKENS, state={"key": "k" * 32})) as guard:
        decision = guard.admit(mail)
    assert (decision.verdict, decision.failed) == ("deny", True)


def test_a_stored_request_gives_no_way_to_guess_a_masked_value(
    database_url, write_policy, tmp_path
):
    call, told = Call("unlock", {"pin": "1234"}, session="s"), []
    Guard.from_dict({"default": "ask"}, approver=told.append).admit(call)
    policy = write_policy(database_url, rule("ask"), approvals={"via": "inbox"})
    with Guard.from_file(policy) as one, Guard.from_file(policy) as other:
        assert one.admit(call, wait=False).request_id == other.admit(call, wait=False).request_id
        [request] = one.approver.ledger.pending()
    stored = repr(execute(database_url, tmp_path, "SELECT * FROM toolveto_entries"))
    assert request.fingerprint in stored
    assert told[0].fingerprint not in stored


def test_a_session_expires_only_when_it_is_idle(database_url, write_policy, tmp_path):
    clock = Clock()
    policy = write_policy(database_url, {**QUOTA, "max": 1}, state={"idle_seconds": 60})
    with Guard.from_file(policy, clock=clock) as guard:
        guard.admit(Call("tool", session="abandoned"))
        guard.admit(CALL)
        for _ in range(3):
            clock.now += 50
            guard.admit(Call("needs-no-state", session="s"))
        assert guard.check(CALL).verdict == "deny"
    # Closing saves the calls so far. A sweep spares every session until that is done.
    with Guard.from_file(policy, clock=clock) as guard:
        clock.now += 61
        assert [guard.admit(CALL).verdict for _ in range(2)] == ["allow", "deny"]
    rows = execute(database_url, tmp_path, "SELECT * FROM toolveto_entries")
    assert [row.session for row in rows] == ["s"]


def test_a_newer_schema_is_refused_and_an_older_one_migrated(
    database_url, write_policy, tmp_path, monkeypatch
):
    policy = write_policy(database_url, {**QUOTA, "max": 1})
    with Guard.from_file(policy) as guard:
        guard.admit(CALL)
    ran = []
    with monkeypatch.context() as later_version:
        later_version.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ran.append])
        for _ in range(2):
            with Guard.from_file(policy) as guard:
                assert guard.check(CALL).verdict == "deny"
    assert len(ran) == 1
    with pytest.raises(PolicyError, match=r"schema version 2.*Upgrade toolveto"):
        Guard.from_file(policy)


def assert_only_calls_that_need_the_store_are_denied(guard, cause):
    decision = guard.admit(CALL)
    assert (decision.verdict, decision.failed, cause in decision.reason) == ("deny", True, True)
    assert guard.admit(Call("other", session="s")).verdict == "allow"


def test_a_stopped_server_denies_until_it_is_back(postgres, write_policy, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "open-sesame")
    state = {"password": {"env": "DB_PASSWORD"}}
    policy = write_policy(postgres.new_database(), QUOTA, state=state)
    with Guard.from_file(policy) as before:
        before.admit(CALL)
        postgres.stop()
        try:
            during = Guard.from_file(policy)
            for guard in (before, during):
                assert_only_calls_that_need_the_store_are_denied(guard, "connection")
                assert "sesame" not in guard.admit(CALL).message
        finally:
            postgres.start()
        with during:
            assert before.admit(CALL).verdict == during.admit(CALL).verdict == "allow"


def test_a_locked_database_denies_until_it_is_free(database_url, write_policy, tmp_path):
    with Guard.from_file(write_policy(database_url, QUOTA, state={"timeout_seconds": 1})) as guard:
        guard.admit(CALL)
        if database_url.startswith("sqlite"):
            holder, lock, cause = (
                sqlite3.connect(tmp_path / "state.db"),
                "BEGIN IMMEDIATE",
                "locked",
            )
        else:
            import psycopg

            holder, lock, cause = psycopg.connect(database_url), "LOCK toolveto_entries", "timeout"
        with contextlib.closing(holder):
            holder.execute(lock)
            assert_only_calls_that_need_the_store_are_denied(guard, cause)
        assert guard.admit(CALL).verdict == "allow"


FULL_DISK = """
import resource, signal, sys
from toolveto import Call, Guard

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
guard = Guard.from_file(sys.argv[1])
soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
for limit in (soft, 1, soft, soft):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
    decision = guard.admit(Call("tool", session="s"))
    print(decision.verdict, "disk" in decision.reason)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on file size")
def test_a_full_disk_denies_spends_nothing_and_recovers(write_policy):
    policy = write_policy("sqlite:///state.db", {**QUOTA, "max": 2})
    output = subprocess.check_output([sys.executable, "-B", "-c", FULL_DISK, policy], text=True)
    assert output.splitlines() == ["allow False", "deny True", "allow False", "deny False"]


def test_checking_a_policy_or_replaying_creates_nothing(write_policy, tmp_path):
    with Guard.from_file(write_policy("sqlite:///state.db", QUOTA), dry_run=True) as guard:
        assert guard.admit(CALL).verdict == "allow"
    assert [path.name for path in tmp_path.iterdir()] == ["policy.json"]


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"url": "postgresql://u:p@ss@db/x"}, "%40"),
        ({"url": "sqlite://"}, "must name a file"),
        ({"url": "sqlite://state.db"}, "must name a file"),
        ({"url": "postgresql:nonsense"}, "cannot be read"),
        ({"url": "sqlite:///a", "key": "short"}, "'key' must be >= 32"),
        ({"url": "sqlite:///a", "idle": 5}, "unknown key 'idle'"),
    ],
)
def test_bad_settings_are_refused(state, words):
    assert words in refusal(state=state)


def test_a_newer_schema_found_after_an_outage_denies_only_what_needs_it(write_policy, tmp_path):
    policy = write_policy("sqlite:///state.db", QUOTA, state={"idle_seconds": 60})
    (tmp_path / "state.db").mkdir()
    with Guard.from_file(policy) as guard:
        (tmp_path / "state.db").rmdir()
        with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
            database.executescript("CREATE TABLE toolveto_schema AS SELECT 99 AS version")
        assert "schema version 99" in guard.admit(CALL).reason
        assert guard.admit(Call("needs-no-state", session="t")).verdict == "allow"


OWN_FILE = "sqlite:///.toolveto/state.db"


def test_nothing_is_created_until_something_is_written(write_policy, tmp_path):
    policy = write_policy(OWN_FILE, {**QUOTA, "max": 1}, TOKENS, state={"idle_seconds": 60})
    with Guard.from_file(policy) as guard:
        assert guard.check(CALL).verdict == "allow"
        assert guard.run(Call("needs-no-state", session="s"), lambda: "text").data == "text"
        guard.forget_session("s")
        assert [path.name for path in tmp_path.iterdir()] == ["policy.json"]
        with Guard.from_file(policy) as other:
            other.admit(CALL)
        assert guard.check(CALL).verdict == "deny"


def test_its_own_folder_is_private_and_ignored_by_git(database_url, write_policy, tmp_path):
    url = OWN_FILE if database_url.startswith("sqlite") else database_url
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    with Guard.from_file(write_policy(url, TOKENS)) as guard:
        guard.run(CALL, lambda: "pat@example.org")
        status = ["git", "status", "--porcelain", "--untracked-files"]
        assert subprocess.check_output(status, cwd=tmp_path, text=True) == "?? policy.json\n"
    assert stat.S_IMODE((tmp_path / ".toolveto").stat().st_mode) == 0o700
    assert list((tmp_path / ".toolveto").glob("*.key"))


READ_ONLY = """
import os, sys
from toolveto import Call, Guard

guard = Guard.from_file("policy.json")
guard.check(Call("tool", session="s"))
if os.geteuid() == 0:
    os.setuid(65534)
for tool in ("tool", "needs-no-state"):
    print(guard.admit(Call(tool, session="s")).reason)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX permissions")
def test_a_folder_that_cannot_be_written_denies_with_the_fix(write_policy):
    with tempfile.TemporaryDirectory() as folder:  # Another user can reach this one.
        shutil.copy(write_policy(OWN_FILE, QUOTA), folder)
        Path(folder).chmod(0o555)
        output = subprocess.check_output([sys.executable, "-c", READ_ONLY], cwd=folder, text=True)
    denied, allowed = output.splitlines()
    assert ".toolveto/state.db (Permission denied). Make its folder writable, or name" in denied
    assert allowed.startswith("No rule objects")


def test_threads_that_create_the_file_together_lose_nothing(write_policy):
    policy = write_policy(OWN_FILE, {**QUOTA, "max": 5}, state={"timeout_seconds": 30})
    with Guard.from_file(policy) as one, Guard.from_file(policy) as other:
        decisions = in_threads(12, lambda n: (one, other)[n % 2].admit(CALL))
    assert sorted(each.rule or "" for each in decisions) == [""] * 5 + ["q"] * 7
