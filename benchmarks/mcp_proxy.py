"""The time that the MCP proxy adds to a tool call over stdio.

Run with `uv run python benchmarks/mcp_proxy.py`. It exits 1 if the target is missed.
The server and the client do next to nothing, so the difference is all the proxy's.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

ROUNDS = 20
CALLS = 200
TARGET_MS = 0.5

SERVER = """
import json, sys
text = "The quick brown fox jumps over the lazy dog. " * 23
for line in sys.stdin:
    request = json.loads(line)
    result = {"content": [{"type": "text", "text": text}]}
    if request["method"] == "tools/list":
        result = {"tools": [{"name": "read_file"}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
SERVER_COMMAND = [sys.executable, "-c", SERVER]
DENYLIST = [
    {
        "kind": "denylist",
        "scope": "fs:*",
        "matcher": {"param_path": "path", "op": "contains", "value": f"private-{number}/"},
    }
    for number in range(100)
]
DLP = {"kind": "dlp", "scope": "*"}
AUDIT = {"kind": "audit", "scope": "*", "path": "audit.jsonl"}
PACK = {"include": ["toolveto:coding-agent"]}
#: A policy, and the server's arguments. A relative path is judged from each folder among them too.
CASES: dict[str, tuple[Mapping[str, object], list[str]]] = {
    "100 rules": ({"rules": DENYLIST}, []),
    "100 rules, dlp": ({"rules": [*DENYLIST, DLP]}, []),
    "the default pack": (PACK, []),
    "the pack, two folders": (PACK, [".."]),
    "100 rules, dlp, audit": ({"rules": [*DENYLIST, DLP, AUDIT]}, []),
}


@contextlib.contextmanager
def caller(command: list[str]) -> Iterator[Callable[[int], float]]:
    """Gives a function that makes one call and returns its milliseconds."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:

        def call(number: int) -> float:
            assert process.stdin
            assert process.stdout
            params = {"name": "read_file", "arguments": {"path": f"src/module_{number}.py"}}
            request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
            line = json.dumps(request).encode() + b"\n"
            start = time.perf_counter()
            process.stdin.write(line)
            process.stdin.flush()
            reply = process.stdout.readline()
            elapsed = time.perf_counter() - start
            assert b"lazy dog" in reply, reply
            return elapsed * 1000

        call(0)
        yield call


@contextlib.contextmanager
def proxied_caller(case: str, python: str = sys.executable) -> Iterator[Callable[[int], float]]:
    """As `caller`, through the proxy of the toolveto that `python` has."""
    policy, arguments = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "policy.json")
        file.write_text(json.dumps(policy))
        proxy = [python, "-m", "toolveto_cli", "mcp", "-p", str(file), "--name", "fs", "--"]
        with caller([*proxy, *SERVER_COMMAND, *arguments]) as call:
            yield call


def measure(case: str) -> tuple[list[float], list[float]]:
    """Direct and proxied times, taken in turns so that both meet the same noise."""
    direct: list[float] = []
    proxied: list[float] = []
    with caller(SERVER_COMMAND) as call_direct, proxied_caller(case) as call_proxied:
        for _ in range(ROUNDS):
            direct += map(call_direct, range(CALLS))
            proxied += map(call_proxied, range(CALLS))
    return direct, proxied


def main() -> int:
    print(f"{'ms a call':24}{'direct':>8}{'proxied':>9}{'added':>8}{'p99':>8}")
    worst = 0.0
    for name in CASES:
        direct, proxied = measure(name)
        before, after = statistics.median(direct), statistics.median(proxied)
        slow = statistics.quantiles(proxied, n=100)[-1]
        print(f"{name:24}{before:8.3f}{after:9.3f}{after - before:8.3f}{slow:8.3f}")
        worst = max(worst, after - before)
    print(f"Target, at most {TARGET_MS} ms added: {'met' if worst <= TARGET_MS else 'missed'}")
    return int(worst > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
