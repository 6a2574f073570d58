"""How long HTTP sessions last, and what follows when a server's stream breaks."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from support import guard_of
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._launch import site, stdio_upstream
from toolveto_mcp._relay import Proxy
from toolveto_mcp._transports import http_listener as http_client
from toolveto_mcp._transports import http_sessions


@pytest.fixture
async def post(lab):
    """Sends a request to an endpoint in this process, in the session that a reply opened."""
    proxy = Proxy(Governor(guard_of(), "s"), stdio_upstream(lab.scripted, None))
    app = http_client.http_app(proxy, site("127.0.0.1", (), None, None, None)[1])
    url, sessions = "http://127.0.0.1/mcp", []

    def session_of(reply):
        return {name: value for name, value in reply.headers.items() if name == "mcp-session-id"}

    async def post(method, opened=None):
        body = {"jsonrpc": "2.0", "id": 1, "method": method}
        async with asyncio.timeout(10):
            reply = await http.post(url, json=body, headers=opened and session_of(opened))
        sessions.append(session_of(reply))
        return reply

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        yield post
        for session in filter(None, sessions):
            await http.delete(url, headers=session)


@pytest.mark.anyio
async def test_an_idle_session_ends_with_its_server(lab, post, monkeypatch):
    monkeypatch.setattr(http_sessions, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr(http_sessions, "_CHECK_SECONDS", 0.02)
    opened = await post("initialize")
    await asyncio.to_thread(lab.until_gone, opened.json()["result"]["pid"])
    assert (await post("ping", opened)).status_code == 404


@pytest.mark.anyio
async def test_at_the_cap_a_new_session_replaces_the_longest_idle(lab, post, monkeypatch):
    monkeypatch.setattr(http_client, "_MOST_SESSIONS", 2)
    first, second = await post("initialize"), await post("initialize")
    await post("ping", first)
    third = await post("initialize")
    statuses = [(await post("ping", each)).status_code for each in (first, second, third)]
    assert statuses == [200, 404, 200]
    await asyncio.to_thread(lab.until_gone, second.json()["result"]["pid"])


@pytest.mark.anyio
async def test_a_session_that_is_still_opening_is_not_replaced(post, monkeypatch):
    monkeypatch.setattr(http_client, "_MOST_SESSIONS", 1)
    first, second = await asyncio.gather(post("initialize"), post("initialize"))
    assert (first.status_code, second.status_code) == (200, 503)
    assert "result" in first.json()


class Breaking(BaseHTTPRequestHandler):
    """Cuts each reply short, after an event whose id is the path, and answers when resumed."""

    def do_POST(self):
        self.server.asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_events(f'id: {self.path[1:]}\nretry: 1\ndata:\n\nid: half\ndata: {{"json')

    def do_GET(self):
        result = {"after": self.headers["last-event-id"]}
        answer = {"jsonrpc": "2.0", "id": self.server.asked["id"], "result": result}
        self.send_events(f"data: {json.dumps(answer)}\n\n")

    def send_events(self, text):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", "10000")
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def breaking_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Breaking) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_broken_stream_is_resumed_after_its_last_whole_event(lab, breaking_url):
    assert lab.stdio("--url", f"{breaking_url}e7").ask("ping")["result"] == {"after": "e7"}


def test_a_broken_stream_with_nowhere_to_resume_gives_an_error(lab, breaking_url):
    assert "without an answer" in lab.stdio("--url", breaking_url).ask("ping")["error"]["message"]
