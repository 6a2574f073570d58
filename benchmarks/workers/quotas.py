"""Calls through one global quota, and the bare SQLite transaction that they are held against."""

import collections
import contextlib
import multiprocessing
import sqlite3
import tempfile
import time
from collections.abc import Callable
from typing import Any

from serving import serve

from toolveto import Call, Guard

CALL = Call("tool", session="s")


def guard_on(url: str, limit: int = 10**12) -> Guard:
    quota = {"kind": "quota", "id": "q", "scope": "*", "max": limit, "per": "global"}
    return Guard.from_dict({"state": {"url": url}, "rules": [quota]})


def microseconds(work: Callable[[], object], count: int) -> float:
    work()
    start = time.perf_counter()
    for _ in range(count):
        work()
    return (time.perf_counter() - start) / count * 1e6


def client(url: str, limit: int, calls: int, start: Any, results: Any) -> None:
    with guard_on(url, limit) as guard:
        start.wait()
        decisions = [guard.admit(CALL) for _ in range(calls)]
    results.put(["failed" if each.failed else each.verdict for each in decisions])


class Quotas:
    def __init__(self) -> None:
        self._guard: Guard | None = None

    def bare(self, count: int) -> float:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(sqlite3.connect(f"{folder}/bare.db", isolation_level=None)) as file,
        ):
            file.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
                "CREATE TABLE counts (name TEXT PRIMARY KEY, used INTEGER); "
                "INSERT INTO counts VALUES ('q', 0)"
            )

            def transaction() -> None:
                file.execute("BEGIN IMMEDIATE")
                [(used,)] = file.execute("SELECT used FROM counts WHERE name = ?", ("q",))
                file.execute("UPDATE counts SET used = ? WHERE name = ?", (used + 1, "q"))
                file.execute("COMMIT")

            return microseconds(transaction, count)

    def timed(self, url: str, count: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            self.open(url.format(folder=folder))
            try:
                return microseconds(self.admit, count)
            finally:
                self.close()

    def open(self, url: str) -> None:
        self._guard = guard_on(url)

    def admit(self) -> None:
        assert self._guard
        if (decision := self._guard.admit(CALL)).verdict != "allow":
            raise SystemExit(f"A call within the quota was not allowed: {decision.reason}")

    def close(self) -> None:
        assert self._guard
        self._guard.close()

    def race(self, url: str, clients: int, calls: int, limit: int) -> tuple[dict[str, int], float]:
        """How many of the calls of several processes ended in each way, and the seconds taken."""
        guard_on(url).close()  # The tables are made, and the driver imported, before the forks.
        forks = multiprocessing.get_context("fork")
        start, results = forks.Barrier(clients + 1), forks.Queue()
        arguments = url, limit, calls, start, results
        processes = [forks.Process(target=client, args=arguments) for _ in range(clients)]
        for process in processes:
            process.start()
        start.wait(120)
        began = time.perf_counter()
        ends = collections.Counter(end for _ in processes for end in results.get(timeout=120))
        seconds = time.perf_counter() - began
        for process in processes:
            process.join()
        return ends, seconds


if __name__ == "__main__":
    serve(Quotas())
