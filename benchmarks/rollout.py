"""How long a change takes to reach twenty busy processes, and what watching adds to a decision.

Run with `uv run python benchmarks/rollout.py`. It needs `fork`, and serves its bundle on loopback.
"""

import json
import os
import random
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolveto import Call, Guard

SUPPORT = Path(__file__).parent.parent / "tests/support"
WORKERS = 20
CHANGES = 10
POLL_SECONDS = 1
RULES = 20
ROUNDS = 25
ROUND_SECONDS = 1.0


def release(number: int) -> str:
    rules = (f'[[rules]]\nkind = "denylist"\nscope = "tool-{each}"\n' for each in range(RULES))
    return f'revision = "{number}"\n{"".join(rules)}'


def arrivals(policy: Path, publish: Callable[[str], object]) -> list[float]:
    """The seconds from each change until each process has made a call under it."""
    publish(release(0))
    command = [sys.executable, str(SUPPORT / "bundle_fleet.py"), str(policy), str(WORKERS), "0.01"]
    delays: list[float] = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as fleet:
        assert fleet.stdout

        def reached(number: int) -> list[float]:
            assert fleet.stdout
            times: dict[int, float] = {}
            while len(times) < WORKERS:
                report = json.loads(fleet.stdout.readline())
                assert not report["error"], report
                if report["revision"] == str(number):
                    times.setdefault(report["pid"], report["at"])
            return list(times.values())

        reached(0)
        for number in range(1, CHANGES + 1):
            time.sleep(random.uniform(1, 2) * POLL_SECONDS)  # Out of step with the polls.
            start = time.time()
            publish(release(number))
            delays += (at - start for at in reached(number))
        fleet.communicate()
    return delays


def decision_micros(policy: Path, *, watch: bool) -> float:
    """The process's CPU time for each decision of a round, so the watching threads count too."""
    with Guard.from_file(policy, watch=watch) as guard:
        count, start, end = 0, time.process_time(), time.monotonic() + ROUND_SECONDS
        while time.monotonic() < end:
            for number in range(RULES):
                assert guard.check(Call(f"tool-{number}", {"n": count})).verdict == "deny"
            count += RULES
        return (time.process_time() - start) / count * 1e6


def compare(policies: dict[str, Path]) -> None:
    print("\n| base | not watching, µs | watching, µs | ratio |\n|---|--:|--:|--:|")
    for name, policy in policies.items():
        rounds = []
        for number in range(ROUNDS):
            order = (False, True) if number % 2 else (True, False)
            micros = {watch: decision_micros(policy, watch=watch) for watch in order}
            rounds.append((micros[False], micros[True], micros[True] / micros[False]))
        plain, watching, ratios = zip(*rounds, strict=True)
        print(
            f"| {name} | {statistics.median(plain):.1f} | {statistics.median(watching):.1f} | "
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
        )


def main(folder: Path, server: Any) -> None:
    os.environ["XDG_STATE_HOME"] = str(folder)
    (on_file := folder / "file.toml").write_text('extends = ["org.toml"]')
    (on_bundle := folder / "bundle.toml").write_text(
        f'[[extends]]\nurl = "{server.url}"\npublic_key = "{server.public_key}"\n'
        f"poll_seconds = {POLL_SECONDS}"
    )
    policies = {"A file": on_file, f"A bundle, polled every {POLL_SECONDS} s": on_bundle}
    publishers = (folder / "org.toml").write_text, server.publish
    print("| base | median, s | slowest, s |\n|---|--:|--:|")
    for (name, policy), publish in zip(policies.items(), publishers, strict=True):
        delays = arrivals(policy, publish)
        print(f"| {name} | {statistics.median(delays):.2f} | {max(delays):.2f} |", flush=True)
    compare(policies)


if __name__ == "__main__":
    server_class = runpy.run_path(str(SUPPORT / "bundle_server.py"))["BundleServer"]
    with tempfile.TemporaryDirectory() as scratch, server_class() as running:
        main(Path(scratch), running)
