"""DLP, in toolveto and in Presidio and detect-secrets."""

import json
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import dlp

from comparison import samples
from comparison.contestants import Worker, workers
from comparison.figures import Options, median, ratios, size_name, table, with_range

PII: tuple[str, ...] = ("toolveto, pii", "Presidio", "Presidio, no phone")
SECRETS: tuple[str, ...] = ("toolveto, secrets", "detect-secrets")
PLANTED = dict.fromkeys(PII, "@example.org") | dict.fromkeys(SECRETS, dlp.TOKEN)
SIZES = (10**3, 10**4, 10**5, 10**6, 10**8)
SHOWN_SIZES = (10**3, 10**5, 10**6, 10**8)
ROUNDS, ROUNDS_OF_THE_LARGEST = 3, 2
LARGE = 10**6
#: A peer is not given a size that would take it longer than this, going by the size before.
PEER_SECONDS = 1.5
SHORTEST_TURN = 0.03


#: For each size that a scanner ran, its MB/s in each round.
Rates = dict[int, list[float]]


class Figures(NamedTuple):
    rates: dict[str, dict[str, Rates]]
    #: For each set of values, how many each scanner found and how many it was given.
    recall: dict[str, dict[str, tuple[int, int]]]


def one_input(
    scanners: dict[str, Worker], make: Callable[[int], Any], sizes: tuple[int, ...], rounds: int
) -> tuple[dict[str, Rates], dict[str, tuple[int, int]]]:
    data = {size: make(size) for size in sizes}
    rates: dict[str, Rates] = {name: {} for name in scanners}
    found, given = dict.fromkeys(scanners, 0), dict.fromkeys(scanners, 0)

    def is_due(name: str, size: int) -> bool:
        if name.startswith("toolveto") or not rates[name] or size in rates[name]:
            return True
        return size / 1e6 / rates[name][max(rates[name])][0] <= PEER_SECONDS

    for name, scanner in scanners.items():
        # A warm-up. RE2 builds its automata as it meets new text, so toolveto's is longer.
        largest = LARGE if name.startswith("toolveto") else SIZES[0]
        for size in (size for size in sizes if size <= largest):
            scanner("scan", data[size], PLANTED[name], 0)
    for number in range(rounds):
        for size, each in data.items():
            if size > LARGE and number >= ROUNDS_OF_THE_LARGEST:
                continue
            text = each if isinstance(each, str) else json.dumps(each)
            for name in (name for name in scanners if is_due(name, size)):
                seconds, left = scanners[name]("scan", each, PLANTED[name], SHORTEST_TURN)
                rates[name].setdefault(size, []).append(len(text) / 1e6 / seconds)
                planted = text.count(PLANTED[name])
                found[name] += planted - left
                given[name] += planted
    return rates, {name: (found[name], given[name]) for name in scanners}


def measure(options: Options) -> Figures:
    figures = Figures({}, {})
    with workers("scanners.py", PLANTED) as scanners:
        for name, make in (samples.TEXTS | samples.STRUCTURED).items():
            sizes = SIZES[:2] if options.quick else SIZES[:-1] if name == "parsed JSON" else SIZES
            measured = one_input(scanners, make, sizes, 1 if options.quick else ROUNDS)
            figures.rates[name], figures.recall[f"Planted in the timed {name}"] = measured
        sets = {"Credentials in ten formats": (SECRETS, list(samples.credentials()))}
        if options.corpora:
            sets["presidio-research"] = PII, list(samples.personal_data(options.corpora))
        for title, (names, cases) in sets.items():
            found = {name: (scanners[name]("count_found", cases), len(cases)) for name in names}
            figures.recall[title] = found
    return figures


def peer_cells(ours: list[float], theirs: Rates, size: int) -> tuple[str, list[float]]:
    """A peer that did not run this size is credited with its best rate on 10 KB or more."""
    if size in theirs:
        return median(theirs[size]), ratios(ours, theirs[size])
    ran = [each for each in theirs if each > SIZES[0]] or list(theirs)
    best = max(ran, key=lambda each: statistics.median(theirs[each]))
    lead = ratios(ours, theirs[best][: len(ours)])
    return f"not run; {median(theirs[best])} on {size_name(best)}", lead


def speed_table(figures: Figures, names: tuple[str, ...]) -> str:
    us, *peers = names
    rows = []
    for title, rates in figures.rates.items():
        for size in (size for size in SHOWN_SIZES if size in rates[us]):
            row = [f"{title}, {size_name(size)}", median(rates[us][size])]
            for peer in peers:
                rate, lead = peer_cells(rates[us][size], rates[peer], size)
                row += [rate, with_range(lead, "x")]
            rows.append(row)
    return table(["MB/s", us, *(cell for peer in peers for cell in (peer, "lead"))], rows)


def report(figures: Figures) -> str:
    recall = (
        [title, *("{:,} of {:,}".format(*found[n]) if n in found else "" for n in PLANTED)]
        for title, found in figures.recall.items()
    )
    tables = speed_table(figures, PII), speed_table(figures, SECRETS)
    return "\n\n".join([*tables, table(["values found", *PLANTED], recall)])
