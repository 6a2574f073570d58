import asyncio
import contextlib
import itertools
import json
import os
import queue
import secrets
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal

from support.npm_peers import npm_peer as npm_peer
from toolveto import Guard
from toolveto_common.mcp.messages import encode
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._launch import stdio_upstream
from toolveto_mcp._peers import Caller
from toolveto_mcp._relay import Proxy
from toolveto_mcp._transports.stdio_listener import dispatch

SERVERS = Path(__file__).parent / "servers"
TOOLVETO = [sys.executable, "-m", "toolveto_cli"]
PATIENCE = 30


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def secret():
    return "ghp_" + secrets.token_hex(18)


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


@pytest.fixture(scope="session")
def conforming_command():
    return [sys.executable, str(SERVERS / "conforming.py")]


@pytest.fixture(scope="session")
def conforming_url(conforming_command):
    with started([*conforming_command, "http"]) as process:
        yield process.stdout.readline().strip()


class Wire:
    """A client's end of a proxy's stdio, which sends and expects exact messages."""

    def __init__(self, write, lines, process=None):
        self.write = write
        self.process = process
        self._lines = lines
        self._ids = itertools.count(100)

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}))

    def read(self, **options):
        return json.loads(self._lines.get(timeout=PATIENCE), **options)

    def start(self, method, script=None, meta=None, **params):
        meta = {**(meta or {}), **({"script": script} if script else {})}
        id = next(self._ids)
        self.send(id=id, method=method, params={**params, **({"_meta": meta} if meta else {})})
        return id

    def ask(self, *args, **params):
        id = self.start(*args, **params)
        response = self.read()
        assert response.get("id") == id, response
        return response

    def call(self, name, arguments=None, **more):
        return self.ask("tools/call", name=name, arguments=arguments or {}, **more)["result"]


class Lab:
    """Starts proxies under one policy, by default in front of the scripted server."""

    def __init__(self, folder, stack):
        self.folder = folder
        self._stack = stack
        self.scripted = [sys.executable, str(SERVERS / "scripted.py"), str(folder / "received")]
        self.policy()

    def policy(self, *rules, **top_level):
        audit = {"kind": "audit", "scope": "*", "path": "audit.jsonl"}
        (self.folder / "p.json").write_text(json.dumps({"rules": [*rules, audit], **top_level}))

    def command(self, *words):
        return [*TOOLVETO, "-p", str(self.folder / "p.json"), *map(str, words)]

    def proxy(self, *options, server=None):
        if "--config" in options:
            return self.command("mcp", *options)
        server = [] if "--url" in options else ["--", *(server or self.scripted)]
        return self.command("mcp", "--name", "s", *options, *server)

    def config(self, **servers):
        """The options for a gateway to these servers, each given as an entry or as a command."""
        entries = {
            name: each if isinstance(each, dict) else {"command": each[0], "args": each[1:]}
            for name, each in servers.items()
        }
        (self.folder / "servers.json").write_text(json.dumps({"mcpServers": entries}, default=str))
        return "--config", str(self.folder / "servers.json")

    def stdio(self, *options, **more):
        command = self.proxy(*options, **more)
        process = self._stack.enter_context(started(command, stdin=subprocess.PIPE))
        lines = queue.Queue()
        threading.Thread(target=lambda: [*map(lines.put, process.stdout)], daemon=True).start()
        return Wire(lambda line: print(line, file=process.stdin, flush=True), lines, process)

    def inline(self, post_tool=None, **options):
        """As `stdio`, but in this process, which is quicker. Takes the options of Guard."""
        self.guard = self._stack.enter_context(Guard.from_file(self.folder / "p.json", **options))
        if post_tool:
            self.guard.add("post_tool", "third-party", post_tool)
        proxy = Proxy(Governor(self.guard, "s"), stdio_upstream(self.scripted, None))
        portal = self._stack.enter_context(start_blocking_portal())
        chunks, lines = asyncio.Queue(), queue.Queue()

        def send(message):
            lines.put(encode(message))

        relay = self._stack.enter_context(portal.wrap_async_context_manager(proxy.connect(send)))
        reading = portal.start_task_soon(dispatch, chunks, relay, Caller("s1", "kim"), send)
        self._stack.callback(reading.cancel)
        return Wire(lambda line: portal.call(chunks.put, f"{line}\n".encode()), lines)

    def listen(self, *options, **more):
        """Without a token unless the options name one, since the conformance suite sends none."""
        token = [] if {"--token-env", "--issuer"} & set(options) else ["--no-token"]
        command = self.proxy("--listen", "--port", 0, *token, *options, **more)
        self.listener = self._stack.enter_context(started(command))
        return self.listener.stdout.readline().strip()

    def _lines(self, name):
        file = self.folder / name
        return list(map(json.loads, file.read_text().split("\n")[:-1])) if file.exists() else []

    def received(self, method="tools/call"):
        return [each for each in self._lines("received") if each.get("method") == method]

    def audit(self):
        return self._lines("audit.jsonl")

    def outcomes(self):
        return [record["outcome"] for record in self.audit()]

    def pending(self):
        listed = subprocess.check_output(self.command("approvals", "list", "--format", "jsonl"))
        return [json.loads(line) for line in listed.splitlines()]

    @staticmethod
    def until(find):
        deadline = time.monotonic() + PATIENCE
        while not (found := find()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return found

    def until_gone(self, *pids):
        self.until(lambda: not any(map(_is_running, pids)))


def _is_running(pid):
    with contextlib.suppress(OSError):  # A zombie has ended, though nobody has collected it.
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    with contextlib.suppress(ProcessLookupError):
        return os.kill(pid, 0) is None
    return False


@pytest.fixture
def lab(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Lab(tmp_path, stack)


@pytest.fixture
def stateless():
    """Makes the `_meta` of a request in the newer era, given the client's capabilities."""
    return _envelope


def _envelope(**capabilities):
    prefix = "io.modelcontextprotocol/"
    return {f"{prefix}protocolVersion": "2026-07-28", f"{prefix}clientCapabilities": capabilities}
