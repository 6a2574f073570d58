"""A call under 10 and under 1,000 rules on one tool, for the ops on paths, hosts and commands."""

import itertools
import random
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from comparison.contestants import INSTALLED, RELEASE, Worker, workers
from comparison.figures import Options, median, ratios, table, with_range

FEW, MANY = 10, 1_000
TARGET = 2
ROUNDS = 5
#: Links among the globs' folders are looked at again after a second.
PAUSE = 1.05

# Each form is a rule's value and a text that it matches. `#` stands for the rule's number.
_PATHS = [
    ("./services/svc#/secrets", "services/svc#/secrets/key@.txt"),
    ("*.ext#", "src/file@.ext#"),
    ("**/name#", "src/part@/name#"),
    ("/srv/team#/**/*.log", "/srv/team#/day@/run.log"),
    ("./docs/report#-*.md", "docs/report#-@.md"),
]
FORMS = {
    "path": _PATHS,
    "shell_path": [(value, f"cat {path}") for value, path in _PATHS],
    "host": [
        ("api#.example.org", "https://api#.example.org/v1/@"),
        ("*.team#.example.org", "https://app@.team#.example.org/"),
        ("site#.test", "https://site#.test/?page=@"),
        ("*.site#.test", "https://www.site#.test/@"),
        ("2001:db8:#::/48", "http://[2001:db8:#::1]/@"),
    ],
    "shell": [
        ("tool#", "tool# input@"),
        ("git push origin release#", "git push origin release# -o id@"),
        ("deploy task# --force", "deploy task# --force job@"),
        ("kubectl delete -n team#", "kubectl delete pod web@ -n team#"),
        ("deploy run --option#", "deploy run --option# job@"),
    ],
}
#: For each kind, the verdict of a call that a rule matches, and of one that none does.
VERDICTS = {"denylist": ("deny", "allow"), "ask": ("ask", "allow"), "allowlist": ("allow", "deny")}


class Row(NamedTuple):
    op: str
    kind: str
    verdict: str
    after_pause: bool = False


#: For each row, contestant and number of rules, the microseconds a call in each round.
Figures = dict[Row, dict[tuple[str, int], list[float]]]


def make_policy(op: str, kind: str, size: int) -> dict[str, Any]:
    values = (value.replace("#", str(n)) for n, (value, _) in enumerate(FORMS[op] * (size // 5)))
    tests = ({"param_path": "text", "op": op, "value": value} for value in values)
    rules = [{"kind": kind, "scope": "tool", "matcher": test} for test in tests]
    return {"default": VERDICTS[kind][1], "rules": rules}


def make_texts(row: Row, size: int, count: int, pick: random.Random) -> list[str]:
    """Each form in turn. A text that no rule matches differs only in its number."""
    first = 0 if row.verdict == VERDICTS[row.kind][0] else 5 * MANY
    numbers = (first + pick.randrange(0, size, 5) + turn % 5 for turn in range(count))
    texts = (FORMS[row.op][number % 5][1].replace("#", str(number)) for number in numbers)
    return [text.replace("@", str(pick.randrange(10**6))) for text in texts]


def one_row(
    engines: dict[str, Worker], row: Row, rounds: int, folder: str
) -> dict[tuple[str, int], list[float]]:
    """The first round warms up."""
    pick = random.Random(0)
    times: dict[tuple[str, int], list[float]] = {}
    for _ in range(rounds + 1):
        time.sleep(PAUSE * row.after_pause)
        for name, size in itertools.product(engines, (FEW, MANY)):
            count = 1 if row.after_pause else 5 if name == RELEASE else 100
            texts = make_texts(row, size, count, pick)
            seconds, verdicts = engines[name]("decide", size, texts, folder)
            if verdicts != [row.verdict] * count:
                raise SystemExit(f"{name} gave a wrong verdict for {row} with {size} rules.")
            times.setdefault((name, size), []).append(seconds * 1e6)
    return {key: each[1:] for key, each in times.items()}


def measure(options: Options) -> Figures:
    figures: Figures = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        workers("many_rules.py", (INSTALLED, RELEASE)) as engines,
    ):
        for number in range(0, MANY, 5):
            Path(folder, f"services/svc{number}/secrets").mkdir(parents=True)
        for op, kind in itertools.product(FORMS, ["denylist"] if options.quick else VERDICTS):
            for engine, size in itertools.product(engines.values(), (FEW, MANY)):
                engine("load", make_policy(op, kind, size))
            rows = [Row(op, kind, verdict) for verdict in VERDICTS[kind]]
            if (op, kind) == ("path", "denylist"):
                rows.append(Row(op, kind, "allow", after_pause=True))
            for row in rows:
                figures[row] = one_row(engines, row, 1 if options.quick else ROUNDS, folder)
    return figures


def report(figures: Figures) -> str:
    rows = [
        [
            f"`{row.op}`",
            row.kind,
            row.verdict + ", after a pause" * row.after_pause,
            *(median(times[INSTALLED, size]) for size in (FEW, MANY)),
            with_range(ratios(times[INSTALLED, MANY], times[INSTALLED, FEW]), "x"),
            f"{TARGET}x",
            median(times[RELEASE, MANY]),
        ]
        for row, times in figures.items()
    ]
    sizes = [f"{FEW} rules, µs", f"{MANY:,} rules, µs"]
    head = ["op", "kind", "verdict", *sizes, "ratio", "target", f"{MANY:,} in 0.1.0, µs"]
    return table(head, rows, labels=3)
