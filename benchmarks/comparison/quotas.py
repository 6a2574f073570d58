"""A call with a quota: its time on SQLite, and its round trips and collisions on PostgreSQL."""

import runpy
import sys
from typing import Any, NamedTuple

from comparison.contestants import INSTALLED, RELEASE, ROOT, Worker, workers
from comparison.figures import Options, median, number, ratios, table, with_range

ROUNDS, CALLS = 7, 1500
CLIENTS, CALLS_EACH = 50, 10
COUNTED_CALLS = 20
SQLITE = "sqlite:///{folder}/state.db"


class Measured(NamedTuple):
    #: The microseconds of each round.
    bare: list[float]
    memory: list[float]
    sqlite: list[float]
    round_trips: float
    #: The calls of the race that were denied for a failure, and its calls a second.
    failed: int
    rate: float


Figures = dict[str, Measured]


def measure(options: Options) -> Figures:
    rounds, calls, each = (2, 200, 2) if options.quick else (ROUNDS, CALLS, CALLS_EACH)
    cluster_of = runpy.run_path(str(ROOT / "tests/support/postgres.py"))["throwaway_cluster"]
    with workers("quotas.py", (INSTALLED, RELEASE)) as versions:
        times: dict[str, tuple[list[float], ...]] = {name: ([], [], []) for name in versions}
        for _ in range(rounds):
            for name, version in versions.items():
                bare, memory, sqlite = times[name]
                bare.append(version("bare", calls))
                memory.append(version("timed", "memory://", calls))
                sqlite.append(version("timed", SQLITE, calls))
        figures = {}
        with cluster_of() as cluster:
            for name, version in versions.items():
                bare, memory, sqlite = times[name]
                trips, raced = round_trips(version, cluster), race(version, cluster, each)
                figures[name] = Measured(bare, memory, sqlite, trips, *raced)
    return figures


def round_trips(version: Worker, cluster: Any) -> float:
    with runpy.run_path(str(ROOT / "tests/support/relay.py"))["relay_to"](cluster) as relay:
        version("open", relay.url_for(cluster.new_database()))
        version("admit")
        before: int = relay.round_trips
        for _ in range(COUNTED_CALLS):
            version("admit")
        made: int = relay.round_trips - before
        version("close")
    return made / COUNTED_CALLS


def race(version: Worker, cluster: Any, each: int) -> tuple[int, float]:
    limit = CLIENTS * each - CLIENTS // 2
    ends, seconds = version("race", cluster.new_database(), CLIENTS, each, limit)
    if ends["allow"] > limit or (ends["deny"] and ends["allow"] < limit):
        sys.exit(f"A quota of {limit} was not exact: {dict(ends)}.")
    return ends["failed"], CLIENTS * each / seconds


def report(figures: Figures) -> str:
    def column(each: Measured) -> list[str]:
        return [
            median(each.bare),
            median(each.memory),
            median(each.sqlite),
            with_range(ratios(each.sqlite, each.bare)),
            f"{each.round_trips:g}",
            str(each.failed),
            number(each.rate),
        ]

    targets = {
        "A bare SQLite transaction, µs": "",
        "A call in memory, µs": "",
        "A call on SQLite, µs": "",
        "The same, in bare transactions": "4",
        "Round trips to PostgreSQL": "3",
        f"{CLIENTS} clients: calls denied for collisions": "0",
        f"{CLIENTS} clients: calls a second": "",
    }
    now, before = column(figures[INSTALLED]), column(figures[RELEASE])
    rows = zip(targets, now, before, targets.values(), strict=True)
    return table(["one global quota", "toolveto", "0.1.0", "target"], rows)
