"""How fast `replay` and `diff` get through a million calls, and in how much memory.

Run with `uv run python benchmarks/replay.py [CALLS]`. Exits 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolveto import Call, Guard, Result

TARGET_CALLS_A_SECOND = 20_000
TARGET_GROWTH_MIB = 5.0
CALLS = 1_000_000
RULES = 100

# Its own high-water mark, since the one that getrusage gives includes the parent's.
COMMAND = """
import pathlib, re, sys, toolveto_cli
status = toolveto_cli.main(sys.argv[1:])
path = pathlib.Path("/proc/self/status")
print(re.findall(r"VmHWM:\\s*(\\d+)", path.read_text())[0] if path.exists() else 0, file=sys.stderr)
sys.exit(status)
"""


def rule(kind: str, tool: str, path: str, op: str, value: Any) -> dict[str, Any]:
    return {"kind": kind, "scope": tool, "matcher": {"param_path": path, "op": op, "value": value}}


def policy(refund_limit: int) -> str:
    rules = [
        rule("denylist", "bash", "command", "contains", f"wipe-{n} ") for n in range(RULES - 2)
    ]
    rules.append(rule("denylist", "read", "path", "glob", "**/.env"))
    rules.append(rule("ask", "refund", "amount", "gt", refund_limit))
    return json.dumps({"rules": rules})


def calls(count: int) -> Iterator[dict[str, Any]]:
    """Each in a session of its own. 5% are denied, and 2% ask under the old policy."""
    for n in range(count):
        args: dict[str, Any]
        if n % 20 == 0:
            tool, args = "bash", {"command": f"wipe-{n % 90} --all"}
        elif n % 10 == 1:
            tool, args = "refund", {"order": f"A{n}", "amount": n // 10 % 100}
        elif n % 2:
            tool, args = "read", {"path": f"src/module_{n}.py"}
        else:
            tool, args = "bash", {"command": f"pytest tests/test_{n}.py -q"}
        yield {"session": f"s{n}", "tool": tool, "args": args, "result": "ok " * 30}


def write_trace(path: Path, count: int) -> str:
    with path.open("w") as file:
        file.writelines(json.dumps(call) + "\n" for call in calls(count))
    return str(path)


def write_history(path: Path, count: int) -> str:
    """One JSON list, on one line, of Chat Completions conversations with a call each."""
    with path.open("w") as file:
        for n, call in enumerate(calls(count)):
            function = {"name": call["tool"], "arguments": json.dumps(call["args"])}
            messages = [
                {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]},
                {"role": "tool", "tool_call_id": "a", "content": call["result"]},
            ]
            file.write(("," if n else "[") + json.dumps({"messages": messages}))
        file.write("]")
    return str(path)


def write_transcript(path: Path, count: int) -> str:
    """A Claude Code session, in which each result is 2 kB and one in 10,000 is 5 MB."""
    with path.open("w") as file:
        for n, call in enumerate(calls(count)):
            about = {"sessionId": call["session"], "cwd": "/srv/project", "timestamp": 1.8e9 + n}
            name, text = call["tool"].title(), "ok " * (700 if n % 10_000 else 1_700_000)
            use = {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": call["args"]}
            result = {"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": text}
            for kind, block in ("assistant", use), ("user", result):
                record = {"type": kind, "message": {"role": kind, "content": [block]}, **about}
                file.write(json.dumps(record) + "\n")
    return str(path)


def write_audit_log(path: Path, count: int) -> str:
    with Guard.from_dict({"rules": [{"kind": "audit", "scope": "*", "path": str(path)}]}) as guard:
        for call in calls(count):
            decision = guard.admit(Call(call["tool"], call["args"], session=call["session"]))
            guard.finish(decision, Result(call["result"]))
    return str(path)


def measure(*argv: str, status: int) -> tuple[float, float]:
    """Seconds from start to exit, and peak MiB."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", COMMAND, *argv],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
    )
    if done.returncode != status:
        sys.exit(done.stderr)
    return time.perf_counter() - started, int(done.stderr.split()[-1]) / 1024


def main(count: int) -> int:
    missed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old, new = folder / "old.json", folder / "new.json"
        old.write_text(policy(79))
        new.write_text(policy(69))
        short = write_trace(folder / "short.jsonl", count // 100)
        long = write_trace(folder / "long.jsonl", count)
        commands = {
            "replay": (0, ["replay", "-p", str(old)]),
            "replay --format jsonl": (0, ["replay", "-p", str(old), "--format", "jsonl"]),
            "diff": (1, ["diff", str(old), str(new)]),
        }
        print(f"{count:,} calls, {RULES} rules")
        for label, (status, argv) in commands.items():
            _, floor = measure(*argv, short, status=status)
            seconds, peak = measure(*argv, long, status=status)
            rate = count / seconds
            is_met = rate >= TARGET_CALLS_A_SECOND and peak - floor <= TARGET_GROWTH_MIB
            missed |= not is_met
            print(
                f"{label:22} {rate:7,.0f} calls a second, {peak:.0f} MiB "
                f"({floor:.0f} MiB for a hundredth){'' if is_met else '  MISSED'}",
                flush=True,
            )
        # These have no target, so a tenth of the calls will do.
        for label, write in {"history": write_history, "audit log": write_audit_log}.items():
            trace = write(folder / label, count // 10)
            seconds, peak = measure("diff", str(old), str(new), trace, status=1)
            rate = count // 10 / seconds
            print(f"diff, {label:16} {rate:7,.0f} calls a second, {peak:.0f} MiB")
        transcript = write_transcript(folder / "transcript", count // 10)
        argv = ["replay", "-p", str(old), "--format", "summary", transcript]
        seconds, peak = measure(*argv, status=0)
        size = Path(transcript).stat().st_size / 1e6
        rate = count // 10 / seconds
        print(f"replay, transcript     {rate:7,.0f} calls a second, {peak:.0f} MiB ({size:.0f} MB)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else CALLS))
