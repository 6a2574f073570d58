"""Large messages, and what the proxy keeps from one message to the next."""

import asyncio
import json
import subprocess
import threading

import httpx2
import pytest

from support import rule, watch
from toolveto_common import json_text, pending
from toolveto_common.serving.limits import Limit
from toolveto_mcp._transports import http_sessions
from toolveto_mcp._transports import stdio_upstream as stdio_server

MIB = 1024 * 1024
LARGE = [1] * 20_000
UNFINISHED = {"reply": {"result": {"resultType": "input_required"}}}


def structured(value):
    return {"reply": {"result": {"content": [], "structuredContent": {"v": value}}}}


def as_task(id):
    return {"reply": {"result": {"task": {"taskId": id, "status": "working"}}}}


def call_with_numbers(mib):
    arguments = '{"n":[%s0]}' % ("1," * (mib * MIB // 2))
    params = f'{{"name":"echo","arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}'


def test_listening_needs_a_token_by_default(lab):
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(lab.proxy("--listen", "--port", 0), **pipes) as proxy,
        httpx2.Client(trust_env=False, timeout=30) as http,
    ):
        try:
            url = proxy.stdout.readline().strip()
            assert http.post(url, json=opening).status_code == 401
            token = next(line for line in proxy.stderr if "shown once" in line).split()[-1]
            http.headers["Authorization"] = f"Bearer {token}"
            assert "result" in http.post(url, json=opening).json()

            http.headers["Content-Type"] = "application/json"
            for mib in (18, 60):
                reply = http.post(url, content=call_with_numbers(mib))
                assert (reply.status_code, reply.json()["id"]) == (413, 7)
        finally:
            proxy.terminate()


@pytest.mark.parametrize("mib", [18, 60])
def test_an_oversized_call_is_refused_unparsed_and_others_go_on(lab, monkeypatch, mib):
    wire, sizes, parse = lab.inline(), [], json_text.parse
    monkeypatch.setattr(
        json_text, "parse", lambda text, **how: sizes.append(len(text)) or parse(text, **how)
    )
    wire.write(call_with_numbers(mib))
    refusal = wire.read()
    assert (refusal["id"], "limit" in refusal["error"]["message"]) == (7, True)
    assert "isError" not in wire.call("echo")
    assert max(sizes) < MIB


def test_an_oversized_result_fails_only_its_own_call(lab, monkeypatch):
    monkeypatch.setattr(stdio_server, "RESULT_LIMIT", Limit(10_000))
    wire = lab.inline()
    wire.start("tools/call", {"reply": None}, name="echo")
    [waiting] = lab.until(lab.received)
    assert "limit" in wire.ask("tools/call", structured(LARGE), name="echo")["error"]["message"]
    wire.start("ping", {"before": [{"id": waiting["id"], "result": {}}], "reply": None})
    assert "result" in wire.read()


def test_a_large_result_holds_up_no_other(lab, monkeypatch):
    wire, release, parse = lab.inline(), threading.Event(), json_text.parse

    def stalling(text, **how):
        if '"result"' in text[:50] and len(text) > 50_000:
            assert release.wait(30)
        return parse(text, **how)

    monkeypatch.setattr(json_text, "parse", stalling)
    wire.start("tools/call", structured(LARGE), name="echo")
    lab.until(lab.received)
    assert "isError" not in wire.call("echo")
    release.set()
    assert wire.read()["result"]["structuredContent"] == {"v": LARGE}


def test_a_decimal_keeps_its_digits_both_ways(lab):
    lab.policy(rule("dlp"))
    wire, digits = lab.inline(), "0.12345678901234567890123"
    result = f'{{"jsonrpc":"2.0","id":$ID,"result":{{"structuredContent":{{"n":{digits}}}}}}}'
    meta = json.dumps({"script": {"before": [result], "reply": None}})
    params = f'{{"name":"echo","arguments":{{"n":{digits}}},"_meta":{meta}}}'
    wire.write(f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}')
    assert wire.read(parse_float=str)["result"]["structuredContent"] == {"n": digits}
    assert f'"arguments": {{"n": {digits}}}' in (lab.folder / "received").read_text()


def test_rounds_and_tasks_are_bounded_by_size(lab, stateless, monkeypatch):
    monkeypatch.setattr(pending, "MOST_BYTES", 60_000)
    lab.policy(rule("ask", scope="s:drop"))
    wire, arguments = lab.inline(), {"text": "x" * 20_000}
    events = watch(lab.guard)
    for _ in range(2):
        wire.call("echo", arguments, meta=stateless(), script=UNFINISHED)
    for id in "ab":
        wire.call("echo", arguments, script=as_task(id))
    assert [each.result.error.code for each in events if each.result] == ["abandoned"] * 2
    for _ in range(2):
        wire.call("drop", arguments, meta=stateless(elicitation={}))
    assert [each.outcome for each in events[-2:]] == ["paused", "denied"]


@pytest.mark.parametrize("how", ["close", "terminate"])
def test_every_open_call_gets_a_last_record_when_the_proxy_stops(lab, stateless, how):
    wire = lab.stdio()
    wire.call("echo", meta=stateless(), script=UNFINISHED)
    wire.call("echo", script=as_task("a"))
    wire.start("tools/call", {"reply": None}, name="echo")
    lab.until(lambda: lab.received()[2:])
    wire.process.stdin.close() if how == "close" else wire.process.terminate()
    assert wire.process.wait(30) == 0
    assert lab.outcomes() == [*["admitted"] * 3, "cancelled", "error", "error"]


def test_a_call_that_is_cancelled_again_and_again_is_finished_once(lab):
    wire = lab.inline()
    id = wire.start("tools/call", {"reply": None}, name="echo")
    lab.until(lab.received)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
    wire.write("\n".join([json.dumps(cancel)] * 20))
    wire.ask("ping")
    lab.until(lambda: lab.outcomes()[1:])
    assert lab.outcomes() == ["admitted", "cancelled"]


def test_a_server_that_does_not_read_is_sent_only_so_much(lab, monkeypatch):
    monkeypatch.setattr(stdio_server, "MOST_BYTES", 1000)
    wire = lab.inline()
    wire.ask("ping", {"linger": True})
    for _ in range(40):
        wire.send(method="notifications/other", params={"text": "x" * 30_000})
    assert "not reading" in wire.ask("ping")["error"]["message"]


def test_a_server_that_writes_faster_than_it_is_read_loses_nothing(lab, monkeypatch):
    monkeypatch.setattr(stdio_server, "_MOST_CHUNKS", 1)
    wire, logs = lab.inline(), [{"data": str(n) * 100_000} for n in range(5)]
    before = [{"method": "notifications/message", "params": each} for each in logs]
    wire.start("ping", {"before": before})
    assert [wire.read().get("params") for _ in range(6)] == [*logs, None]


@pytest.mark.anyio
async def test_a_client_that_does_not_read_loses_logs_but_not_its_response(monkeypatch):
    monkeypatch.setattr(http_sessions, "MOST_WAITING_BYTES", 2500)
    stream, sent = http_sessions.Stream(), asyncio.Queue()
    for _ in range(10):
        stream.send({"method": "log", "params": {"data": "x" * 1000}})
    stream.send({"id": 1, "result": {}})
    await stream({}, asyncio.Event().wait, sent.put)
    body = b"".join(sent.get_nowait().get("body", b"") for _ in range(sent.qsize()))
    assert (body.count(b'"log"'), body.count(b'"result"')) == (3, 1)
