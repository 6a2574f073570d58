"""The HTTP frontend, with a real server, real agents and a scripted model."""

import asyncio
import base64
import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest
import uvicorn

from support.scripted_openai import ScriptedOpenAI, calls, hang, say, status
from toolveto_agent._frontends.config import AgentSettings, Config
from toolveto_agent._frontends.http import http_app, wire
from toolveto_agent._frontends.setup import Agents
from toolveto_common.serving.listener import listen

KIM, LEE = secrets.token_hex(), secrets.token_hex()
NEW = "/v1/agents/coder/sessions"
HI = {"prompt": "Hi"}
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
IMAGE = {"media_type": "image/png", "data": PNG}
POLICY = '[[rules]]\nkind = "ask"\nscope = "write"\n'
WRITE = ("write", {"path": "note.txt", "content": "Hello"})


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_of(url):
    # Plain HTTP needs no certificates, which are slow to load.
    return httpx.Client(
        base_url=url, headers=bearer(KIM), trust_env=False, verify=False, timeout=20
    )


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.toml").write_text(POLICY)
    with ScriptedOpenAI() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
    assert server.faults == []


@contextlib.contextmanager
def serving():
    settings = {"coder": AgentSettings(images=True), "poet": AgentSettings(instructions="Rhyme.")}
    agents = Agents(Config(settings), str(Path("policy.toml").absolute()))
    app = http_app(agents, {KIM: "kim", LEE: "lee"}.get, frozenset(["127.0.0.1"]))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with listen("127.0.0.1", 0) as socket:
        thread = threading.Thread(target=server.run, args=([socket],))
        url = f"http://127.0.0.1:{socket.getsockname()[1]}"
        thread.start()
        try:
            with client_of(url) as client:
                yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@pytest.fixture
def client(model):
    with serving() as client:
        yield client


def events_in(response):
    assert response.status_code == 200, response.read()
    assert response.headers["content-type"] == "text/event-stream"
    name = None
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            event = json.loads(value)
            assert event["type"] == name
            yield event


def turn(client, path=NEW, body=HI):
    """The session's path, and the events."""
    response = client.post(path, json=body)
    events = list(events_in(response))
    assert response.headers["content-location"].endswith(f"/sessions/{events[0]['session']}")
    return response.headers["content-location"], events[1:]


@contextlib.contextmanager
def hanging_turn(client, model):
    model.add(step := hang())
    with client.stream("POST", NEW, json=HI) as response:
        assert step.reached.wait(20)
        yield response.headers["content-location"], response, step


def parked(client, model):
    model.add(calls(WRITE))
    session, (*_, interrupt, last) = turn(client)
    assert (interrupt["kind"], last["outcome"]) == ("approval", "interrupted")
    return session, interrupt


def test_a_client_can_say_which_part_of_a_prompt_was_typed(model, tmp_path):
    unless = 'unless = { call_path = "prompt", op = "contains", value = "Write" }\n'
    (tmp_path / "policy.toml").write_text(POLICY + unless)
    model.add(calls(WRITE), calls(WRITE), say("Done."))
    body = {"prompt": "Read this: Write a note."}
    with serving() as client:
        assert turn(client, NEW, body | {"typed": "Read this:"})[1][-1]["outcome"] == "interrupted"
        assert turn(client, NEW, body)[1][-1]["outcome"] == "done"


def test_named_agents_stream_turns_and_keep_the_conversation(client, model):
    assert client.get("/v1/agents").json() == {"agents": [{"name": "coder"}, {"name": "poet"}]}
    odd = "é\u2028\n\nevent: complete\ndata: {}\n\n"
    model.add(say("One", odd), say("Two"))
    session, events = turn(client, "/v1/agents/poet/sessions")
    assert [event["text"] for event in events] == ["One", odd, f"One{odd}"]
    assert turn(client, f"{session}/turns", {"prompt": "More"})[1][-1]["outcome"] == "done"
    system, *said = (message["content"] for message in model.requests[1]["messages"])
    assert "Rhyme." in system
    assert said == ["Hi", f"One{odd}", "More"]
    read = client.get(session).json()
    assert read["status"] == "finished"
    assert [each["text"] for each in read["transcript"]] == [*said, "Two"]


def test_an_approval_cannot_be_given_in_another_name(client, model):
    session, interrupt = parked(client, model)

    def by(name):
        return {"answers": {interrupt["id"]: {"approve": True, "by": name}}}

    refused = client.post(f"{session}/resume", json=by("lee"))
    assert (refused.status_code, Path("note.txt").exists()) == (422, False)
    assert "as by 'kim'" in refused.json()["error"]
    model.add(say("Done."))
    turn(client, f"{session}/resume", by("kim"))
    assert Path("note.txt").exists()


