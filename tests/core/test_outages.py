"""`guard.outages()`: what cannot work now, found with no call."""

import attrs
import pytest

import toolveto
from toolveto import Call, Guard, MemoryStore, Outage


class Disk:
    """A store that can always be read, and written only while it has room."""

    def __init__(self):
        self.memory, self.is_full = MemoryStore(), False
        self.get, self.scan = self.memory.get, self.memory.scan

    def commit(self, changes, now):
        if self.is_full and changes.writes:
            raise OSError("no room")
        return self.memory.commit(changes, now)


@attrs.define
class Shipper:
    url: str = "there"

    def check_ready(self):
        raise OSError(f"cannot reach {self.url}")

    @toolveto.hookimpl
    def observe(self, event):
        self.check_ready()


@pytest.fixture(autouse=True)
def _shipper_is_a_kind(make_kind):
    toolveto.kind("shipper", effect="inspect", needs_scope=False)(Shipper)


def test_a_store_that_cannot_be_written_is_out_until_it_can():
    guard = Guard(store=(disk := Disk()))
    assert guard.outages() == []
    disk.is_full = True
    assert guard.outages() == [Outage("store", "OSError: no room")]
    disk.is_full = False
    assert guard.outages() == []


def test_a_store_may_say_for_itself():
    disk = Disk()
    disk.check_ready = lambda: 1 / 0
    assert [each.part for each in Guard(store=disk).outages()] == ["store"]


def test_a_log_is_named_and_its_secrets_are_not(monkeypatch):
    monkeypatch.setenv("SHIP_TO", "collector-" + "s3cr3t" * 3)
    guard = Guard.from_dict(
        {"rules": [{"id": "ship", "kind": "shipper", "url": {"env": "SHIP_TO"}}]}
    )
    [outage] = guard.fork().outages()
    assert (outage.part, outage.rule) == ("log", "ship")
    assert "cannot reach" in outage.cause
    assert "s3cr3t" not in outage.cause


@pytest.mark.parametrize("setting", [{"on_error": "continue"}, {"mode": "shadow"}])
def test_a_log_that_denies_nothing_is_no_outage(setting):
    assert Guard.from_dict({"rules": [{"kind": "shipper", **setting}]}).outages() == []


def test_a_closed_guard_is_out():
    with Guard() as guard:
        pass
    assert guard.outages() == [Outage("policy", "The guard has been closed.")]


def test_a_listener_hears_only_what_stands_and_changes_nothing(caplog):
    guard, heard = Guard.from_dict({"rules": [{"kind": "shipper", "scope": "logged"}]}), []
    guard.on_event(lambda _event: 1 / 0)
    undo = guard.on_event(lambda event: heard.append(event.outcome))
    assert guard.fork().admit(Call("other")).verdict == "allow"
    assert guard.admit(Call("logged")).verdict == "deny"
    undo()
    guard.admit(Call("other"))
    assert heard == ["admitted", "denied"]
    assert "ZeroDivisionError" in caplog.text
