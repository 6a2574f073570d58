"""The contract of a store."""

import contextlib
import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from toolveto._guard.runtime import Runtime, new_id
from toolveto._kernel.frozen import freeze
from toolveto._policy.policy import Policy
from toolveto._state.store import Changes, Entry, Key, Space, Store
from toolveto.testing._contract import ODD_VALUES, brief, loading, require, run_checks
from toolveto.testing._doubles import Clock

_RACERS = 4
_RACES = 10
_PATIENCE_SECONDS = 30


def check_store(url: str, **settings: Any) -> None:
    """Check the store that a URL picks, given any further keys of `[state]`.

    It writes only to sessions of its own, and forgets them. Raises ContractError with every
    check that fails.
    """
    name = f"the store {url.partition(':')[0]!r}"
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        with loading(name):
            policy = Policy.from_dict({"state": {"url": url, **settings}}, folder=folder)
            runtime = Runtime(None, None, clock, dry_run=False)
            runtime.prepare(policy)
        cleanup.callback(runtime.close_store)
        trial = _Trial(runtime.store, clock)
        cleanup.callback(trial.clean_up)
        run_checks(name, _CHECKS, trial)


@attrs.frozen
class _Trial:
    store: Store
    clock: Clock
    sessions: list[str] = attrs.Factory(list)

    def new_space(self, session: str | None = None) -> Space:
        self.sessions.append(session or f"contract-{new_id()}")
        return self.sessions[-1], "space"

    def commit(self, changes: Changes) -> bool:
        return self.store.commit(changes, self.clock())

    def write(self, writes: dict[Key, Entry | None]) -> None:
        require(self.commit(Changes(writes=writes)), "commit refused writes that read nothing.")

    def clean_up(self) -> None:
        for session in self.sessions:
            with contextlib.suppress(Exception):  # A check has reported it.
                self.store.forget_session(session)


def returns_what_was_written(trial: _Trial) -> None:
    space = trial.new_space()
    entries = [Entry(freeze(value)) for value in ODD_VALUES]
    entries += [Entry(1, expires=trial.clock() + 60.5), Entry("hidden", secret=True)]
    for entry in entries:
        trial.write({(space, "name"): entry})
        found = trial.store.get((space, "name"))
        # As JSON, where 1 is not true.
        require(
            isinstance(found, Entry) and json.dumps(found) == json.dumps(entry),
            f"{brief(entry)} came back as {brief(found)}.",
        )


def deletes(trial: _Trial) -> None:
    space = trial.new_space()
    trial.write({(space, "name"): Entry(1)})
    trial.write({(space, "name"): None, (space, "never written"): None})
    require(
        trial.store.get((space, "name")) is None and not trial.store.scan(space),
        "writing None must remove the entry.",
    )


def keeps_keys_apart(trial: _Trial) -> None:
    session, other = trial.new_space()[0], trial.new_space()[0]
    names = ("a", "A", "a ", "a:a", "a/a", "%", "é", "a\x00", "\ud800")
    spaces = [(other, "a"), *((session, name) for name in names)]
    keys = [(space, name) for space in spaces for name in names]
    trial.write({key: Entry(number) for number, key in enumerate(keys)})
    for number, key in enumerate(keys):
        require(trial.store.get(key) == Entry(number), f"{key!r} is mixed up with another key.")


def scans_a_snapshot(trial: _Trial) -> None:
    space = trial.new_space()
    trial.write({(space, "a"): Entry(1), ((space[0], "space2"), "b"): Entry(2)})
    found = trial.store.scan(space)
    require(dict(found) == {"a": Entry(1)}, f"a space that holds only 'a' gave {brief(found)}.")
    trial.write({(space, "c"): Entry(3)})
    require("c" not in found, "a later write changed what scan returned. Return a copy.")


def refuses_a_stale_read(trial: _Trial) -> None:
    key = (trial.new_space(), "name")
    trial.write({key: Entry(1)})
    for stale in (None, Entry(0)):
        changes = Changes(seen={key: stale}, writes={key: Entry(1)})
        require(not trial.commit(changes), "commit must return False if `seen` no longer holds.")
    changes = Changes(seen={key: trial.store.get(key)}, writes={key: Entry(2)})
    require(trial.commit(changes), "commit must return True if `seen` still holds.")


def refuses_a_stale_scan(trial: _Trial) -> None:
    space = trial.new_space()
    trial.write({(space, "a"): Entry(1)})
    changes = Changes(scanned={space: {}}, writes={(space, "a"): Entry(1)})
    require(not trial.commit(changes), "commit must return False if `scanned` no longer holds.")
    changes.scanned[space] = trial.store.scan(space)
    require(trial.commit(changes), "commit must return True if `scanned` still holds.")


def writes_all_or_nothing(trial: _Trial) -> None:
    first, second = (trial.new_space(), "a"), (trial.new_space(), "b")
    writes: dict[Key, Entry | None] = {first: Entry(1), second: Entry(1)}
    made = trial.commit(Changes(seen={first: None, second: Entry(0)}, writes=writes))
    require(
        made or not any(map(trial.store.get, writes)),
        "a commit that was refused left a write behind. Compare everything first.",
    )


def lets_one_racer_win(trial: _Trial) -> None:
    start = threading.Barrier(_RACERS, timeout=_PATIENCE_SECONDS)

    def take(key: Key) -> bool:
        start.wait()
        return trial.commit(Changes(seen={key: None}, writes={key: Entry(1)}))

    space = trial.new_space()
    with ThreadPoolExecutor(_RACERS) as pool:
        for race in range(_RACES):
            winners = sum(pool.map(take, [(space, str(race))] * _RACERS))
            require(
                winners == 1,
                f"{winners} threads took one free key. Compare and write in one atomic step.",
            )


def forgets_one_session(trial: _Trial) -> None:
    ended = trial.new_space()
    going_on = trial.new_space(f"{ended[0]}-2")
    keys = [(ended, "a"), ((ended[0], "other"), "a"), (going_on, "a")]
    trial.write(dict.fromkeys(keys, Entry(1)))
    trial.store.forget_session(ended[0])
    require(
        [trial.store.get(key) for key in keys] == [None, None, Entry(1)],
        "forget_session must drop all of that session, and nothing of another.",
    )


_CHECKS = (
    returns_what_was_written,
    deletes,
    keeps_keys_apart,
    scans_a_snapshot,
    refuses_a_stale_read,
    refuses_a_stale_scan,
    writes_all_or_nothing,
    lets_one_racer_win,
    forgets_one_session,
)