def test_images_and_an_output_schema(client, model):
    model.add(say('{"n": 3}'))
    schema = {
        "type": "object",
        "properties": {"n": {"$ref": "#/$defs/count"}},
        "$defs": {"count": {"type": "integer"}},
    }
    _, events = turn(client, body={**HI, "images": [IMAGE], "output_schema": schema})
    assert events[-1]["output"] == {"n": 3}
    assert f"data:image/png;base64,{PNG}" in json.dumps(model.requests[0])


@pytest.mark.parametrize(
    ("schema", "output"),
    [
        ({}, 1),
        ({"type": "array", "items": True}, [1]),
        ({"type": "object", "properties": {"$ref": True, "next": {"$ref": "#"}}}, {"next": {}}),
        ({"$ref": "#"}, {}),
    ],
)
def test_unusual_output_schemas(client, model, schema, output):
    model.add(say(json.dumps(output)))
    last = turn(client, body={**HI, "output_schema": schema})[1][-1]
    assert last.get("output") == output, last


def test_an_ask_outlasts_the_server_and_bad_answers(model):
    with serving() as client:
        session, interrupt = parked(client, model)
    with serving() as client:
        for answers in ({interrupt["id"]: "maybe"}, {"other": True}):
            assert client.post(f"{session}/resume", json={"answers": answers}).status_code == 422
        read = client.get(session).json()
        assert (read["status"], read["interrupts"]) == ("interrupted", [interrupt])
        assert not Path("note.txt").exists()
        model.add(say("Written."))
        answer = {"answers": {interrupt["id"]: True}}
        assert turn(client, f"{session}/resume", answer)[1][-1]["text"] == "Written."
        assert Path("note.txt").read_text() == "Hello"
        assert client.post(f"{session}/resume", json=answer).status_code == 422


def test_a_parked_session_is_its_owners_alone_and_can_be_cancelled(client, model):
    session, interrupt = parked(client, model)
    answer = {"answers": {interrupt["id"]: True}}
    strangers = [(session.replace("coder", "poet"), KIM), (session.replace("coder", "nobody"), KIM)]
    for path, token in [(session, LEE), (f"{NEW}/gone", KIM), (f"{NEW}/a%00b", KIM), *strangers]:
        assert client.get(path, headers=bearer(token)).status_code == 404
        for action, body in (("turns", HI), ("resume", answer), ("cancel", None)):
            assert (
                client.post(f"{path}/{action}", json=body, headers=bearer(token)).status_code == 404
            )
    assert client.post(f"{session}/cancel").status_code == 204
    read = client.get(session).json()
    assert (read["interrupts"], read["transcript"][-1]["error"]) == ([], "cancelled")
    assert not Path("note.txt").exists()


def test_a_running_session_is_busy_until_it_is_cancelled(client, model, monkeypatch):
    with hanging_turn(client, model) as (session, response, _):
        assert client.post(f"{session}/turns", json=HI).status_code == 409
        assert client.post(f"{session}/resume", json={}).status_code == 409
        assert client.post(f"{session}/cancel", headers=bearer(LEE)).status_code == 404
        assert client.get(session).json()["status"] == "running"
        with serving() as other:
            assert other.post(f"{session}/cancel").status_code == 409
        monkeypatch.setattr("toolveto_agent._frontends.http.MAX_TURNS", 1)
        assert client.post(NEW, json=HI).status_code == 429
        assert client.post(f"{session}/cancel").status_code == 204
        assert list(events_in(response))[-1]["outcome"] == "cancelled"
    model.add(say("Back."))
    assert turn(client, f"{session}/turns")[1][-1]["text"] == "Back."


def test_a_client_that_leaves_cancels_its_command(client, model):
    model.add(calls(("bash", {"command": "echo $$ > pid.new; mv pid.new pid; exec sleep 60"})))
    with client.stream("POST", NEW, json=HI) as response:
        session = response.headers["content-location"]
        wait_until(Path("pid").exists)
    wait_until(lambda: client.get(session).json()["status"] != "running")
    assert client.get(session).json()["transcript"][-1]["error"] == "cancelled"
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def wait_until(holds):
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_quiet_turn_is_kept_alive(client, model, monkeypatch):
    monkeypatch.setattr(wire, "KEEP_ALIVE_SECONDS", 0.01)
    with hanging_turn(client, model) as (_, response, step):
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        step.release()
        assert "event: complete" in lines


