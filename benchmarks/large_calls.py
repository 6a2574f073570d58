"""How long one client waits while another sends something large, and what the server then holds.

Run with `uv run python benchmarks/large_calls.py`, on Linux. It exits 1 if a target is missed.
One client makes small calls without a pause. The figure is the slowest of those that overlap the
large call, so it counts the time for which a worker thread keeps the interpreter's lock.
"""

import contextlib
import functools
import http.client
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

MIB = 1024 * 1024
SIZE = 5_000_000
TARGET_WAIT_MS = 250
TARGET_REFUSAL_MS = 1000
TARGET_HELD_MIB = 450

TOKEN = secrets.token_hex()
POLICY = {"rules": [{"kind": "dlp", "scope": "*"}, {"kind": "denylist", "scope": "denied"}]}
#: What is repeated to make a large value, and what goes around it.
SHAPES = {
    "text": (b'"%s"', b"The quick brown fox jumps over the lazy dog.\\n"),
    "numbers": (b"[%s0]", b"12345,0.625,"),
    "small objects": (b"[%s{}]", b'{"id":1234,"name":"fox"},'),
    "short strings": (b'[%s""]', b'"brown fox",'),
}
# It parses only small lines, and returns a file's content if asked, so that it is never the cause.
MCP_SERVER = """
import json, sys
for line in sys.stdin.buffer:
    request = json.loads(line if len(line) < 9999 else line[: line.index(b', "method"')] + b"}")
    file = request.get("params", {}).get("arguments", {}).get("file")
    value = open(file, "rb").read() if file else b"0"
    reply = b'{"jsonrpc":"2.0","id":%d,"result":{"content":[],"structuredContent":{"v":%s}}}\\n'
    sys.stdout.buffer.write(reply % (request["id"], value))
    sys.stdout.flush()
"""
MCP_CALL = (
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get","arguments":%s,'
    b'"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
    b'"io.modelcontextprotocol/clientCapabilities":{}}}}'
)
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": "2026-07-28",
    "Mcp-Method": "tools/call",
    "Mcp-Name": "get",
}


def value_of(shape: str, size: int = SIZE) -> bytes:
    frame, item = SHAPES[shape]
    return frame % (item * (size // len(item)))


class Server:
    """A running `toolveto serve`."""

    command: tuple[str, ...] = ("serve",)

    def __init__(self, port: int, pid: int, folder: Path) -> None:
        self.port, self.pid, self.folder = port, pid, folder

    def post(self, path: str, body: bytes, status: int = 200) -> bytes:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as link:
            link.request("POST", path, body, HEADERS)
            response = link.getresponse()
            reply = response.read()
        assert response.status == status, reply[:300]
        return reply

    def send_arguments(self, value: bytes, status: int = 200) -> bytes:
        return self.post("/v1/admit", b'{"tool":"get","args":{"v":%s}}' % value, status)

    def send_result(self, value: bytes) -> bytes:
        ticket = json.loads(self.send_arguments(b"0"))["ticket"].encode()
        return self.post("/v1/finish", b'{"ticket":"%s","data":%s}' % (ticket, value))

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class Proxy(Server):
    """A running `toolveto mcp --listen`, whose stateless clients share one server."""

    command = (
        *("mcp", "--name", "s", "--listen", "--token-env", "TOOLVETO_SERVE_TOKEN"),
        *("--", sys.executable, "-c", MCP_SERVER),
    )

    def send_arguments(self, value: bytes, status: int = 200) -> bytes:
        return self.post("/mcp", MCP_CALL % (b'{"v":%s}' % value), status)

    def send_result(self, value: bytes) -> bytes:
        (file := self.folder / "result.json").write_bytes(value)
        return self.post("/mcp", MCP_CALL % json.dumps({"file": str(file)}).encode())


@contextlib.contextmanager
def running(kind: type[Server]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.json")).write_text(json.dumps(POLICY))
        name, *options = kind.command
        with subprocess.Popen(
            [sys.executable, "-m", "toolveto_cli", name, "-p", policy, "--port", "0", *options],
            env={**os.environ, "TOOLVETO_SERVE_TOKEN": TOKEN},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as process:
            try:
                assert process.stdout
                port = urlsplit(process.stdout.readline()).port
                assert port
                server = kind(port, process.pid, Path(folder))
                server.send_result(b'"Loads the detectors."')
                yield server
            finally:
                process.terminate()


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def beside(server: Server, large: Callable[[], object]) -> tuple[float, list[float]]:
    """The time of a large call, and in order of size those of the small calls made meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        sending, waits = pool.submit(milliseconds, large), list[float]()
        while not (waits and sending.done()):
            waits.append(milliseconds(lambda: server.send_arguments(b"0")))
        return sending.result(), sorted(waits)


def report_waits() -> bool:
    print(f"{'5 MB, in ms':42}{'its time':>9}{'others: median':>16}{'slowest':>9}")
    worst = 0.0
    for kind in (Server, Proxy):
        with running(kind) as server:
            for part, send in (
                ("arguments", server.send_arguments),
                ("result", server.send_result),
            ):
                for shape in SHAPES:
                    took, waits = beside(server, functools.partial(send, value_of(shape)))
                    name = f"{kind.command[0]}, {part} of {shape}"
                    print(f"{name:42}{took:9.0f}{waits[len(waits) // 2]:16.1f}{waits[-1]:9.0f}")
                    worst = max(worst, waits[-1])
    return is_met("the slowest small call, ms", worst, TARGET_WAIT_MS)


def report_refusals() -> bool:
    worst = 0.0
    for kind in (Server, Proxy):
        for mib in (60, 30):
            with running(kind) as server:
                value = value_of("numbers", mib * MIB)
                took = milliseconds(functools.partial(server.send_arguments, value, 413))
                name = f"{kind.command[0]}, {mib} MiB of numbers"
                print(f"{name}: refused in {took:.0f} ms, at {server.peak_mib():.0f} MiB")
                worst = max(worst, took)
    return is_met("the slowest refusal, ms", worst, TARGET_REFUSAL_MS)


def report_memory() -> bool:
    worst, value = 0.0, value_of("text", 10 * MIB)
    for tool in (b"denied", b"unfinished"):
        with running(Server) as server:
            for key in range(60):
                body = b'{"tool":"%s","delivery_key":"%d","args":{"v":%s}}' % (tool, key, value)
                server.post("/v1/admit", body)
            print(f"serve, 60 {tool.decode()} calls of 10 MiB: {server.peak_mib():.0f} MiB")
            worst = max(worst, server.peak_mib())
    return is_met("the most memory, MiB", worst, TARGET_HELD_MIB)


def is_met(name: str, figure: float, target: float) -> bool:
    print(f"Target for {name}, at most {target}: {'met' if figure <= target else 'missed'}\n")
    return figure <= target


if __name__ == "__main__":
    sys.exit(not all([report_waits(), report_refusals(), report_memory()]))
