"""Calls a second on each store, and how soon a waiting call wakes.

Run with `uv run python benchmarks/stores.py [POSTGRESQL_URL]`. The database is written to.
"""

import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from toolveto import Call, Guard
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.requests import Person

SECONDS = 3.0
PROCESSES = (1, 2, 8)
ANSWERS = 30
TARGET_WAKE_SECONDS = 0.2


def admitted(url: str, per: str, start: float) -> int:
    """How many calls one process gets through a quota, which reads and writes for each."""
    quota = {"kind": "quota", "scope": "*", "max": 10**12, "per": per}
    call = Call("tool", session=f"{multiprocessing.current_process().pid}")
    count = 0
    with Guard.from_dict({"state": {"url": url}, "rules": [quota]}) as guard:
        time.sleep(max(start - time.time(), 0))
        while time.time() < start + SECONDS:
            count += guard.admit(call).verdict == "allow"
    return count


def calls_per_second(url: str, per: str, processes: int) -> float:
    start = time.time() + 1 + processes * 0.4
    with ProcessPoolExecutor(processes) as pool:
        counts = [pool.submit(admitted, url, per, start) for _ in range(processes)]
        return sum(count.result() for count in counts) / SECONDS


def wake_times(url: str) -> list[float]:
    """From just before an answer is given, through another guard, until `admit` returns."""
    policy = {"default": "ask", "state": {"url": url}, "approvals": {"via": "inbox"}}
    times = []
    with Guard.from_dict(policy) as agent, Guard.from_dict(policy) as answerer:
        ledger = inbox_of(answerer).ledger
        for number in range(ANSWERS):
            with ThreadPoolExecutor(1) as pool:
                waiting = pool.submit(agent.admit, Call("tool", {"n": number}, session="s"))
                while not (pending := ledger.pending()):
                    time.sleep(0.005)
                time.sleep(random.uniform(0, 0.05))
                start = time.perf_counter()
                ledger.answer(pending[0].id, "approved", Person("benchmark"))
                assert waiting.result().verdict == "allow"
                times.append(time.perf_counter() - start)
    return times


def main(urls: dict[str, str]) -> int:
    print("| store | quota per |", " | ".join(f"{count} processes" for count in PROCESSES), "|")
    print("|---|---|" + "--:|" * len(PROCESSES))
    for name, url in {"memory": "memory://", **urls}.items():
        for per in ("session",) if name == "memory" else ("session", "global"):
            rates = (f"{calls_per_second(url, per, count):,.0f}" for count in PROCESSES)
            print(f"| {name} | {per} |", " | ".join(rates), "|", flush=True)
    slowest = 0.0
    for name, url in urls.items():
        times = wake_times(url)
        slowest = max(slowest, *times)
        print(f"{name}: wakes in {statistics.median(times):.3f} s, and {max(times):.3f} s at most")
    return slowest > TARGET_WAKE_SECONDS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        given = dict(zip(["PostgreSQL"], sys.argv[1:], strict=False))
        sys.exit(main({"SQLite": f"sqlite:///{folder}/state.db", **given}))
