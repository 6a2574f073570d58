"""The inbox on a real database, which several guards share."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from toolveto import Call, Guard, PolicyError, ToolvetoError
from toolveto_approvals.requests import CannotAnswer, Person, Request

INBOX = {"via": "inbox"}
TWO = {"kind": "ask", "scope": "*", "approvals_needed": 2}


def test_answers_at_the_same_moment_count_exactly_two_people(database_url, write_policy):
    policy = write_policy(database_url, TWO, approvals=INBOX)
    with Guard.from_file(policy) as one, Guard.from_file(policy) as other:
        for names, needed in [(["kim", "KIM"] * 3, 1), (["kim", "lee", "pat"] * 2, 2)] * 2:
            request_id = one.admit(Call("pay", {"by": names}), wait=False).request_id
            start = threading.Barrier(len(names))

            def approve(guard, name, request_id=request_id, start=start):
                start.wait(60)
                try:
                    return guard.approver.ledger.answer(request_id, "approved", Person(name))
                except CannotAnswer:
                    return None

            with ThreadPoolExecutor(len(names)) as pool:
                taken = list(filter(None, pool.map(approve, [one, other] * 3, names)))
            request = other.approver.ledger.get(request_id)
            assert len(taken) == len({a.by.lower() for a in request.approvals}) == needed
            assert request.status == ("approved" if needed == 2 else "pending")
            one.approver.ledger.withdraw(request_id)


@pytest.fixture
def open_in(postgres, tmp_path):
    """Open a guard on one new PostgreSQL database, from a folder of some name."""

    def open_in(name, key=None, approvals=INBOX):
        (tmp_path / name).mkdir(exist_ok=True)
        data = {"state": {"url": open_in.url} | ({"key": key} if key else {}), "default": "ask"}
        data |= {"approvals": approvals} if approvals else {}
        (tmp_path / name / "policy.json").write_text(json.dumps(data))
        return Guard.from_file(tmp_path / name / "policy.json")

    open_in.url = postgres.new_database()
    return open_in


def keep_secret(guard, name="name"):
    guard.shared.transact("test", lambda state: state.set(name, "value", secret=True))


def test_a_second_folder_with_no_key_is_refused_at_the_start(open_in, tmp_path):
    with open_in("agent") as agent:
        with pytest.raises(PolicyError, match="Give every process the same key"):
            open_in("inbox")
        assert not (tmp_path / "inbox/.toolveto").exists()
        keep_secret(agent)
    open_in("agent").close()
    with open_in("inbox", (tmp_path / "agent/.toolveto/state.key").read_text()) as inbox:
        assert inbox.shared.transact("test", lambda state: state.get("name")) == "value"
    open_in("inbox", "a new key, as the old one was lost").close()


def test_processes_that_need_no_key_may_be_anywhere_until_one_uses_it(open_in):
    with open_in("a", approvals=None) as one, open_in("b", approvals=None) as other:
        keep_secret(one)
        with pytest.raises(ToolvetoError, match="same key"):
            keep_secret(other, "another")


def test_a_database_from_before_the_check_opens_only_with_its_own_key(open_in):
    with open_in("agent") as agent:
        keep_secret(agent)
    url = open_in.url.replace("postgresql:", "postgresql+psycopg:")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        dropped = connection.exec_driver_sql("DELETE FROM toolveto_entries WHERE space = 'store'")
        assert dropped.rowcount == 1
    with pytest.raises(PolicyError, match="same key"):
        open_in("inbox")
    open_in("agent").close()


def test_an_answer_under_another_key_does_not_take_the_history_down(tmp_path, write_policy):
    def opened(key):
        policy = write_policy("sqlite:///state.db", state={"key": key * 32}, approvals=INBOX)
        return Guard.from_file(policy)

    with opened("a") as one, opened("b") as other:
        now, ledger = one.shared.clock(), one.approver.ledger
        asked = dict.fromkeys(["session", "agent", "user"]) | {"tool": "t", "args": {}}
        for status in ("rejected", "answered"):
            request = Request(sort="input", created=now, expires=now + 60, **asked)
            ledger.answer(one.approver.submit(request).id, status, Person("kim"), "Text.")
        assert [each.status for each in other.approver.ledger.history()] == ["rejected"]
