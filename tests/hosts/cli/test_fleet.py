"""`toolveto fleet`."""

import contextlib
import json
import time
from pathlib import Path

import pytest

from support.postgres import postgres  # noqa: F401 (a fixture)
from toolveto import Guard, PolicyError


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, project):
    if request.param == "sqlite":
        return f"sqlite:///{(project / 'state.db').as_posix()}"
    return request.getfixturevalue("postgres").new_database()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def test_it_shows_who_runs_what(cli, write, url):
    def release(revision):
        shop = {"name": "shop", "revision": revision, "extends": ["org.json"]}
        return write("shop.json", shop | {"state": {"url": url}})

    write("org.json", {"name": "org", "revision": "7", "rules": []})
    nobody = cli("fleet", "-p", release("1"))
    assert (nobody.status, nobody.out, "No process has reported" in nobody.err) == (1, "", True)
    with contextlib.ExitStack() as opened:
        old = opened.enter_context(Guard.from_file("shop.json"))
        until(old.fleet)
        agreed = cli("fleet", "-p", "shop.json")
        assert agreed.status == 0
        assert agreed.out.splitlines()[2].split()[:3] == ["extends", "org", "7"]

        opened.enter_context(Guard.from_file(release("2")))
        Path("shop.json").write_text('{"colour": 1}')
        with pytest.raises(PolicyError):
            old.reload()
        until(lambda: sorted(bool(each.status.fault) for each in old.fleet()) == [False, True])
        assert "--store URL" in cli("fleet", "-p", "shop.json").refusal
        table, listed = cli("fleet", "--store", url), cli("fleet", "--store", url, "--json")
    assert (table.status, table.out.count("DIFFERS"), table.out.count("RELOAD FAILED")) == (1, 1, 1)
    assert "2 versions are in force" in table.out
    assert "colour" in table.out
    said = json.loads(listed.out)
    faults = {each["policy"]["revision"]: bool(each["fault"]) for each in said["processes"]}
    assert (said["agree"], faults) == (False, {"1": True, "2": False})


@pytest.mark.parametrize("state", [{}, {"state": {"url": "memory://"}}])
def test_a_store_in_memory_is_explained(cli, write, state):
    policy = write("shop.json", {"name": "shop", "rules": [], **state})
    assert "cannot see one another" in cli("fleet", "-p", policy).refusal
