"""A coding agent's hook as a whole process, against `python -c pass`."""

import statistics

import hook

from comparison.contestants import INSTALLED, worker
from comparison.figures import Options, ratios, table

ROUNDS = 150
TITLES = {"allowed": "An allowed command", "denied": "A denied command", "result": "A 3 KB result"}

Figures = dict[str, list[float]]


def measure(options: Options) -> Figures:
    with worker("hook_runner.py", INSTALLED) as runner:
        figures: Figures = runner("measure", 5 if options.quick else ROUNDS)
    return figures


def report(times: Figures) -> str:
    baseline = times[hook.BASELINE]
    rows = [[f"`{hook.BASELINE}`", f"{statistics.median(baseline) * 1000:.1f}", ""]]
    for kind, title in TITLES.items():
        low, middle, high = statistics.quantiles(ratios(times[kind], baseline))
        rows.append(
            [
                title,
                f"{statistics.median(times[kind]) * 1000:.1f}",
                f"{middle:.2f} ({low:.2f} to {high:.2f})",
            ]
        )
    added = [
        [title, f"{statistics.median(each) * 1000:.1f}"]
        for title, each in hook.added_times(times).items()
    ]
    hooks = table(["process", "ms", "ratio (quartiles)"], rows)
    return "\n\n".join([hooks, table(["added to a command", "ms"], added)])
