"""What `guard.check` costs, building the Call included, as the policy grows.

Run with `uv run python benchmarks/decision.py`. Exits 1 if a target is missed.
"""

import itertools
import random
import sys
import time
from typing import Any, NamedTuple

from toolveto import Call, Guard

SIZES = (10, 1_000)
CALLS = 4_000
ROUNDS = 25
TARGET_MICROSECONDS = {"allow": 8.0, "deny": 15.0}
TARGET_GROWTH = 1.3
LITERAL_OPS = ("equals", "contains")

Workload = list[tuple[str, dict[str, str]]]


class Case(NamedTuple):
    op: str
    shared_tool: bool
    verdict: str

    def tool(self, number: int) -> str:
        return "tool" if self.shared_tool else f"tool{number}"


def make_policy(case: Case, size: int) -> dict[str, Any]:
    def rule(number: int) -> dict[str, Any]:
        value = rf"^/srv/key{number}\.(pem|der)$" if case.op == "regex" else f"/srv/key{number}.pem"
        matcher = {"param_path": "path", "op": case.op, "value": value}
        return {"kind": "denylist", "scope": case.tool(number), "matcher": matcher}

    return {"rules": [rule(number) for number in range(size)]}


def make_workload(case: Case, size: int, seed: int, calls: int = CALLS) -> Workload:
    """Calls spread over all the rules. No two have the same arguments."""
    choose = random.Random(seed).randrange
    workload = []
    for serial in range(calls):
        number = choose(size)
        allowed = f"/srv/doc{seed}-{serial}.txt"
        path = allowed if case.verdict == "allow" else f"/srv/key{number}.pem"
        workload.append((case.tool(number), {"path": path, "note": f"{seed}-{serial}"}))
    return workload


def microseconds_per_call(guard: Guard, workload: Workload, verdict: str) -> float:
    check = guard.check
    start = time.perf_counter()
    verdicts = [check(Call(tool, args, session="s")).verdict for tool, args in workload]
    elapsed = time.perf_counter() - start
    if set(verdicts) != {verdict}:
        sys.exit(f"Expected only {verdict}, but got {set(verdicts)}.")
    return elapsed / len(workload) * 1e6


def measure(case: Case) -> list[float]:
    """The median round at each size. Sizes take turns, so that noise hits them alike."""
    guards = {size: Guard.from_dict(make_policy(case, size)) for size in SIZES}
    rounds = [
        [
            microseconds_per_call(guards[size], make_workload(case, size, seed), case.verdict)
            for size in SIZES
        ]
        for seed in range(ROUNDS)
    ]
    return [sorted(times)[ROUNDS // 2] for times in zip(*rounds, strict=True)]


def main() -> int:
    print("| op | rules | verdict | µs at 10 | µs at 1,000 | growth | target |")
    print("|---|---|---|--:|--:|--:|---|")
    missed = False
    for case in itertools.starmap(
        Case, itertools.product((*LITERAL_OPS, "regex"), (False, True), ("allow", "deny"))
    ):
        small, large = measure(case)
        met = max(small, large) <= TARGET_MICROSECONDS[case.verdict]
        met = met and large / small <= TARGET_GROWTH
        target = ("met" if met else "missed") if case.op in LITERAL_OPS else "none"
        missed = missed or target == "missed"
        layout = "all on one tool" if case.shared_tool else "one per tool"
        figures = f"{small:.1f} | {large:.1f} | {large / small:.2f}"
        print(f"| {case.op} | {layout} | {case.verdict} | {figures} | {target} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
