"""A warm `toolveto-hook`, as a whole process, with its default log on, against `python -c pass`.

Run with `uv run python benchmarks/hook.py`. Exits 1 if a median is over the target, or if
any event is missing from the log.
"""

import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

from toolveto_audit import Log
from toolveto_coding_agents._launch import stop_resident
from toolveto_common import default_log

ROUNDS = 300
TARGET_RATIO = 1.5
HOOK = [str(Path(sysconfig.get_path("scripts"), "toolveto-hook")), "claude-code"]
BASELINE = "python -c pass"
OUTPUT = {"stdout": Path(__file__).read_text("utf-8"), "stderr": "", "interrupted": False}


def event(name: str, command: str, number: int, **fields: object) -> bytes:
    common = {"session_id": "s", "cwd": str(Path.home()), "hook_event_name": name}
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": str(number)}
    return json.dumps(common | call | fields).encode()


def seconds(command: list[str], stdin: bytes, expected: bytes) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, input=stdin, capture_output=True, check=True)
    elapsed = time.perf_counter() - began
    if expected not in done.stdout:
        raise SystemExit(f"{command} printed {done.stdout!r}, and not {expected!r}.")
    return elapsed


def one_round(number: int) -> dict[str, float]:
    """The kinds take turns, so that a busy moment slows them all alike."""
    allowed = f"git log -{number} --oneline | head"
    denied = f"cd build{number} && rm -rf ~"
    result = event("PostToolUse", allowed, number, tool_response=OUTPUT)
    return {
        BASELINE: seconds([sys.executable, "-c", "pass"], b"", b""),
        "allowed": seconds(HOOK, event("PreToolUse", allowed, number), b"{}"),
        "result": seconds(HOOK, result, b"{}"),
        "denied": seconds(HOOK, event("PreToolUse", denied, number), b'"deny"'),
    }


def require_logged(rounds: int) -> None:
    """Exit unless the log has every event, since a hook that loses records would look faster."""
    outcomes = Counter(each["outcome"] for each in Log.of_recent(default_log.path()).records())
    if outcomes != dict.fromkeys(["admitted", "ok", "denied"], rounds):
        raise SystemExit(f"After {rounds} rounds, the log has {dict(outcomes)}.")


def measure(rounds: int = ROUNDS) -> tuple[float, dict[str, list[float]]]:
    """The first call, and then each kind's times, under the default pack in an empty home."""
    with tempfile.TemporaryDirectory() as home:
        for name in [each for each in os.environ if each.startswith(("XDG_", "TOOLVETO_"))]:
            del os.environ[name]
        os.environ["HOME"] = home
        try:
            cold = one_round(0)["allowed"]
            rows = [one_round(number) for number in range(1, rounds + 1)]
            require_logged(rounds + 1)
        finally:
            stop_resident()
    return cold, {kind: [row[kind] for row in rows] for kind in rows[0]}


def main() -> int:
    cold, times = measure()
    medians = {kind: statistics.median(each) for kind, each in times.items()}
    print("| process | median, ms | ratio |\n|---|--:|--:|")
    for kind, median in medians.items():
        print(f"| {kind} | {median * 1000:.1f} | {median / medians[BASELINE]:.2f} |")
    print(f"\nThe first call, which starts the resident process: {cold * 1000:.0f} ms")
    missed = [kind for kind, each in medians.items() if each > TARGET_RATIO * medians[BASELINE]]
    if missed:
        print(f"Over {TARGET_RATIO} times the baseline: {', '.join(missed)}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
