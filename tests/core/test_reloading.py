"""Changing a guard's policy in place: `reload`, and `watch=True`."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar

import attrs
import pytest

import toolveto
from support import in_threads, rule, verdict
from toolveto import Allow, Call, Denied, Guard, Policy, PolicyError, PolicyText, Result
from toolveto.watching import Watch

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


@attrs.define
class CountsOpens:
    now_open: ClassVar[list[int]] = []
    breaks: bool = False

    def open(self, ctx):
        if self.breaks:
            raise OSError("no room")
        self.now_open.append(id(self))

    def close(self):
        self.now_open.remove(id(self))

    @toolveto.hookimpl
    def post_tool(self, result):
        assert id(self) in self.now_open


@attrs.define
class Shelf:
    """A source whose one file is whatever the test has put on it."""

    url: str
    text: ClassVar[str | None] = None
    _given: str | None = attrs.field(init=False, default=None)

    def load(self, build):
        self._given = text = self.text
        if text is None:
            raise ValueError("nothing is there. Publish a policy.")
        return build(Path("/shelf/p.toml"), lambda p: PolicyText(text, p))

    def is_outdated(self):
        return self._given != self.text


@pytest.fixture(autouse=True)
def plugins(make_kind, monkeypatch):
    toolveto.kind("counts-opens")(CountsOpens)
    monkeypatch.setitem(toolveto.catalog.sources._registered, "shelf", Shelf)


@pytest.fixture
def save(tmp_path):
    def save(*rules, to="p", **top_level):
        path = tmp_path / f"{to}.json"
        (draft := tmp_path / "draft").write_text(json.dumps({"rules": list(rules), **top_level}))
        return draft.replace(path)

    return save


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_state_handlers_floors_forks_and_functions_carry_over(save):
    guard = Guard.from_file(save(rule("quota", scope="pay", max=1)))
    guard.add("pre_tool", "no-a", lambda call: call.tool != "a")
    undo = guard.install_floor(lambda call: call.tool != "b")
    fork, function = (
        guard.fork({"rules": [rule("ask", scope="c")]}),
        guard.tool(name="d")(lambda text: text),
    )
    guard.admit(Call("pay", session="s"))
    save(rule("quota", scope="pay", max=2), rule("denylist", scope="d"))
    assert guard.reload() is True
    assert [verdict(fork, tool) for tool in "abcd"] == ["deny", "deny", "ask", "deny"]
    with pytest.raises(Denied):
        function("x")
    assert [fork.admit(Call("pay", session="s")).verdict for _ in "12"] == ["allow", "deny"]
    undo()
    assert verdict(fork, "b") == "allow"
    assert guard.reload() is False


def test_a_call_in_flight_finishes_under_the_policy_that_admitted_it(save):
    guard = Guard.from_file(save(rule("dlp", detect=["secrets"]), rule("counts-opens")))
    fork = guard.fork()
    decision = fork.admit(Call("read", session="s"))
    save(rule("counts-opens"))
    guard.reload()
    assert len(CountsOpens.now_open) == 2
    result = fork.finish(decision, Result(SECRET))
    assert result.error is None
    assert SECRET not in result.data
    assert fork.run(Call("read"), lambda: SECRET).data == SECRET
    guard.reload()
    assert len(CountsOpens.now_open) <= 2
    guard.close()
    assert not CountsOpens.now_open


def test_a_paused_call_is_resumed_under_the_new_policy(save):
    guard = Guard.from_file(save(rule("ask", id="asks")))
    first, second = (guard.admit(Call(tool, session="s"), wait=False) for tool in "ab")
    save(rule("denylist", scope="b"), rule("ask", id="asks"))
    guard.reload()
    answers = [guard.resume(each.request_id, Allow()).verdict for each in (first, second)]
    assert answers == ["allow", "deny"]


@pytest.mark.parametrize(
    "broken",
    [
        {"rules": [rule("no-such-kind")]},
        {"rules": [rule("counts-opens"), rule("counts-opens", breaks=True)]},
        {"rules": [], "state": {"url": "sqlite:///p.json/state.db"}},
    ],
)
def test_a_policy_that_does_not_load_changes_nothing(save, broken, caplog):
    guard = Guard.from_file(save(rule("denylist")))
    before = guard.status.layers
    save(*broken.pop("rules"), **broken)
    with pytest.raises(PolicyError):
        guard.reload()
    assert (verdict(guard), guard.status.layers, CountsOpens.now_open) == ("deny", before, [])
    assert guard.status.fault in caplog.text
    assert "p.json" in guard.status.fault
    save()
    assert guard.reload()
    assert (verdict(guard), guard.status.fault) == ("allow", "")


def test_state_in_memory_moves_to_a_new_store_but_no_further(save):
    twice = rule("quota", id="twice", max=2)
    with Guard.from_file(save(twice)) as guard:
        running = guard.admit(Call("t", session="s"))
        guard.admit(Call("t", session="s"))
        path = save(twice, rule("quota", max=9, per="global"))
        guard.reload()
        guard.withdraw(running)
        with Guard.from_file(path) as other:
            assert [other.admit(Call("t", session="s")).verdict for _ in "12"] == ["allow", "deny"]
        save(twice, state={"url": "sqlite:///other.db"})
        with pytest.raises(PolicyError, match="Restart the process"):
            guard.reload()


def test_idle_forks_and_dropped_decisions_keep_no_plugin_open(save):
    with Guard.from_file(save(rule("counts-opens"), rule("audit", path="log.jsonl"))) as guard:
        forks = []
        for _ in range(3):
            forks.append(guard.fork())
            guard.admit(Call("t"))
            guard.reload()
        assert len(CountsOpens.now_open) == 1


def test_an_unchanged_approver_stays_open_and_a_new_one_takes_over(save):
    state = {"url": "sqlite:///s.db"}
    with Guard.from_file(save(approvals={"via": "inbox"}, state=state)) as guard:
        inbox = guard.approver
        save(rule("ask"), approvals={"via": "inbox"}, state=state)
        guard.reload()
        assert guard.approver is inbox
        save(rule("ask"), approvals={"via": "inbox", "timeout_seconds": 5}, state=state)
        guard.reload()
        assert guard.timeout_for(guard.check(Call("t"))) == 5
        save(rule("ask"), state=state)
        guard.reload()
        assert "no approver" in guard.admit(Call("t")).reason


def test_no_call_sees_half_a_policy_and_no_count_is_lost(save):
    def version(n):
        base = save(rule("rewrite", set={"version": n}), rule("quota", id="q", max=600), to="base")
        test = {"param_path": "version", "op": "equals", "value": n}
        return Policy.from_file(save(rule("denylist", unless=test), extends=[str(base)]))

    versions, guard = [version(1), version(2)], Guard(version(0))

    def work(number):
        if number == 0:
            return [guard.reload(versions[n % 2]) and None for n in range(100)]
        return [guard.fork().admit(Call("t", session="s")).verdict for _ in range(200)]

    assert [each for verdicts in in_threads(4, work)[1:] for each in verdicts] == ["allow"] * 600
    assert verdict(guard) == "deny"


def test_a_watching_guard_follows_a_base_through_a_broken_edit(save):
    base, heard = save(to="base"), threading.Event()
    with Guard.from_file(save(extends=["base.json"]), watch=True) as guard:
        fork = guard.fork()
        fork.on_reload(heard.set)
        base.write_text("{ broken")
        eventually(lambda: "base.json" in fork.status.fault)
        assert verdict(fork) == "allow"
        save(rule("denylist"), to="base")
        assert heard.wait(30)
        assert (verdict(fork), guard.status.fault) == ("deny", "")


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_process_goes_on_watching(save):
    with Guard.from_file(save(), watch=True) as guard:
        if not (child := os.fork()):
            try:
                eventually(lambda: verdict(guard) == "deny")
                os._exit(0)
            finally:
                os._exit(1)
        save(rule("denylist"))
        assert os.waitpid(child, 0)[1] == 0


def test_with_nothing_from_a_source_a_watching_guard_denies_until_it_comes(save, monkeypatch):
    path = save(extends=[{"url": "shelf://pat:hunter2@x"}])
    with pytest.raises(PolicyError, match="shelf://x: nothing is there"):
        Guard.from_file(path)
    with Guard.from_file(path, watch=True) as guard:
        assert "nothing is there" in guard.admit(Call("t")).reason
        monkeypatch.setattr(Shelf, "text", '[[rules]]\nkind = "ask"\nscope = "*"')
        eventually(lambda: verdict(guard) == "ask")
        assert guard.check(Call("t")).source == "shelf://x#p.toml:1"


def test_guards_on_one_store_list_each_others_revisions(save):
    def path(revision):
        return save(name="pay", revision=revision, state={"url": "sqlite:///s.db"})

    def revisions():
        return sorted(member.status.layers[-1].revision for member in watching.fleet())

    with Guard.from_file(path("1"), watch=True) as watching:
        with Guard.from_file(path("1")):
            path("2")
            eventually(lambda: revisions() == ["1", "2"])
        assert revisions() == ["2"]


def test_an_empty_file_is_waited_for_however_old_it_seems(tmp_path, monkeypatch):
    (path := tmp_path / "p.toml").touch()
    in_an_hour = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(Watch, "QUIET_SECONDS", 30)
    monkeypatch.setattr(time, "time_ns", lambda: in_an_hour)
    monkeypatch.setattr(time, "sleep", lambda _seconds: path.write_text('default = "deny"'))
    with pytest.raises(ValueError, match="still being written"):
        Watch().read(path)


PREFORKING = """
import os, sys, time, toolveto
guard = toolveto.Guard.from_file(sys.argv[1], watch=True)
release, released = os.pipe()
for _ in range(8):
    if not os.fork():
        os.close(released)
        os.read(release, 1)
        sys.exit(guard.admit(toolveto.Call("t", session="s")).verdict != "allow")
while len(guard.fleet()) < 9:
    time.sleep(0.05)
os.close(released)
print([os.wait()[1] for _ in range(8)], len(guard.fleet()))
"""


def test_workers_that_are_forked_at_once_all_report_and_leave_at_exit(save):
    path = save(rule("quota", max=8), state={"url": "sqlite:///s.db"})
    ran = subprocess.run([sys.executable, "-c", PREFORKING, path], capture_output=True, timeout=120)
    assert ran.stdout.decode().strip() == f"{[0] * 8} 1"
