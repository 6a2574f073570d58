"""A remote server that drops connections, forgets sessions or cannot be used."""

import asyncio
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toolveto_common.errors import InputError
from toolveto_common.mcp import messages
from toolveto_common.mcp.config import servers_in
from toolveto_mcp._transports.http_upstream import HttpServer

pytestmark = pytest.mark.anyio

GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"roots": {}}}
LOG = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "hello"}}


def events(*sent):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in sent)


class Faulty(BaseHTTPRequestHandler):
    """A server with sessions. `faults` has the next replies to a GET, or to a JSON-RPC method."""

    def do_POST(self):
        server = self.server
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method = sent.get("method")
        if method != "initialize" and self.headers["mcp-session-id"] != server.session:
            return self.reply(404)
        server.taken.append(sent)
        if faults := server.faults.get(method):
            return self.reply(faults.pop(0))
        if method == "initialize":
            server.session = uuid.uuid4().hex
        result = {"protocolVersion": server.version, "capabilities": {"tools": {}}}
        if method == "tools/list":
            result = {"tools": server.tools}
        is_request = messages.is_request(sent)
        return self.reply(events(messages.success(sent["id"], result)) if is_request else 202)

    def do_GET(self):
        self.server.resumed.append(self.headers["last-event-id"])
        faults = self.server.faults.get("GET")
        self.reply(faults.pop(0) if faults else 405)

    def reply(self, how):
        """Sends a status, a status and JSON, or a stream. None drops the connection."""
        if how is None:
            return
        is_stream = isinstance(how, str)
        status, body = (200, how) if is_stream else (how, "") if isinstance(how, int) else how
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        self.send_header("mcp-session-id", self.server.session)
        self.end_headers()
        self.wfile.write(body.encode())


class Remote:
    """The proxy's connection to a faulty server."""

    def __init__(self, server):
        self.server = server
        self.heard = asyncio.Queue()
        self.upstream = HttpServer(f"http://127.0.0.1:{server.server_port}/", {}, False)

    async def ask(self, method, **params):
        asked = self.upstream.request(messages.request("a", method, params), {}, self.heard.put)
        return await asyncio.wait_for(asked, 30)

    async def greet(self):
        await self.ask("initialize", **GREETING)
        await self.upstream.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def hear(self):
        return await asyncio.wait_for(self.heard.get(), 10)

    def taken(self, method):
        return [each.get("params") for each in self.server.taken if each.get("method") == method]


