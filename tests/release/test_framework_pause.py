"""A framework's run that an earlier version paused must go on. Never edit a sample.

In each, one call waits for an approval, and another was admitted and then deferred by its tool.
"""

import contextlib
import shutil
import sqlite3

import pytest

from release.test_stored_formats import SAMPLES, THEN
from support import watch
from support.framework_drivers import PydanticAI
from toolveto import Guard


@pytest.mark.parametrize(
    "dump", sorted(SAMPLES.glob("*/framework-pause.sql")), ids=lambda dump: dump.parent.name
)
def test_a_paused_run_is_resumed(dump, tmp_path, monkeypatch):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(dump.read_text("utf-8"))
    policy = shutil.copy(dump.with_name("policy.toml"), tmp_path)
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)

    def deploy(to: str) -> str:
        return f"deployed to {to}"

    with Guard.from_file(policy, clock=lambda: THEN) as guard:
        loop, events = PydanticAI(guard, [deploy], session="s3"), watch(guard)
        loop.load(dump.with_name("framework-run.json").read_bytes())
        assert loop.send(approvals={"c1": True}, calls={"c2": "done by hand"}) == []
    assert sorted(loop.seen) == ["deployed to staging", "done by hand"]
    assert sorted((each.call.id, each.outcome) for each in events if each.call.id) == [
        ("c1", "admitted"),
        ("c1", "ok"),
        ("c2", "ok"),
    ]