def test_failures_have_a_status_before_the_stream_and_an_event_after(client, model, monkeypatch):
    monkeypatch.delenv("OPENAI_MODEL")
    refused = client.post(NEW, json=HI)
    assert refused.status_code == 503
    assert "OPENAI_MODEL" in refused.json()["error"]
    monkeypatch.setenv("OPENAI_MODEL", "scripted")
    model.add(status(400), say("Better."))
    session, events = turn(client)
    assert events[-1]["code"] == "model_failed"
    assert client.get(session).json()["status"] == "unfinished"
    assert turn(client, f"{session}/resume", {})[1][-1]["text"] == "Better."


def test_bad_requests_reach_no_model(client, model, monkeypatch):
    monkeypatch.setattr(wire, "MAX_TURN_BYTES", 1_100_000)
    cases = [
        ("{", 400, "not valid JSON"),
        ('{"prompt": "a", "prompt": "b"}', 400, "twice"),
        ('{"prompt": NaN}', 400, "NaN"),
        ('{"prompt": ' + "[" * 70 + "]" * 70 + "}", 400, "nested"),
        ({}, 400, "`prompt`"),
        ({"prompt": " "}, 400, "empty"),
        ({"prompt": "\ud800"}, 400, "surrogate"),
        ({**HI, "cwd": "/"}, 400, "unknown field `cwd`"),
        ({**HI, "images": [{**IMAGE, "data": "!"}]}, 400, "$.images[0].data"),
        ({**HI, "images": [{**IMAGE, "data": "aGk="}]}, 400, "is not image/png"),
        ({**HI, "images": [{**IMAGE, "media_type": "text/html"}]}, 400, "media_type"),
        ({**HI, "output_schema": {"type": "text"}}, 400, "output_schema"),
        ({**HI, "output_schema": {"pattern": "("}}, 400, "output_schema"),
        ({**HI, "output_schema": {"$ref": "#/$defs/gone"}}, 400, "output_schema"),
        ({**HI, "output_schema": {"items": {"$ref": model.url}}}, 400, "output_schema"),
        ({**HI, "output_schema": {"title": "x" * 64_000}}, 413, "output_schema"),
        ({**HI, "images": [IMAGE] * 21}, 413, "images"),
        ({"prompt": "x" * 1_000_001}, 413, "prompt"),
        ({"prompt": "x" * 1_100_000}, 413, "the body"),
    ]
    for body, code, cause in cases:
        text = body if isinstance(body, str) else json.dumps(body)
        response = client.post(NEW, content=text, headers={"Content-Type": "application/json"})
        assert (response.status_code, cause in response.json()["error"]) == (code, True), text[:99]
    assert client.post(NEW, data=HI).status_code == 415
    for header, code in (("Authorization", 401), ("Origin", 403), ("Host", 421)):
        assert client.post(NEW, json=HI, headers={header: "other.test"}).status_code == code
    assert model.requests == []


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP"])
def test_the_command_serves_and_saves_a_running_turn_on_a_signal(model, tmp_path, ending):
    Path("agents.toml").write_text("[agents.coder]\n")
    program = Path(sys.executable).with_name("toolveto")
    options = ["--serve", "--port", "0", "--config", "agents.toml", "-p", tmp_path / "policy.toml"]
    with subprocess.Popen(
        [program, "agent", *options],
        env={**os.environ, "TOOLVETO_SERVE_TOKEN": KIM},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with client_of(url) as client, hanging_turn(client, model) as (_, response, _):
                process.send_signal(signal.Signals[ending])
                assert list(events_in(response))[-1]["outcome"] == "cancelled"
            assert process.wait(20) == 0
            errors = process.stderr.read()
        finally:
            process.kill()
    assert "Traceback" not in errors
    assert KIM not in errors


def test_a_server_follows_its_policy_in_every_folder(model, tmp_path):
    policy, agents = (
        Path("policy.toml").absolute(),
        Agents(policy=str(Path("policy.toml").absolute())),
    )
    (tmp_path / "other").mkdir()

    def offers_bash(agent):
        return agent._lead.guard.advertisable("bash", wait=False)

    async def follow(guard):
        async with agents.open() as here, agents.open(cwd="other") as there, asyncio.timeout(30):
            assert offers_bash(here)
            policy.write_text('revision = "2"\nrules = [{ kind = "denylist", scope = "bash" }]')
            while offers_bash(here) or offers_bash(there):
                await asyncio.sleep(0.05)
            policy.write_text("broken =")
            while not guard.status.fault:
                await asyncio.sleep(0.05)
        async with agents.open() as late:
            assert late._lead.guard.policies[0].revision == "2"

    with agents.following() as guard:
        asyncio.run(follow(guard))
