"""What earlier versions' hooks and `install` stored must open whole. Never edit a sample."""

import contextlib
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from support.cli_fixtures import cli  # noqa: F401 (a fixture)
from toolveto import Guard
from toolveto_approvals.requests import Person
from toolveto_audit import Log
from toolveto_coding_agents._events import Event
from toolveto_coding_agents._hearing import Echoes
from toolveto_coding_agents._sessions import Sessions
from toolveto_common import default_log, portable

# ruff: noqa: F811 (tests take the fixture that is imported)

SAMPLES = Path(__file__).with_name("samples")
INSTALLED = sorted(SAMPLES.glob("*/installed/*.json"))

GATEWAYS = sorted(SAMPLES.glob("*/gateways/*.json"))


def guard_on(dump, folder, now, **settings):
    """A guard on a sample's store, at a time when nothing in it has expired."""
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        database.executescript((SAMPLES / dump).read_text("utf-8"))
    state = {"url": f"sqlite:///{(folder / 'state.db').as_posix()}"}
    return Guard.from_dict({"default": "allow", "state": state, **settings}, clock=lambda: now)


def test_the_hooks_log_is_read_replayed_and_carried_on(cli):
    shutil.copytree(SAMPLES / "version-1/hook-log", default_log.path().parent)
    records = cli("audit", "query", "--format=jsonl").records
    assert [each["outcome"] for each in records] == ["admitted", "admitted", "denied", "paused"]
    assert {each["host"] for each in records} == {"codex"}
    assert [each["tool"] for each in records if each.get("abridged")] == ["write"]
    replayed = cli("replay", "--log", "--format=jsonl").records
    assert [each["verdict"] for each in replayed] == ["allow", "allow", "deny", "ask"]
    with Guard() as guard, default_log.kept_for(guard):
        guard.stop("s1")
    log = Log.of_recent(default_log.path())
    assert (log.verify().broken, len(list(log.records()))) == (None, 5)


def test_a_hooks_request_is_read_and_answered(tmp_path):
    inbox = {"approvals": {"via": "inbox"}}
    with guard_on("version-2/hook-inbox.sql", tmp_path, 1_798_701_500.0, **inbox) as guard:
        ledger = guard.approver.ledger
        [request] = ledger.pending()
        ledger.answer(request.id, "approved", Person("kim"))
        answered = ledger.get(request.id)
    assert (answered.status, answered.agent, answered.cwd) == ("approved", "codex", "/srv/shop")
    assert (answered.origin, answered.origin.is_agent) == (request.origin, False)
    [readable] = [ask for ask in answered.asks if not ask.unreadable]
    assert readable.message.endswith("(rule discard-git-work, command: `git reset --hard`)")


def test_a_sub_agents_session_is_remembered(tmp_path):
    event = Event("preToolUse", "pre", session="grandchild", parent_session="child")
    with guard_on("version-1/agent-sessions.sql", tmp_path, 1_800_000_000.0) as guard:
        assert Sessions(guard).rejoined(event).session == "top"


def test_a_text_that_will_come_back_as_a_prompt_is_remembered(tmp_path):
    with guard_on("version-1/agent-echoes.sql", tmp_path, 1_800_000_000.0) as guard:
        assert Echoes(guard).include("Run the tests first.")


def test_each_agent_has_a_sample_of_its_installed_files():
    assert {each.stem for each in INSTALLED} == set(portable.agent_names())


@pytest.mark.parametrize("sample", INSTALLED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_uninstall_takes_back_all_that_install_wrote(sample, home, monkeypatch, cli):
    """A sample has the files of a user's install and a project's, and what was there before."""
    files = json.loads(sample.read_text("utf-8").replace("/home/kim", home.as_posix()))
    for name, text in files["installed"].items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text, "utf-8")
    (home / "shop/.git").mkdir()
    monkeypatch.chdir(home / "shop")
    for level in (["--project"], []):
        assert cli("uninstall", sample.stem, *level).status == 0
    # Other projects' committed hooks may still need the relay.
    names = files["installed"].keys() - {".local/share/toolveto/bin/toolveto-hook"}
    left = {name: (home / name).read_text("utf-8") for name in names if (home / name).exists()}
    assert left == files["before"]


@pytest.mark.parametrize("sample", GATEWAYS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
@pytest.mark.skipif(sys.platform != "linux", reason="The samples have Linux's paths.")
def test_uninstall_puts_back_the_servers_that_install_moved(sample, home, monkeypatch, cli):
    files = json.loads(sample.read_text("utf-8").replace("/home/kim", home.as_posix()))
    for name, text in files["installed"].items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text, "utf-8")
    assert cli("uninstall", sample.stem, "--mcp").status == 0
    left = {n: (home / n).read_text("utf-8") for n in files["installed"] if (home / n).exists()}
    assert left == files["before"]
