"""The inbox's routes for the audit log, without a browser."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from toolveto_audit import Log, UnreadableLog
from toolveto_server._inbox.audit_routes import OpenLog
from toolveto_server._inbox.audit_rows import call_row

NO_LOG = '[[rules]]\nkind = "denylist"\nscope = "rm"'
GOOD = {"event": "decision", "verdict": "deny", "outcome": "denied", "session": "s", "tool": "rm"}
GOOD |= {"time": "2026-01-01T00:00:00Z"}


@pytest.mark.parametrize("path", ["audit/timeline", "audit/rules", "audit/export"])
def test_nothing_is_read_without_a_token(site, path):
    assert site.send(f"/api/{path}?session=s", who=None).status == 401


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("audit?verdict=maybe", 400),
        ("audit?since=soon", 400),
        ("audit?cursor=next", 400),
        ("audit?log=other", 404),
        ("audit/timeline", 400),
        ("audit/export?format=xml", 400),
        ("audit/export?verdict=maybe", 400),
    ],
)
def test_a_bad_search_is_refused(site, path, status):
    response = site.send(f"/api/{path}")
    assert (response.status, bool(response.data["error"])) == (status, True)


def test_a_search_by_words_and_verdict_gives_decisions_newest_first(site):
    for tool in ("read", "forbidden", "write"):
        site.call(tool, {"path": "Haystack"}, "words")
    found = site.send("/api/audit?q=haystack&verdict=allow&log=log").data["decisions"]
    assert [(each["tool"], each["verdict"]) for each in found] == [
        ("write", "allow"),
        ("read", "allow"),
    ]
    recent = site.send("/api/recent?session=words").data["decisions"]
    assert [each["tool"] for each in recent] == ["write", "forbidden", "read"]


def test_the_hooks_log_is_read_past_damage_by_the_local_user_alone(new_site):
    site = new_site(named=False, rules=NO_LOG).start()
    token = site.url.partition("#token=")[2]
    assert site.send("/api/audit", who=token).data["logs"] == []
    log = site.folder / ".local/state/toolveto/log/hooks.jsonl"
    log.parent.mkdir(parents=True)
    damage = [{"time": 5}, {"asks": 1, "tool": None}, {"shadow": [1], "approvers": 2, "args": 3}]
    log.write_text("".join(json.dumps(GOOD | each) + "\n" for each in [{}, *damage]) + '{"torn')
    found = site.send("/api/audit", who=token).data
    assert (found["log"], found["counts"]["denied"], len(found["decisions"])) == ("hooks", 4, 4)
    assert len(site.send("/api/audit/timeline?session=s", who=token).data["records"]) == 4
    site.kill()
    team = new_site(rules=NO_LOG).start()
    assert team.send("/api/audit").data["logs"] == []
    assert team.send("/api/audit/export?log=hooks").status == 404


def test_a_call_that_was_approved_and_then_denied_is_not_called_rejected(tmp_path):
    asked = GOOD | {"asks": [{"rule": "big"}], "answer": "person", "approver": "kim"}
    log = tmp_path / "log.jsonl"
    log.write_text("".join(json.dumps(asked | {"rule": name}) + "\n" for name in ("quota", "big")))
    rows = map(call_row, Log.of_files(log).index().calls().entries)
    assert [(row["label"], row["is_approved"]) for row in rows] == [
        ("denied", True),
        ("rejected", False),
    ]


def test_all_who_wait_share_one_build_off_the_loop_and_hear_of_its_failure():
    reported, may_end, builds = threading.Event(), threading.Event(), []

    def refresh(progress):
        builds.append(threading.current_thread())
        progress(1, 4)
        reported.set()
        may_end.wait(60)
        raise UnreadableLog("the disk has gone")

    async def wait():
        log = OpenLog(SimpleNamespace(index=lambda: SimpleNamespace(refresh=refresh)))
        assert [await log.catch_up(0), await log.catch_up(0)] == [False, False]
        assert reported.wait(60)
        assert log.progress == {"done": 1, "total": 4}
        may_end.set()
        with pytest.raises(UnreadableLog, match="has gone"):
            await log.catch_up(None)

    asyncio.run(wait())
    assert len(builds) == 1
    assert builds[0] is not threading.current_thread()
