"""An MCP call through the proxy, against the same server direct."""

import statistics

import mcp_proxy

from comparison.figures import Options, median, table, with_range

#: For each policy, the direct and the proxied milliseconds of every call.
Figures = dict[str, tuple[list[float], list[float]]]


def measure(options: Options) -> Figures:
    rounds = 1 if options.quick else mcp_proxy.ROUNDS
    return {name: mcp_proxy.measure(name, rounds) for name in mcp_proxy.CASES}


def by_round(times: list[float]) -> list[float]:
    step = mcp_proxy.CALLS
    return [statistics.median(times[at : at + step]) for at in range(0, len(times), step)]


def report(figures: Figures) -> str:
    rows = []
    for name, (direct, proxied) in figures.items():
        added = [a - b for a, b in zip(by_round(proxied), by_round(direct), strict=True)]
        rows.append([name, median(direct), median(proxied), with_range(added)])
    return table(["policy", "direct, ms", "proxied", "added"], rows)
