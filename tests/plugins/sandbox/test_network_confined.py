"""The network of a real sandbox, as a user with no privileges."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

from support.loopback_site import new_site  # noqa: F401
from support.unprivileged import hand_over, require_bubblewrap, unprivileged

SUPERVISOR = """
import subprocess, sys
from toolveto import Guard
from toolveto_common.network_asks import inbox_asker
from toolveto_sandbox import Needs
from toolveto_sandbox.confinement import Sandbox

with Guard.from_file("toolveto.toml") as guard, inbox_asker() as ask:
    with Sandbox(guard, ".", Needs(ask=ask), session="run").launch(sys.argv[1:], ".") as launch:
        sys.exit(subprocess.run(launch.argv, env={}).returncode)
"""

# It answers each line with what came of that attempt.
PROGRAM = """
import http.server, os, socket, sys, threading, urllib.request

def direct(host, port):
    socket.create_connection((host, int(port)), 10).close()

def fetch(url):
    urllib.request.urlopen(url, timeout=30).close()

def listen(port):
    files = http.server.SimpleHTTPRequestHandler
    server = http.server.HTTPServer(("127.0.0.1", int(port)), files)
    threading.Thread(target=server.serve_forever, daemon=True).start()

for line in sys.stdin:
    name, *arguments = line.split()
    try:
        globals()[name](*arguments)
        print("ok", flush=True)
    except OSError as error:
        print(error, flush=True)
"""

POLICY = """
default = "deny"

[[rules]]
id = "net"
kind = "sandbox"
network = ["127.0.0.2:{allowed}", "127.0.0.3:*"]
host_ports = [{database}]
published_ports = [{published}]

[[rules]]
id = "not-there"
kind = "denylist"
scope = "webfetch"
matcher = {{ param_path = "url", op = "host", value = "127.0.0.3" }}

[[rules]]
kind = "audit"
scope = "*"
path = "log/audit.jsonl"
"""


def test_the_proxy_is_the_only_way_out(new_site, tmp_path, home):  # noqa: F811
    require_bubblewrap()
    # Inside, 127.0.0.1 is the sandbox's own, so the other loopback addresses stand for hosts.
    ports = {host: new_site(f"127.0.0.{host}").server_port for host in (1, 2, 3, 4)}
    allowed, denied, asked = (f"http://127.0.0.{host}:{ports[host]}" for host in (2, 3, 4))
    unlisted = new_site().server_port
    with socket.create_server(("127.0.0.1", 0)) as spare:
        published = spare.getsockname()[1]
    policy = POLICY.format(allowed=ports[2], database=ports[1], published=published)
    (tmp_path / "toolveto.toml").write_text(policy)
    (tmp_path / "index.html").write_text("from inside")
    hand_over(tmp_path, home)
    environ = {name: os.environ[name] for name in ("PATH", "HOME")}
    options = {"cwd": tmp_path, "env": environ, "text": True}

    @contextlib.contextmanager
    def running(*prefix):
        argv = unprivileged([*prefix, sys.executable, "-c", PROGRAM], tmp_path, home)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, **pipes, **options) as process:

            def attempt(line):
                print(line, file=process.stdin, flush=True)
                return process.stdout.readline().strip()

            yield attempt
        assert process.returncode == 0

    directly = [f"direct 127.0.0.2 {ports[2]}", f"direct 127.0.0.1 {unlisted}"]
    with running() as outside:
        fetches = [f"fetch {url}" for url in (allowed, denied, asked)]
        assert {*map(outside, [*directly, *fetches])} == {"ok"}

    with running(sys.executable, "-c", SUPERVISOR) as inside:
        assert all("Connection refused" in inside(each) for each in directly)
        assert inside(f"fetch {allowed}") == "ok"
        assert re.search("403.*Rule not-there", inside(f"fetch {denied}"))
        command = re.search("`toolveto (.*)`", inside(f"fetch {asked}"))[1].split()
        toolveto = Path(sys.executable).with_name("toolveto")
        approve = unprivileged([toolveto, *command], tmp_path, home)
        subprocess.run(approve, check=True, timeout=60, **options)
        assert inside(f"fetch {asked}") == "ok"
        assert inside(f"fetch http://localhost:{ports[1]}") == "ok"
        assert inside(f"listen {published}") == "ok"
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with browser.open(f"http://127.0.0.1:{published}", timeout=30) as page:
            assert page.read() == b"from inside"

    records = map(json.loads, (tmp_path / "log" / "audit.jsonl").read_text().splitlines())
    assert [(r["outcome"], r["args"]["url"]) for r in records if r["event"] == "decision"] == [
        ("admitted", allowed),
        ("denied", denied),
        ("paused", asked),
        ("admitted", asked),
    ]
