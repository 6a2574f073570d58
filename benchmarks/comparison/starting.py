"""What a start costs: `toolveto check` as a process, and the first hook of an agent's session."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from comparison.contestants import INSTALLED, RELEASE, python_for
from comparison.figures import Options, median, ratios, table, with_range

CHECKS, SESSIONS, LATER_HOOKS = 15, 4, 9
#: The time between a session's start and its first call, in which the user and the model write.
PAUSE_SECONDS = 2.5
COMMAND = "git status && rm -rf ~"

#: For each contestant, the milliseconds of each kind of process in each round.
Figures = dict[str, dict[str, list[float]]]


def _milliseconds(argv: Sequence[str], home: str, expected: str, stdin: str = "") -> float:
    environ = {"HOME": home, "PATH": os.defpath, "CLAUDE_PROJECT_DIR": home}
    began = time.perf_counter()
    done = subprocess.run(argv, input=stdin, cwd=home, env=environ, capture_output=True, text=True)
    elapsed = time.perf_counter() - began
    if expected not in done.stdout:
        raise SystemExit(f"{argv} printed {done.stdout + done.stderr!r}, and not {expected!r}.")
    return elapsed * 1000


def _check(python: Path, home: str) -> dict[str, float]:
    check = [str(python.with_name("toolveto")), "check", "bash", f"command={COMMAND}"]
    return {
        "bare": _milliseconds([str(python), "-c", "pass"], home, ""),
        "check": _milliseconds(check, home, "verdict  deny"),
    }


def _session(python: Path, home: str) -> dict[str, float]:
    """One session's hooks, from the lines that `install` writes for Claude Code."""
    _milliseconds([str(python.with_name("toolveto")), "install", "claude-code"], home, "")
    shutil.rmtree(Path(home, ".local/state/toolveto/run"))  # `install` has started a resident.
    hooks = json.loads(Path(home, ".claude/settings.json").read_text("utf-8"))["hooks"]

    def hook(event: str, expected: str, **fields: object) -> float:
        payload = {"session_id": "s", "cwd": home, "hook_event_name": event, **fields}
        line = hooks[event][0]["hooks"][0]["command"]
        return _milliseconds(["/bin/sh", "-c", line], home, expected, json.dumps(payload))

    def call(number: int) -> float:
        fields = {"tool_name": "Bash", "tool_input": {"command": f"head -n {number} notes.txt"}}
        return hook("PreToolUse", "{}", tool_use_id=str(number), **fields)

    times = {}
    if "SessionStart" in hooks:
        times["start"] = hook("SessionStart", "{}")
        time.sleep(PAUSE_SECONDS)
    first, *later = map(call, range(1 + LATER_HOOKS))
    hook("PreToolUse", '"deny"', tool_name="Bash", tool_input={"command": COMMAND})
    return times | {"first": first, "later": statistics.median(later)}


def measure(options: Options) -> Figures:
    figures: Figures = {name: defaultdict(list) for name in (INSTALLED, RELEASE)}
    for one_round, rounds in ((_check, CHECKS), (_session, SESSIONS)):
        for _ in range(2 if options.quick else rounds):
            for name, times in figures.items():
                # A resident process leaves once its socket has gone with the folder.
                with tempfile.TemporaryDirectory() as home:
                    for kind, each in one_round(Path(python_for(name)), home).items():
                        times[kind].append(each)
    return figures


def report(figures: Figures) -> str:
    def row(title: str, kind: str, base: str, target: str) -> list[str]:
        cells = [title]
        for times in (figures[INSTALLED], figures[RELEASE]):
            ratio = times[kind] and with_range(ratios(times[kind], times[base]), "x")
            cells += [median(times[kind]), ratio] if ratio else ["", ""]
        return [*cells, target]

    rows = [
        row("`toolveto check`, against `python -c pass`", "check", "bare", "12x"),
        row("A session's first hook, against its later ones", "first", "later", "1x"),
        row("The hook at a session's start, against the later ones", "start", "later", ""),
    ]
    return table(["process", "ms", "ratio", "0.1.0, ms", "0.1.0, ratio", "target"], rows)
