"""The lines that `toolveto install claude-code` writes, with the log on, against `python -c pass`.

Each is started as Claude Code starts it, and so is the bare interpreter. What the filter adds to a
command is reported apart. Run with `uv run python benchmarks/hook.py`. Exits 1 if a hook's median
is over the target, or if any event is missing from the log.
"""

import json
import os
import shlex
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
BASELINE = "python -c pass"
HOOKS = ("allowed", "result", "denied")
OUTPUT = Path(__file__).read_text("utf-8")[:3000]


class Installation:
    """Claude Code's part in running the hooks and the filter that are installed in a home."""

    def __init__(self, home: Path) -> None:
        program = Path(sysconfig.get_path("scripts"), "toolveto")
        install = [str(program), "install", "claude-code"]
        subprocess.run(install, cwd=home, capture_output=True, check=True)
        self._home = home
        self._settings = json.loads((home / ".claude/settings.json").read_text("utf-8"))
        own = {"CLAUDE_PID": "1", "CLAUDE_CODE_SESSION_ID": "s", "SHELL": "/bin/bash"}
        self._environ = os.environ | own | self._settings["env"]
        (home / "output").write_text(OUTPUT, "utf-8")

    def interpreter(self) -> float:
        bare = f"{{ {shlex.quote(sys.executable)} -c pass || exit 2; }}"
        return self._seconds("/bin/sh", self._prefixed(bare), "", "")

    def hook(self, name: str, command: str, number: int, expected: str, **fields: object) -> float:
        common = {"session_id": "s", "cwd": str(self._home), "hook_event_name": name}
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": str(number)}
        line = self._settings["hooks"][name][0]["hooks"][0]["command"]
        stdin = json.dumps(common | call | fields)
        return self._seconds("/bin/sh", self._prefixed(line), stdin, expected)

    def command(self, command: str, *, is_filtered: bool) -> float:
        line = f"true && eval '{command}' < /dev/null && pwd -P >| /dev/null"
        return self._seconds("/bin/bash", self._prefixed(line) if is_filtered else line, "", OUTPUT)

    def _prefixed(self, line: str) -> str:
        return shlex.join([self._environ["CLAUDE_CODE_SHELL_PREFIX"], line])

    def _seconds(self, shell: str, line: str, stdin: str, expected: str) -> float:
        began = time.perf_counter()
        done = subprocess.run(
            [shell, "-c", line],
            input=stdin.encode(),
            cwd=self._home,
            env=self._environ,
            capture_output=True,
            check=True,
        )
        elapsed = time.perf_counter() - began
        if expected.encode() not in done.stdout:
            raise SystemExit(f"{line} printed {done.stdout!r}, and not {expected!r}.")
        return elapsed


def one_round(agent: Installation, number: int) -> dict[str, float]:
    """The kinds take turns, so that a busy moment slows them all alike."""
    allowed, denied = f"head -n {number + 1000} output", f"cd build{number} && rm -rf ~"
    response = {"stdout": OUTPUT, "stderr": "", "interrupted": False}
    return {
        BASELINE: agent.interpreter(),
        "allowed": agent.hook("PreToolUse", allowed, number, "{}"),
        "filtered": agent.command(allowed, is_filtered=True),
        "plain": agent.command(allowed, is_filtered=False),
        "result": agent.hook("PostToolUse", allowed, number, "{}", tool_response=response),
        "denied": agent.hook("PreToolUse", denied, number, '"deny"'),
    }


def added_times(times: dict[str, list[float]]) -> dict[str, list[float]]:
    """For each round, what the filter adds to a command, and what it and both hooks add."""
    added = [a - b for a, b in zip(times["filtered"], times["plain"], strict=True)]
    totals = [sum(each) for each in zip(added, times["allowed"], times["result"], strict=True)]
    return {"The filter": added, "The filter and both hooks": totals}


def require_logged(rounds: int) -> None:
    """Exit unless the log has every event, since a hook that loses records would look faster."""
    outcomes = Counter(each["outcome"] for each in Log.of_recent(default_log.path()).records())
    if outcomes != dict.fromkeys(["admitted", "ok", "denied"], rounds):
        raise SystemExit(f"After {rounds} rounds, the log has {dict(outcomes)}.")


def measure(rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Each kind's times, under the default pack in an empty home."""
    with tempfile.TemporaryDirectory() as home:
        for name in [each for each in os.environ if each.startswith(("XDG_", "TOOLVETO_"))]:
            del os.environ[name]
        os.environ["HOME"] = home
        try:
            agent = Installation(Path(home))
            stop_resident()
            one_round(agent, 0)
            rows = [one_round(agent, number) for number in range(1, rounds + 1)]
            require_logged(rounds + 1)
        finally:
            stop_resident()
    return {kind: [row[kind] for row in rows] for kind in rows[0]}


def main() -> int:
    times = measure()
    medians = {
        kind: statistics.median(each) for kind, each in times.items() if kind in (BASELINE, *HOOKS)
    }
    print("| process | median, ms | ratio |\n|---|--:|--:|")
    for kind, median in medians.items():
        print(f"| {kind} | {median * 1000:.1f} | {median / medians[BASELINE]:.2f} |")
    print("\n| added to a command | median, ms |\n|---|--:|")
    for title, added in added_times(times).items():
        print(f"| {title} | {statistics.median(added) * 1000:.1f} |")
    missed = [kind for kind, each in medians.items() if each > TARGET_RATIO * medians[BASELINE]]
    if missed:
        print(f"Over {TARGET_RATIO} times the baseline: {', '.join(missed)}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
