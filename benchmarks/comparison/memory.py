"""Whether memory stays flat while sessions come and go."""

from comparison.contestants import worker
from comparison.figures import Options, table

CHECKPOINTS = (1_000, 10_000, 50_000, 100_000)

#: Resident megabytes after so many sessions, when they end and when they do not.
Figures = dict[bool, dict[int, float]]


def measure(options: Options) -> Figures:
    checkpoints = (10, 100, 200) if options.quick else CHECKPOINTS
    figures: Figures = {True: {}, False: {}}
    # Sessions that never end show that the policy keeps state, and that growth would be seen.
    for end, counts in ((True, checkpoints), (False, checkpoints[:2])):
        with worker("footprint.py", "toolveto") as guard:
            for done, count in zip((0, *counts), counts, strict=False):
                figures[end][count] = guard("run_sessions", range(done, count), end)
    return figures


def report(figures: Figures) -> str:
    counts = list(figures[True])
    rows = (
        [title, *(f"{figures[end][n]:.1f}" if n in figures[end] else "not run" for n in counts)]
        for end, title in ((True, "Each ends with `forget_session`"), (False, "None ends"))
    )
    return table(["resident MB after so many sessions", *(f"{n:,}" for n in counts)], rows)