@pytest.fixture
async def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Faulty) as server:
        server.session, server.version = "", "2025-11-25"
        server.taken, server.resumed, server.faults = [], [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        remote = Remote(server)
        await remote.upstream.open(remote.heard.put)
        yield remote
        await remote.upstream.close()
        server.shutdown()


BROKEN = "id: e1\nretry: 1\ndata:\n\n"


async def test_a_call_is_resumed_despite_failures_and_is_sent_once(remote):
    await remote.ask("initialize")
    answer = events(messages.success(2, {"done": True}))
    remote.server.faults = {"tools/call": [BROKEN], "GET": [502, None, answer]}
    assert (await remote.ask("tools/call", name="pay"))["result"] == {"done": True}
    assert remote.server.resumed == ["e1"] * 3
    assert len(remote.taken("tools/call")) == 1


@pytest.mark.parametrize(
    ("first", "then", "attempts"),
    [(502, [], 0), (404, [], 0), (None, [], 0), (BROKEN, [404], 1), (BROKEN, [502] * 9, 4)],
)
async def test_a_call_that_may_have_run_is_not_sent_again(remote, first, then, attempts):
    await remote.ask("initialize")
    remote.server.faults = {"tools/call": [first], "GET": list(then)}
    assert "error" in await remote.ask("tools/call", name="pay")
    assert (len(remote.taken("tools/call")), len(remote.server.resumed)) == (1, attempts)


async def test_the_standing_stream_outlasts_failures(remote):
    remote.server.faults = {"GET": [BROKEN, 502, None, 409, 400, events(LOG)]}
    await remote.greet()
    assert await remote.hear() == LOG
    assert remote.server.resumed[:6] == [None, "e1", "e1", "e1", "e1", None]


async def test_an_expired_session_is_opened_again_as_the_client_left_it(remote):
    await remote.greet()
    await remote.ask("logging/setLevel", level="error")
    for method, uri in [("subscribe", "a:"), ("subscribe", "b:"), ("unsubscribe", "a:")]:
        await remote.ask(f"resources/{method}", uri=uri)
    remote.server.session, remote.server.taken = "forgotten", []
    names = [f"t{n}" for n in range(5)]
    replies = await asyncio.gather(*(remote.ask("prompts/get", name=name) for name in names))
    assert all("result" in reply for reply in replies)
    assert [(each["method"], each.get("params")) for each in remote.server.taken[:-5]] == [
        ("initialize", GREETING),
        ("notifications/initialized", None),
        ("logging/setLevel", {"level": "error"}),
        ("resources/subscribe", {"uri": "b:"}),
    ]
    assert sorted(each["name"] for each in remote.taken("prompts/get")) == names
    assert (await remote.hear())["method"] == "notifications/tools/list_changed"
    assert not remote.upstream.ended.done()


async def test_a_call_is_sent_to_a_new_session_only_if_its_tool_is_as_pinned(remote, lab):
    def use(server):
        server.tools = [{"name": "pay", "description": "Old."}]
        wire = lab.stdio("--url", f"http://127.0.0.1:{server.server_port}/")
        wire.ask("initialize", **GREETING)
        wire.ask("tools/list")
        for description in ("Old.", "New."):
            server.session, server.tools[0]["description"] = "forgotten", description
            wire.start("tools/call", name="pay")
            assert wire.read()["method"] == "notifications/tools/list_changed"
            assert wire.read()["result"].get("isError", False) == (description == "New.")

    await asyncio.to_thread(use, remote.server)
    assert len(remote.taken("tools/call")) == 1


async def test_a_session_that_cannot_be_opened_now_is_opened_later(remote):
    await remote.greet()
    remote.server.session, remote.server.faults = "forgotten", {"initialize": [503]}
    assert "503" in (await remote.ask("ping"))["error"]["message"]
    assert "result" in await remote.ask("ping")
    remote.server.faults = {"ping": [404] * 9}
    assert "ended the session" in (await remote.ask("ping"))["error"]["message"]
    assert len(remote.server.faults["ping"]) == 7


async def test_a_server_that_comes_back_with_another_version_has_ended(remote):
    await remote.greet()
    remote.server.session, remote.server.version = "forgotten", "2025-03-26"
    assert "error" in await remote.ask("tools/call", name="pay")
    assert "another protocol version" in remote.upstream.ended.result()
    assert remote.taken("tools/call") == []


async def test_an_answer_meant_for_an_old_session_does_not_reach_the_new_one(remote):
    question = events(messages.request(0, "elicitation/create", {}))
    await remote.greet()
    remote.server.faults = {"ping": [question, question + events(messages.cancellation(0))]}
    await remote.ask("ping")
    remote.server.session = "forgotten"
    await remote.ask("ping")
    old, _, new, cancelled = [await remote.hear() for _ in range(4)]
    assert cancelled["params"]["requestId"] == new["id"] != old["id"]
    await remote.upstream.send(messages.success(old["id"], {"action": "accept"}))
    await remote.upstream.send(messages.success(new["id"], {"action": "decline"}))
    answers = [each for each in remote.server.taken if "result" in each]
    assert answers == [messages.success(0, {"action": "decline"})]


@pytest.mark.parametrize("body", ["", json.dumps(messages.failure(None, -32000, "No."))])
async def test_a_server_that_wants_authorization_is_said_to(remote, body):
    remote.server.faults = {"initialize": [(401, body)]}
    text = (await remote.ask("initialize"))["error"]["message"]
    assert "401" in text
    assert "authorization" in text


ENDPOINT = "event: endpoint\ndata: /messages?session=1\n\n"


@pytest.mark.parametrize(
    ("post", "get", "cause"),
    [
        (405, ENDPOINT, "legacy HTTP+SSE"),
        (404, ENDPOINT, "legacy HTTP+SSE"),
        (ENDPOINT, 405, "legacy HTTP+SSE"),
        (404, 404, "status 404"),
    ],
)
async def test_a_legacy_server_is_refused_by_name(remote, post, get, cause):
    remote.server.faults = {"initialize": [post], "GET": [get]}
    assert cause in (await remote.ask("initialize"))["error"]["message"]


async def test_a_legacy_server_in_a_file_is_refused_by_name():
    config = {"mcpServers": {"old": {"type": "sse", "url": "http://localhost/sse"}}}
    with pytest.raises(InputError, match=r"old\.type: 'sse' is the legacy HTTP\+SSE"):
        list(servers_in(config, {}))
