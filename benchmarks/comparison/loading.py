"""The time and memory that a large policy takes to load, each time in a new process."""

import statistics
import tempfile
from pathlib import Path

import tomli_w
from decision import Case, make_policy

from comparison.contestants import worker
from comparison.decisions import PEERS, denied_pairs
from comparison.figures import Options, ratios, table, with_range

RULES = 10_000
ROUNDS = 3
ENGINES = ("toolveto", *PEERS, "toolveto, each value in a list")
TARGETS = {"toolveto": "at most 5x"}
FILES = {
    "toolveto, a TOML file of `equals` rules": Case("equals", False, "deny"),
    "toolveto, a TOML file of `regex` rules on one tool": Case("regex", True, "deny"),
}

#: The seconds and megabytes of each round.
Figures = dict[str, list[tuple[float, float]]]


def measure(options: Options) -> Figures:
    size, rounds = (100, 1) if options.quick else (RULES, ROUNDS)
    pairs = denied_pairs(Case("equals", False, "deny"), size)
    figures: Figures = {name: [] for name in (*ENGINES, *FILES)}
    for _ in range(rounds):
        for name in ENGINES:
            with worker("deciders.py", name) as engine:
                engine("load", pairs[:1])  # So that imports are not counted.
                figures[name].append(engine("load", pairs))
        for name, case in FILES.items():
            with tempfile.TemporaryDirectory() as folder, worker("footprint.py", name) as guard:
                file = Path(folder, "policy.toml")
                file.write_text(tomli_w.dumps(make_policy(case, size)))
                figures[name].append(guard("load", str(file), case.tool(0), pairs[0][1]))
    return figures


def report(figures: Figures) -> str:
    rows = []
    toolkit = [seconds for seconds, _ in figures["toolkit"]]
    for name, rounds in figures.items():
        seconds, megabytes = zip(*rounds, strict=True)
        memory, ratio = f"{statistics.median(megabytes):.0f}", ratios(seconds, toolkit)
        rows.append(
            [name, with_range(seconds), memory, with_range(ratio, "x"), TARGETS.get(name, "")]
        )
    return table(["engine", "seconds", "MB", "to the toolkit's time", "target"], rows)
