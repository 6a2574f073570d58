"""What the audit log adds to a call, and how fast it is verified.

Run with `uv run python benchmarks/audit.py`. Exits 1 if a target is missed.
"""

import multiprocessing
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

from toolveto import Call, Guard

TARGET_MICROSECONDS = 60.0
TARGET_RECORDS_A_SECOND = 100_000
ROUNDS = 21
CALLS = 500
RECORDS = 1_000_000
KEY_VARIABLE = "TOOLVETO_AUDIT_KEY"

# Its own high-water mark, since the one that getrusage gives includes the parent's.
VERIFY = """
import pathlib, re, sys, toolveto_cli
status = toolveto_cli.main(["audit", "verify", sys.argv[1]])
path = pathlib.Path("/proc/self/status")
print(re.findall(r"VmHWM:\\s*(\\d+)", path.read_text())[0] if path.exists() else 0)
sys.exit(status)
"""


def make_guard(**audit: Any) -> Guard:
    matcher = {"param_path": "command", "op": "contains", "value": "rm -rf"}
    rules = [{"kind": "denylist", "scope": "bash", "matcher": matcher}]
    return Guard.from_dict(
        {"rules": rules + ([{"kind": "audit", "scope": "*", **audit}] if audit else [])}
    )


def tool(command: str) -> str:
    return "done"


def work(guard: Guard, step: str, calls: int) -> float:
    """Microseconds a call, building the Call included."""
    commands = [f"git log --oneline -n {number}" for number in range(calls)]
    started = time.perf_counter()
    if step == "admit":
        for command in commands:
            assert guard.admit(Call("bash", {"command": command}, session="s1")).verdict == "allow"
    else:
        for command in commands:
            assert not guard.run(Call("bash", {"command": command}, session="s1"), tool).error
    return (time.perf_counter() - started) / calls * 1e6


def measure_calls(folder: Path, key: str) -> bool:
    os.environ["BENCHMARK_KEY"] = key
    guards = {
        "no audit rule": make_guard(),
        "empty observer": make_guard(),
        "file": make_guard(path=str(folder / "plain")),
        "file, keyed": make_guard(path=str(folder / "keyed"), key={"env": "BENCHMARK_KEY"}),
        "file, fsync": make_guard(path=str(folder / "synced"), fsync=True),
        "memory store": make_guard(to="store"),
    }
    guards["empty observer"].add("observe", "nothing", lambda event: None)
    times: dict[tuple[str, str], list[float]] = {}
    # Interleaved, so that a slow spell of the machine falls on every case.
    for _ in range(ROUNDS):
        for name, guard in guards.items():
            for step in ("admit", "run"):
                calls = CALLS // 25 if "fsync" in name else CALLS
                times.setdefault((name, step), []).append(work(guard, step, calls))
    medians = {case: statistics.median(each) for case, each in times.items()}
    print(f"{'median µs a call':18}{'admit':>8}{'run':>8}")
    for name in guards:
        print(f"{name:18}{medians[name, 'admit']:8.1f}{medians[name, 'run']:8.1f}")
    return medians["file", "run"] <= TARGET_MICROSECONDS


def write_together(path: str, calls: int, barrier: Barrier) -> None:
    guard = make_guard(path=path)
    barrier.wait()
    work(guard, "run", calls)
    barrier.wait()


def measure_processes(folder: Path, count: int) -> float:
    barrier, calls = multiprocessing.Barrier(count + 1), 8000 // count
    arguments = str(folder / "shared"), calls, barrier
    writers = [multiprocessing.Process(target=write_together, args=arguments) for _ in range(count)]
    for writer in writers:
        writer.start()
    barrier.wait(60)
    started = time.perf_counter()
    barrier.wait(60)
    seconds = time.perf_counter() - started
    for writer in writers:
        writer.join()
    return count * calls / seconds


def time_verify(path: Path, key: str | None) -> tuple[float, float]:
    """Seconds for the whole command, and its peak memory in MiB."""
    environment = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    started = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", VERIFY, path], env=environment | ({KEY_VARIABLE: key} if key else {})
    )
    return time.perf_counter() - started, int(printed.split()[-1]) / 1024


def measure_verify(folder: Path, key: str | None) -> bool:
    path = folder / f"{'keyed' if key else 'plain'}.jsonl"
    with make_guard(path=str(path), key=key) as guard:
        work(guard, "run", RECORDS // 200)
        _, small_peak = time_verify(path, key)
        work(guard, "run", RECORDS // 2 - RECORDS // 200)
    runs = [time_verify(path, key) for _ in range(3)]
    rate = RECORDS / statistics.median(seconds for seconds, _ in runs)
    print(
        f"verify, {path.stem}: {rate:,.0f} records a second over {path.stat().st_size >> 20} MiB; "
        f"peak {max(peak for _, peak in runs):.0f} MiB, and {small_peak:.0f} MiB for a hundredth"
    )
    path.unlink()
    return rate >= TARGET_RECORDS_A_SECOND


def main() -> int:
    key = secrets.token_hex(32)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        met = [measure_calls(folder, key)]
        for count in (1, 2, 8):
            rate = statistics.median(measure_processes(folder, count) for _ in range(3))
            print(f"{count} writing one file: {rate:,.0f} calls a second")
        met += [measure_verify(folder, None), measure_verify(folder, key)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
