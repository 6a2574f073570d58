"""One gateway to five servers beside five proxies: memory, time, and replies while servers fail.

Run with `uv run python benchmarks/mcp_gateway.py`, on Linux. It exits 1 if a target is missed.
"""

import asyncio
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2

NAMES = ["a", "b", "c", "killed", "stalled"]
CALLS = 2000
CLIENTS = 50
CALLS_EACH = 40
#: How much more processor time than through one proxy still counts as equal.
TOLERANCE = 0.05

SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "initialize":
        reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": "echo"}]}}
    elif method == "tools/call":
        words = [sys.argv[1], params["arguments"]["word"], str(os.getpid()), "lazy dog " * 110]
        reply = {"result": {"content": [{"type": "text", "text": " ".join(words)}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
VERSION = "2026-07-28"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@contextlib.contextmanager
def started(folder: str, *words: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "toolveto_cli", "mcp", "-p", "policy.json", *words]
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "XDG_STATE_HOME": folder},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def timed_call(process: subprocess.Popen[bytes], tool: str, number: int) -> float:
    assert process.stdin
    assert process.stdout
    params = {"name": tool, "arguments": {"word": str(number)}}
    line = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
    start = time.perf_counter()
    process.stdin.write(line.encode() + b"\n")
    process.stdin.flush()
    reply = process.stdout.readline()
    elapsed = time.perf_counter() - start
    assert b"lazy dog" in reply, reply
    return elapsed * 1000


def megabytes(process: subprocess.Popen[bytes]) -> float:
    """Its proportional set size, in which a page that five processes share counts a fifth."""
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(text.partition("Pss:")[2].split()[0]) / 1024


def processor_ms(process: subprocess.Popen[bytes]) -> float:
    """The processor time of all its threads, which a busy machine changes less than the clock's."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e6


def memory_and_time(folder: str) -> bool:
    with contextlib.ExitStack() as stack:
        gateway = stack.enter_context(started(folder, "--config", "servers.json"))
        for name in NAMES:
            timed_call(gateway, f"{name}__echo", 0)
        one = megabytes(gateway)
        commands = (("--name", name, "--", sys.executable, "-c", SERVER, name) for name in NAMES)
        proxies = [stack.enter_context(started(folder, *words)) for words in commands]
        for proxy in proxies:
            timed_call(proxy, "echo", 0)
        five = sum(map(megabytes, proxies))
        proxied: list[float] = []
        routed: list[float] = []
        began = processor_ms(proxies[0]), processor_ms(gateway)
        for number in range(CALLS):  # In turns, so that both meet the same noise.
            proxied.append(timed_call(proxies[0], "echo", number))
            routed.append(timed_call(gateway, "a__echo", number))
        before = (processor_ms(proxies[0]) - began[0]) / CALLS
        after = (processor_ms(gateway) - began[1]) / CALLS
    medians = statistics.median(proxied), statistics.median(routed)
    print(f"Memory, MB: five proxies {five:.0f}, the gateway {one:.0f}")
    print(f"A call, median ms: one proxy {medians[0]:.3f}, the gateway {medians[1]:.3f}")
    print(f"A call, processor ms: one proxy {before:.3f}, the gateway {after:.3f}")
    return one < five / 2 and after <= before * (1 + TOLERANCE)


async def under_failures(url: str) -> bool:
    """Stateless HTTP clients, all with the same request id, while two servers fail."""
    outcomes: Counter[str] = Counter()
    async with httpx2.AsyncClient(trust_env=False, timeout=120, limits=httpx2.Limits()) as http:

        async def call(server: str, word: str) -> Any:
            """The server's process id, or None after an error. It counts the outcome."""
            tool, method = f"{server}__echo", "tools/call"
            params = {"name": tool, "arguments": {"word": word}, "_meta": ENVELOPE}
            headers = {"mcp-protocol-version": VERSION, "mcp-method": method, "mcp-name": tool}
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            text = (await http.post(url, json=body, headers=headers)).text
            reply = json.loads(text[text.index("{") :])  # A slow reply comes as an event.
            if "error" in reply:
                outcomes["errors from the killed server" if server == "killed" else "wrong"] += 1
                return None
            words = reply["result"]["content"][0]["text"].split()
            outcomes["right" if words[:2] == [server, word] else "wrong"] += 1
            return int(words[2])

        async def client(number: int) -> None:
            for turn in range(CALLS_EACH):
                if number == 0 and turn == CALLS_EACH // 4:
                    os.kill(killed, signal.SIGKILL)
                await call(NAMES[(number + turn) % 4], f"{number}-{turn}")

        killed, stalled = await call("killed", "pid"), await call("stalled", "pid")
        outcomes.clear()
        os.kill(stalled, signal.SIGSTOP)
        held = asyncio.gather(*(call("stalled", str(number)) for number in range(CLIENTS)))
        await asyncio.gather(*map(client, range(CLIENTS)))
        os.kill(stalled, signal.SIGCONT)
        await held
        print(f"{CLIENTS} clients: " + ", ".join(f"{n} {kind}" for kind, n in outcomes.items()))
        is_back = await call("killed", "pid") not in (None, killed)
    print(f"The killed server is back: {is_back}")
    return is_back and not outcomes["wrong"]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        servers = {n: {"command": sys.executable, "args": ["-c", SERVER, n]} for n in NAMES}
        Path(folder, "servers.json").write_text(json.dumps({"mcpServers": servers}))
        Path(folder, "policy.json").write_text('{"include": ["toolveto:coding-agent"]}')
        is_met = memory_and_time(folder)
        options = "--config", "servers.json", "--listen", "--port", "0", "--no-token"
        with started(folder, *options) as gateway:
            assert gateway.stdout
            is_met &= asyncio.run(under_failures(gateway.stdout.readline().decode().strip()))
    print(f"Targets: {'met' if is_met else 'missed'}")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
