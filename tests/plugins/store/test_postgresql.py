"""PostgreSQL as people deploy it: pooled, strict, in a schema, and on several hosts."""

import contextlib
import socket
from urllib.parse import quote

import pytest

from support import in_threads, rule
from support.postgres import USER, free_port
from support.relay import relay_to
from toolveto import Call, Guard
from toolveto.testing import check_store

psycopg = pytest.importorskip("psycopg")

QUOTA = rule("quota", max=40, per="global")


def name_of(url):
    return psycopg.conninfo.conninfo_to_dict(url)["dbname"]


def assert_a_quota_is_exact(write_policy, url):
    state = {"timeout_seconds": 30, "idle_seconds": 600}
    with Guard.from_file(write_policy(url, QUOTA, state=state)) as guard:
        calls = in_threads(6, lambda n: [guard.admit(Call("t", session=f"{n}")) for _ in range(8)])
    decisions = [each for thread in calls for each in thread]
    assert [each.reason for each in decisions if each.failed] == []
    assert [each.verdict for each in decisions].count("allow") == 40


@pytest.mark.parametrize("per", ["global", "session"])
def test_a_call_with_a_quota_takes_three_round_trips(postgres, write_policy, per):
    with relay_to(postgres) as relay:
        policy = write_policy(relay.url_for(postgres.new_database()), {**QUOTA, "per": per})
        with Guard.from_file(policy) as guard:
            for _ in range(2):  # A rule with no id first finds out where its state is.
                guard.admit(Call("t", session="s"))
            before = relay.round_trips
            assert guard.admit(Call("t", session="s")).verdict == "allow"
            assert 0 < relay.round_trips - before <= 3


def test_50_clients_get_exactly_one_quota_and_none_is_denied_for_colliding(postgres, write_policy):
    policy = write_policy(
        postgres.new_database(), {**QUOTA, "max": 90}, state={"timeout_seconds": 30}
    )
    with contextlib.ExitStack() as stack:
        guards = [stack.enter_context(Guard.from_file(policy)) for _ in range(50)]
        calls = in_threads(50, lambda n: [guards[n].admit(Call("t")) for _ in range(2)])
    ends = sorted((each.verdict, each.failed) for client in calls for each in client)
    assert ends == [("allow", False)] * 90 + [("deny", False)] * 10


@pytest.mark.parametrize(
    ("lost", "verdicts"),
    [(b"SELECT session", ["allow", "allow", "deny"]), (b"INSERT", ["failed", "allow", "deny"])],
    ids=["read", "commit"],
)
def test_a_lost_answer_repeats_a_read_but_never_a_commit(postgres, write_policy, lost, verdicts):
    with relay_to(postgres) as relay:
        policy = write_policy(relay.url_for(postgres.new_database()), {**QUOTA, "max": 3})
        with Guard.from_file(policy) as guard:
            guard.admit(Call("t"))
            relay.cut_after = lost
            decisions = [guard.admit(Call("t")) for _ in verdicts]
        assert relay.cut_after is None
    assert ["failed" if each.failed else each.verdict for each in decisions] == verdicts


def test_a_connection_that_is_ended_between_a_read_and_its_commit_is_replaced(
    postgres, write_policy
):
    url = postgres.new_database()
    its_clients = f"pg_stat_activity WHERE datname = '{name_of(url)}'"
    end = f"SELECT pg_terminate_backend(pid, 9000) FROM {its_clients}"

    def work(state):
        total = state.increment("n")
        postgres.run(end).check_returncode()
        return total

    with Guard.from_file(write_policy(url)) as guard:
        assert [guard.shared.transact("t", work) for _ in range(2)] == [1, 2]


def test_pgbouncer_in_transaction_mode(postgres, write_policy):
    name = name_of(postgres.new_database())
    with postgres.pgbouncer() as port:
        url = f"postgresql://{USER}@127.0.0.1:{port}/{name}"
        assert_a_quota_is_exact(write_policy, url)
        check_store(url, timeout_seconds=30)
        with psycopg.connect(url) as next_client:
            assert next_client.execute("SHOW statement_timeout").fetchone() == ("0",)


@pytest.mark.parametrize("level", ["serializable", "repeatable read"])
def test_a_stricter_default_isolation(postgres, write_policy, level):
    url = postgres.new_database()
    setting = f"ALTER DATABASE {name_of(url)} SET default_transaction_isolation = '{level}'"
    postgres.run(setting).check_returncode()
    assert_a_quota_is_exact(write_policy, url)


@pytest.mark.parametrize("given_in", ["PGOPTIONS", "url", "url, unescaped"])
def test_a_search_path_says_where_the_tables_go(postgres, write_policy, monkeypatch, given_in):
    plain = url = postgres.new_database()
    with Guard.from_file(write_policy(plain, QUOTA)) as neighbour:
        neighbour.admit(Call("t"))
    with psycopg.connect(plain, autocommit=True) as admin:
        admin.execute("CREATE SCHEMA app")
        if given_in == "PGOPTIONS":
            monkeypatch.setenv("PGOPTIONS", "-c search_path=app")
        else:
            url += "&options=" + quote("-c search_path=app", safe="" if given_in == "url" else " =")
        assert_a_quota_is_exact(write_policy, url)
        assert admin.execute("SELECT count(*) > 0 FROM app.toolveto_entries").fetchone() == (True,)


def on_hosts(postgres, name, first):
    return f"postgresql://{USER}@{first},{quote(str(postgres.folder), safe='')}:5432/{name}"


def test_two_hosts_of_which_the_first_is_down(postgres, write_policy):
    name = name_of(postgres.new_database())
    assert_a_quota_is_exact(write_policy, on_hosts(postgres, name, f"127.0.0.1:{free_port()}"))


def test_two_hosts_of_which_the_first_never_answers(postgres, write_policy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        first = f"127.0.0.1:{silent.getsockname()[1]}"
        url = on_hosts(postgres, name_of(postgres.new_database()), first)
        with Guard.from_file(write_policy(url, QUOTA, state={"timeout_seconds": 5})) as guard:
            assert guard.admit(Call("t")).verdict == "allow"


def test_two_hosts_of_which_the_first_is_read_only(postgres, write_policy):
    name, replica = name_of(postgres.new_database()), name_of(postgres.new_database())
    setting = f"ALTER DATABASE {replica} SET default_transaction_read_only = on"
    postgres.run(setting).check_returncode()
    with postgres.pgbouncer(f"{name} = dbname={replica}") as port:
        assert_a_quota_is_exact(write_policy, on_hosts(postgres, name, f"127.0.0.1:{port}"))


def test_the_second_host_takes_over_from_the_first(postgres, write_policy):
    name = name_of(postgres.new_database())
    with postgres.pgbouncer() as port:
        url = on_hosts(postgres, name, f"127.0.0.1:{port}")
        guard = Guard.from_file(write_policy(url, {**QUOTA, "max": 2}))
        assert guard.admit(Call("t")).verdict == "allow"
    with guard:
        assert [guard.admit(Call("t")).verdict for _ in range(2)] == ["allow", "deny"]
