"""A decision, in toolveto and in four policy engines."""

import itertools
import statistics

from decision import Case, make_policy, make_workload

from comparison.contestants import Worker, workers
from comparison.figures import Options, median, ratios, table, with_range

PEERS = ("toolkit", "pycasbin", "cedarpy", "cpex")
FOLDED = "toolkit, folded"
ENGINES = ("toolveto", *PEERS, FOLDED)
SIZES = (10, 100, 1_000, 10_000)
ROUNDS = 9
SECONDS_A_TURN = 0.02
FEWEST_CALLS = 5
TARGET_LEADS = {"allow": 3, "deny": 1}

#: For each case and number of rules, each engine's microseconds a call in each round.
Figures = dict[tuple[Case, int], dict[str, list[float]]]


def denied_pairs(case: Case, size: int) -> list[tuple[str, str]]:
    return [(rule["scope"], rule["matcher"]["value"]) for rule in make_policy(case, size)["rules"]]


def one_cell(
    engines: dict[str, Worker], case: Case, size: int, rounds: int
) -> dict[str, list[float]]:
    """The first two rounds warm up, and find how many calls fill each engine's turn."""
    counts = dict.fromkeys(engines, FEWEST_CALLS)
    times: dict[str, list[float]] = {name: [] for name in engines}
    for seed in range(rounds + 2):
        workload = make_workload(case, size, seed, max(counts.values()))
        for name, engine in engines.items():
            seconds, verdicts = engine("decide", workload[: counts[name]])
            if verdicts != [case.verdict == "allow"] * counts[name]:
                raise SystemExit(f"{name} gave a wrong verdict for {case} with {size} rules.")
            each = seconds / counts[name]
            times[name].append(each * 1e6)
            counts[name] = max(FEWEST_CALLS, int(SECONDS_A_TURN / each))
    return {name: each[2:] for name, each in times.items()}


def measure(options: Options) -> Figures:
    sizes = (10, 100) if options.quick else SIZES
    figures: Figures = {}
    with workers("deciders.py", ENGINES) as engines:
        for shared_tool, size in itertools.product((False, True), sizes):
            cases = [Case("equals", shared_tool, verdict) for verdict in ("allow", "deny")]
            for engine in engines.values():
                engine("load", denied_pairs(cases[0], size))
            for case in cases:
                figures[case, size] = one_cell(engines, case, size, 1 if options.quick else ROUNDS)
    return figures


def report(figures: Figures) -> str:
    rows = []
    for (case, size), times in sorted(figures.items()):
        fastest = min(PEERS, key=lambda name: statistics.median(times[name]))
        lead = ratios(times[fastest], times["toolveto"])
        rows.append(
            [
                f"{size:,} {'on one tool' if case.shared_tool else 'tools'}",
                case.verdict,
                *(median(times[name]) for name in ("toolveto", *PEERS)),
                with_range(lead, "x"),
                f"at least {TARGET_LEADS[case.verdict]}x",
                f"{median(times[FOLDED])}, {median(ratios(times[FOLDED], times['toolveto']))}x",
            ]
        )
    head = ["rules", "verdict", "toolveto, µs", *PEERS, "lead on the fastest", "target", FOLDED]
    return table(head, rows, labels=2)
