"""An MCP call through the proxy, against the same server direct."""

import contextlib
import statistics

import mcp_proxy

from comparison.contestants import RELEASE, python_for
from comparison.figures import Options, median, ratios, table, with_range

DIRECT = "direct"
UNAUDITED, AUDITED = "100 rules, dlp", "100 rules, dlp, audit"
IN_RELEASE = ", in 0.1.0"
TARGET = 1.3

#: For each way to call, the median milliseconds of each round.
Figures = dict[str, list[float]]


def measure(options: Options) -> Figures:
    callers = {DIRECT: mcp_proxy.caller(mcp_proxy.SERVER_COMMAND)}
    for case in mcp_proxy.CASES:
        callers[case] = mcp_proxy.proxied_caller(case)
    for case in (UNAUDITED, AUDITED):
        callers[case + IN_RELEASE] = mcp_proxy.proxied_caller(case, python_for(RELEASE))
    figures: Figures = {name: [] for name in callers}
    with contextlib.ExitStack() as stack:
        calls = {name: stack.enter_context(each) for name, each in callers.items()}
        for _ in range(1 if options.quick else mcp_proxy.ROUNDS):
            for name, call in calls.items():
                figures[name].append(statistics.median(map(call, range(mcp_proxy.CALLS))))
    return figures


def report(figures: Figures) -> str:
    direct = figures[DIRECT]
    added = {
        name: [a - b for a, b in zip(times, direct, strict=True)]
        for name, times in figures.items()
        if name != DIRECT
    }
    rows = []
    for name, times in added.items():
        unaudited = added[name.replace(AUDITED, UNAUDITED)]
        ratio = with_range(ratios(times, unaudited)) if name.startswith(AUDITED) else ""
        rows.append([name, median(direct), median(figures[name]), with_range(times), ratio])
    head = ["policy", "direct, ms", "proxied", "added", f"to no audit (target: {TARGET})"]
    return table(head, rows)
