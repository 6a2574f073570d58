"""OpenAIModel, through the real SDK, against a scripted server."""

import asyncio
import base64
import functools
import json
import os
import random
import re
import subprocess
import sys
import traceback
from unittest.mock import ANY

import jsonschema_rs
import pytest

from support.scripted_openai import (
    ScriptedOpenAI,
    call_item,
    calls,
    chunk,
    chunks,
    drop,
    hang,
    message_item,
    reasoning_item,
    refuse,
    respond,
    say,
    status,
)
from toolveto import ToolvetoError
from toolveto_agent.models._openai import OpenAIModel
from toolveto_agent.models.interface import (
    Delta,
    Entry,
    ModelCall,
    ModelError,
    Prompt,
    Reply,
    Usage,
)
from toolveto_tools import Attachment

pytestmark = pytest.mark.anyio

HELLO = Prompt("Be brief.", [Entry("user", "Hello")])
IMAGE = Attachment("image/png", b"pixels", "shot.png")
PDF = Attachment("application/pdf", b"%PDF", "paper.pdf")


@pytest.fixture
def server():
    with ScriptedOpenAI() as server:
        yield server


@pytest.fixture(params=["chat", "responses"])
def either_api(request, server):
    server.model = functools.partial(server.model, api=request.param)


on_both_apis = pytest.mark.usefixtures("either_api")


@pytest.fixture
def environ(monkeypatch):
    """Sets variables, in an environment that has no others of OpenAI's."""
    for name in [name for name in os.environ if "OPENAI" in name]:
        monkeypatch.delenv(name)

    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


async def ask(model, prompt=HELLO):
    return [item async for item in model.stream(prompt)]


async def reply_to(server, *steps, prompt=HELLO, **options):
    server.add(*steps)
    return (await ask(server.model(**options), prompt))[-1]


async def failure_of(server, *steps, **options):
    with pytest.raises(ModelError) as caught:
        await reply_to(server, *steps, **options)
    return caught.value


def piece(index=None, id=None, name=None, arguments=None):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def showing(*attachments):
    return Prompt("", [Entry("user", "Look", attachments=attachments)])


def part_types(request):
    content = request["messages"][-1]["content"]
    return ["text"] if isinstance(content, str) else [part["type"] for part in content]


async def test_streams_reasoning_and_text_and_then_the_reply(server):
    server.add(say("Hi", " there", reasoning="Hm.", usage=(12, 3)))
    assert await ask(server.model()) == [
        Delta("reasoning", "Hm."),
        Delta("text", "Hi"),
        Delta("text", " there"),
        Reply("Hi there", usage=Usage(12, 3, 1), thought=ANY),
    ]
    assert server.requests == [
        {
            "model": "scripted",
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Hello"},
            ],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    ]


async def test_reads_the_looser_chunks_of_other_servers(server):
    server.add(
        chunks(
            b": keep-alive\r\n\r\n",
            {"choices": [], "prompt_filter_results": []},
            chunk("", role="assistant", content=None, reasoning="Hm.", tool_calls=None),
            {"choices": [{"finish_reason": "eos"}], "usage": None},
            done=False,
        )
    )
    assert await ask(server.model()) == [Delta("reasoning", "Hm."), Reply(thought=ANY)]


async def test_chunks_may_be_split_anywhere(server):
    model, text = server.model(), "naïve 🙂\u2028 数"
    raw = f"data: {json.dumps(chunk(content=text), ensure_ascii=False)}\r\n\r\n".encode()
    for size in (1, *random.Random(0).sample(range(2, 90), 5)):
        server.add(chunks(raw, piece(0, "a", "ls", "{}"), chunk("tool_calls"), split=size))
        assert (await ask(model))[-1] == Reply(text, (ModelCall("a", "ls", "{}"),))


A, B = '{"n": 1}', '{"n": 2}'
TWO_CALLS = {
    "interleaved": [(0, "a", "f", '{"n"'), (1, "b", "f", B), (0, None, None, ": 1}")],
    "no index": [(None, "a", "f", '{"n"'), (None, None, None, ": 1}"), (None, "b", "f", B)],
    "interleaved by id": [(None, "a", "f", '{"n"'), (None, "b", "f", B), (None, "a", None, ": 1}")],
    "one index": [(0, "a", "f", A), (0, "b", "f", '{"n"'), (0, None, None, ": 2}")],
    "no id": [(0, None, "f", A), (1, "", "f", B)],
    "one id": [(0, "a", "f", A), (1, "a", "f", B)],
    "neither": [(None, None, "f", A), (None, None, "f", ""), (None, None, None, B)],
    "one index and one id": [(0, "a", "f", A), (0, "a", "f", B)],
    "arguments later": [(0, "a", "f", A), (0, "a", "f", ""), (0, None, None, B)],
    "all repeated": [
        (0, "a", "f", '{"n"'),
        (0, "a", "f", ": 1}"),
        (0, "a", "f", ""),
        (1, "b", "f", B),
    ],
    "a new id on each piece": [(0, "a", "f", '{"n"'), (0, "x", None, ": 1}"), (1, "b", "f", B)],
    "name last": [(0, "a", None, A), (0, None, "f", None), (1, "b", "f", B)],
    "objects": [(0, "a", "f", {"n": 1}), (1, "b", "f", {"n": 2})],
    "an empty extra": [(0, "a", "f", A), (1, "b", "f", B), (2, "", "", "")],
}


@pytest.mark.parametrize("case", TWO_CALLS)
async def test_tells_parallel_calls_apart(server, case):
    pieces = [piece(*fields) for fields in TWO_CALLS[case]]
    reply = await reply_to(server, chunks(*pieces, chunk("stop")))
    assert [(call.name, call.arguments) for call in reply.calls] == [("f", A), ("f", B)]
    assert len({call.id for call in reply.calls if call.id}) == 2


@on_both_apis
async def test_a_call_with_no_arguments_has_an_empty_object(server):
    reply = await reply_to(server, calls(("list_plan", "", "a")))
    assert reply.calls == (ModelCall("a", "list_plan", "{}"),)


@pytest.mark.parametrize("written", ['{"path": "a', "[1]", '{"n": NaN}', '{"a":' * 5000], ids=len)
async def test_a_malformed_call_is_kept_and_goes_back_in_a_valid_form(server, written):
    reply = await reply_to(server, calls(("my tool!", written, "a")))
    assert reply.calls == (ModelCall("a", "my tool!", written),)
    history = [Entry("assistant", calls=reply.calls), Entry("tool", "Bad.", call_id="a")]
    await reply_to(server, say("Sorry."), prompt=Prompt("", history))
    sent = server.requests[-1]["messages"][0]["tool_calls"][0]["function"]
    assert sent["name"] == "my_tool_"
    assert json.loads(sent["arguments"]) == {"invalid_arguments": written}


@on_both_apis
async def test_the_server_refuses_a_call_with_no_result(server):
    history = [Entry("assistant", calls=(ModelCall("a", "f", "{}"),)), Entry("user", "Well?")]
    error = await failure_of(server, say("Unused."), prompt=Prompt("", history))
    assert "have no result" in str(error)


@on_both_apis
async def test_joins_a_split_surrogate_pair_and_replaces_a_lone_one(server):
    server.add(say("a\ud83d", "\ude42", "\udc80b"))
    assert [item.text for item in await ask(server.model())] == ["a", "🙂", "\ufffdb", "a🙂\ufffdb"]


async def test_sends_no_lone_surrogate(server):
    tool = {"type": "function", "function": {"name": "f", "description": "\ud800"}}
    await reply_to(server, say("Ok"), prompt=Prompt("", [Entry("user", "caf\udce9")], [tool]))
    [request] = server.requests
    assert request["messages"][0]["content"] == "caf\ufffd"
    assert request["tools"][0]["function"]["description"] == "\ufffd"


@pytest.mark.parametrize("later", [[], [Entry("assistant", "Seen.")]])
async def test_attachments_follow_all_the_results_of_their_batch(server, later):
    history = [
        Entry("assistant", calls=(ModelCall("a", "read", "{}"), ModelCall("b", "read", "{}"))),
        Entry("tool", "An image.", call_id="a", attachments=(IMAGE,)),
        Entry("tool", "A PDF.", call_id="b", attachments=(PDF,)),
    ]
    await reply_to(server, say("Ok"), prompt=Prompt("", history + later))
    messages = server.requests[0]["messages"]
    assert [message["role"] for message in messages[:4]] == ["assistant", "tool", "tool", "user"]
    assert len(messages) == 4 + len(later)
    label, image, _, pdf = messages[3]["content"]
    assert "result of a" in label["text"]
    assert (
        image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(b'pixels').decode()}"
    )
    assert pdf["file"] == {
        "filename": "paper.pdf",
        "file_data": "data:application/pdf;base64,JVBERg==",
    }


async def test_what_the_model_does_not_take_becomes_a_notice(server):
    prompt = showing(IMAGE, PDF, Attachment("audio/wav", b"."))
    await reply_to(server, say("Ok"), prompt=prompt, images=False, pdfs=False)
    assert server.requests[0]["messages"][0]["content"].splitlines() == [
        "Look",
        "['shot.png' (image/png, 6 bytes) is left out: you cannot view it.]",
        "['paper.pdf' (application/pdf, 4 bytes) is left out: you cannot view it.]",
        "[An attachment (audio/wav, 1 bytes) is left out: you cannot view it.]",
    ]


async def test_a_refused_attachment_is_left_out_from_then_on_but_a_new_one_is_tried(server):
    model = server.model()
    server.add(status(400, "unsupported content[].type"), status(400, "No image input."))
    server.add(*[say("Ok")] * 3)
    await ask(model, showing(IMAGE, PDF))
    await ask(model, showing(IMAGE, PDF))
    await ask(model, showing(IMAGE, Attachment("image/png", b"other")))
    assert [part_types(request) for request in server.requests] == [
        ["text", "image_url", "file"],
        ["text", "image_url"],
        ["text"],
        ["text"],
        ["text", "image_url"],
    ]


@on_both_apis
async def test_images_that_were_asked_for_are_not_dropped(server):
    refusal = status(400, "No image input.")
    error = await failure_of(server, refusal, prompt=showing(IMAGE), images=True)
    assert "No image input." in str(error)


async def test_stops_asking_for_usage_where_that_is_refused(server):
    model = server.model()
    server.add(status(422, "Extra inputs: stream_options"), say("Ok", usage=None), say("Ok"))
    assert (await ask(model))[-1] == Reply("Ok")
    await ask(model)
    assert ["stream_options" in request for request in server.requests] == [True, False, False]


async def test_only_a_server_known_to_allow_both_gets_tools_and_a_response_format(server, environ):
    tool = {"type": "function", "function": {"name": "f"}}
    prompt = Prompt("Be brief.", HELLO.entries, [tool], {"type": "object"})
    environ(AZURE_OPENAI_ENDPOINT=server.url, AZURE_OPENAI_API_KEY=server.key)
    server.add(say("{}"), say("{}"))
    await ask(server.model(), prompt)
    await ask(OpenAIModel("mine", api="chat"), prompt)
    other, azure = server.requests
    assert ("response_format" in other, "response_format" in azure) == (False, True)
    assert other["messages"][0]["content"].startswith("Be brief.")
    assert other["messages"][0]["content"].endswith('{"type": "object"}')
    assert azure["messages"][0]["content"] == "Be brief."


async def test_sends_the_output_schema_and_parameters(server):
    prompt = Prompt("", HELLO.entries, output_schema={"type": "object"}, is_strict=True)
    await reply_to(server, say("{}"), prompt=prompt, parameters={"temperature": 0})
    assert server.requests[0]["temperature"] == 0
    assert server.requests[0]["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": {"type": "object"}, "strict": True},
    }


@pytest.mark.parametrize(
    ("step", "finish", "text"),
    [
        (refuse("I can't."), "refusal", "I can't."),
        (calls(("bash", {}), finish="content_filter"), "refusal", "content filter"),
        (status(400, error_code="content_filter"), "refusal", "content filter"),
        (calls(("bash", '{"command": "rm'), text="So", finish="length"), "length", "So"),
    ],
)
@on_both_apis
async def test_a_reply_that_was_stopped_has_no_calls(server, step, finish, text):
    reply = await reply_to(server, step)
    assert (reply.finish, reply.calls) == (finish, ())
    assert text in reply.text


@on_both_apis
async def test_retries_a_busy_server(server):
    assert (await reply_to(server, status(429), status(503), say("Ok"))).text == "Ok"


@pytest.mark.parametrize(
    ("code", "requests", "fix"),
    [(429, 3, "quota"), (500, 3, "later"), (401, 1, "API key"), (404, 1, "/v1")],
)
@on_both_apis
async def test_an_http_error_has_the_cause_and_the_fix(server, code, requests, fix):
    error = await failure_of(server, *[status(code, "Because\x1b[2J.")] * 3)
    assert f"answered {code}: 'Because [2J.'" in str(error)
    assert fix in str(error)
    assert (len(server.requests), error.retryable, error.is_too_long) == (requests, False, False)


@pytest.mark.parametrize(
    "step",
    [
        drop(calls(("bash", {"command": "ls"})), after=2),
        chunks(piece(0, "a", "bash", "{}")),
        chunks(chunk(content="Ha"), chunk("error")),
        chunks(chunk(content="Ha"), {"error": {"message": "Overloaded"}}),
        chunks(b"data: {not json\n\n"),
        chunks(b"data: \xff\n\n"),
        chunks({"choices": "none"}),
        chunks(b"<html>Sign in</html>", done=False),
    ],
)
@on_both_apis
async def test_a_broken_stream_gives_no_reply_and_may_be_retried(server, step):
    assert (await failure_of(server, step)).retryable


async def test_a_drop_after_the_finish_reason_loses_only_the_usage(server):
    assert await reply_to(server, drop(say("Whole."), after=2)) == Reply("Whole.")


@on_both_apis
async def test_a_server_that_does_not_answer_is_named(server):
    error = await failure_of(server, drop(after=0), max_retries=0)
    assert f"{server.url.removesuffix('/v1')} cannot be reached" in str(error)


@pytest.mark.parametrize("after", [0, 1])
@on_both_apis
async def test_a_silent_server_times_out(server, after):
    error = await failure_of(server, hang(after=after), timeout=0.3, max_retries=0)
    assert "timed out" in str(error)


@pytest.mark.parametrize(
    "step",
    [
        status(400, error_code="context_length_exceeded"),
        status(400, "This model's maximum context length is 4096 tokens."),
        status(400, "request (9000 tokens) exceeds the available context size (4096 tokens)"),
        status(413),
        chunks({"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}),
    ],
)
@on_both_apis
async def test_knows_a_prompt_that_is_too_long(server, step):
    error = await failure_of(server, step)
    assert (error.is_too_long, error.retryable) == (True, False)


@pytest.mark.parametrize("padding", [0, 490])
@on_both_apis
async def test_no_error_shows_the_key(server, padding):
    said = "." * padding + server.key
    for step in status(401, said), chunks({"error": {"message": said}}):
        error = await failure_of(server, step)
        assert server.key[:8] not in "".join(traceback.format_exception(error))
        assert "[hidden]" in str(error)
        assert error.__context__ is None


async def test_no_error_shows_a_token_that_was_made_for_the_request(server):
    from openai import AsyncAzureOpenAI

    token = base64.urlsafe_b64encode(b'{"alg":"none","typ":"JWT"} ').decode() + ".e30.c2ln"
    client = AsyncAzureOpenAI(
        base_url=server.url, api_version="1", azure_ad_token_provider=lambda: token
    )
    server.add(status(401, f"Expired: {token}"))
    with pytest.raises(ModelError, match=r"'Expired: \[hidden\]'"):
        await ask(OpenAIModel("mine", client))
    assert server.headers[0]["Authorization"] == f"Bearer {token}"


@on_both_apis
async def test_a_stream_can_be_cancelled_while_it_waits(server):
    server.add(hang(say("One", "Two"), after=1), say("Next"))
    model = server.model()
    stream = model.stream(HELLO)
    assert await anext(stream) == Delta("text", "One")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.02)
    assert (await ask(model))[-1].text == "Next"


async def test_from_env(server, environ):
    environ(**{name: f"{value}\r" for name, value in server.env.items()})
    environ(OPENAI_CONTEXT_TOKENS="8192", OPENAI_ADMIN_KEY="not-for-chat")
    server.add(say("Ok"))
    model = OpenAIModel.from_env()
    assert (await ask(model))[-1].text == "Ok"
    await model.aclose()
    assert (model.name, model.context_tokens) == ("scripted", 8192)
    assert server.headers[0]["Authorization"] == f"Bearer {server.key}"


@pytest.mark.parametrize(
    ("variable", "header"),
    [("AZURE_OPENAI_API_KEY", "api-key"), ("AZURE_OPENAI_AD_TOKEN", "Authorization")],
)
async def test_azure(server, environ, variable, header):
    environ(AZURE_OPENAI_ENDPOINT=server.url.removesuffix("/v1"), **{variable: server.key})
    server.add(status(401, server.key))
    with pytest.raises(ModelError, match=r"401: '\[hidden\]'"):
        await ask(OpenAIModel.from_env("mine"))
    assert server.paths == ["/openai/v1/responses?api-version=v1"]
    assert server.headers[0][header].endswith(server.key)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"OPENAI_MODEL": ""}, "Set OPENAI_MODEL"),
        ({"OPENAI_API_KEY": " "}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": "private\nkey"}, "OPENAI_API_KEY has a character"),
        ({"OPENAI_API_KEY": "“private”"}, "OPENAI_API_KEY has a character"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL is not an http"),
        ({"OPENAI_BASE_URL": "http://localhost:port"}, "OPENAI_BASE_URL is not an http"),
        ({"OPENAI_CONTEXT_TOKENS": "8k"}, "not a number of tokens"),
        ({"OPENAI_BASE_URL": "", "AZURE_OPENAI_ENDPOINT": "http://localhost"}, "no key for it"),
    ],
)
def test_a_bad_environment_has_a_clear_error(server, environ, changes, message):
    environ(**{**server.env, **changes})
    with pytest.raises(ToolvetoError, match=message) as caught:
        OpenAIModel.from_env()
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("suffix", "version", "options", "path"),
    [
        ("/openai/v1/", "2024-10-21", {}, "v1/responses?api-version=v1"),
        ("/openai/v1/responses?x=1", "", {"api": "chat"}, "v1/chat/completions?api-version=v1"),
        ("/", "preview", {}, "v1/responses?api-version=preview"),
        ("", "2025-04-01-preview", {}, "responses?api-version=2025-04-01-preview"),
        ("", "2024-10-21", {}, "deployments/o3/chat/completions?api-version=2024-10-21"),
        ("", "", {"parameters": {"seed": 1}}, "v1/chat/completions?api-version=v1"),
    ],
)
async def test_azure_gets_the_right_url(server, environ, suffix, version, options, path):
    endpoint = server.url.removesuffix("/v1") + suffix
    environ(AZURE_OPENAI_ENDPOINT=endpoint, AZURE_OPENAI_API_KEY="k", OPENAI_API_VERSION=version)
    server.add(say("Ok"))
    model = OpenAIModel.from_env("o3", **options)
    assert ((await ask(model))[-1].text, model.provider) == ("Ok", "azure.ai.openai")
    assert server.paths == [f"/openai/{path}"]


@pytest.mark.parametrize(
    ("url", "provider", "path"),
    [
        ("https://api.openai.com/v1", "openai", "/v1/responses"),
        ("https://a.services.ai.azure.com/openai/v1/", "azure.ai.openai", "/openai/v1/responses"),
        ("https://api.mistral.ai/v1", "mistral_ai", "/v1/chat/completions"),
    ],
)
async def test_the_api_is_chosen_by_the_endpoint(url, provider, path):
    import httpx2
    from openai import AsyncOpenAI

    transport = httpx2.MockTransport(lambda request: httpx2.Response(401, text=request.url.path))
    http = httpx2.AsyncClient(transport=transport, trust_env=False)
    model = OpenAIModel("m", AsyncOpenAI(base_url=url, api_key="k", http_client=http))
    with pytest.raises(ModelError, match=f"'{path}'"):
        await ask(model)
    assert model.provider == provider


async def test_a_server_that_asks_for_the_other_api_gets_it_unless_one_was_named(server):
    demand = status(
        400, "Function tools with reasoning_effort are not supported. Use /v1/responses."
    )
    model = server.model()
    server.add(demand, say("Ok"), say("Ok"), status(404), say("Ok"))
    for _ in range(3):
        await ask(model)
    used = [path.split("/")[2] for path in server.paths]
    assert used == ["chat", "responses", "responses", "responses", "chat"]
    assert "Function tools" in str(await failure_of(server, demand, status(404)))
    assert "Function tools" in str(await failure_of(server, demand, say("Unused."), api="chat"))


async def test_a_request_to_responses_is_whole_and_stateless(server):
    function = {"name": "f", "parameters": {"type": "object"}}
    history = [
        Entry("user", "Look", attachments=(IMAGE,)),
        Entry("assistant", "Reading.", (ModelCall("long" * 20, "f", "{"),)),
        Entry("tool", "A PDF.", call_id="long" * 20, attachments=(PDF,)),
    ]
    server.add(say("Hi", " there", reasoning="Hm.", usage=(12, 3), split=7))
    prompt = Prompt("Be brief.", history, [{"type": "function", "function": function}])
    assert await ask(server.model(api="responses"), prompt) == [
        Delta("reasoning", "Hm."),
        Delta("text", "Hi"),
        Delta("text", " there"),
        Reply("Hi there", usage=Usage(12, 3, 1), thought=ANY),
    ]
    [request] = server.requests
    assert (request["store"], request["instructions"]) == (False, "Be brief.")
    assert request["tools"] == [{"type": "function", "strict": False, **function}]
    look, _, _, result, attached = request["input"]
    assert look["content"][1]["image_url"] == "data:image/png;base64,cGl4ZWxz"
    assert (result["output"], attached["content"][1]["filename"]) == ("A PDF.", "paper.pdf")


def failed(code, message="Failed."):
    error = {"code": code, "message": message}
    return chunks({"type": "response.failed", "response": {"error": error}})


async def test_responses_may_report_a_failure_inside_the_stream(server):
    api = {"api": "responses"}
    assert (await failure_of(server, failed("context_length_exceeded"), **api)).is_too_long
    assert (await reply_to(server, failed("invalid_prompt"), **api)).finish == "refusal"
    error = await failure_of(server, chunks({"type": "error", "message": server.key}), **api)
    assert (error.retryable, "'[hidden]'" in str(error)) == (True, True)
    await reply_to(server, failed("invalid_image"), say("Ok"), prompt=showing(IMAGE), **api)
    assert "is left out" in server.requests[-1]["input"][0]["content"]


async def test_a_model_that_has_no_encrypted_reasoning_is_not_asked_for_it(server):
    refusal = status(400, "Encrypted content is not supported with this model.")
    reply = await reply_to(server, refusal, say("Ok", reasoning="Hm."), api="responses")
    assert (["include" in each for each in server.requests], reply.thought) == ([True, False], None)


async def test_the_gaps_in_llama_cpps_responses_are_made_good(server):
    prompt = Prompt("", showing(PDF).entries, output_schema={"type": "object"})
    steps = status(400, "'input_file' is not supported"), calls(("bash", "{"), usage=(10, 24))
    options = {"api": "responses", "parameters": {"max_tokens": 24}}
    reply = await reply_to(server, *steps, prompt=prompt, **options)
    assert (reply.finish, reply.calls) == ("length", ())
    assert server.requests[-1]["instructions"].endswith('{"type": "object"}')


async def test_commentary_is_no_part_of_a_final_answer(server):
    step = respond(
        message_item("Here:", phase="commentary"), message_item("{}", phase="final_answer")
    )
    assert (await reply_to(server, step, api="responses")).text == "{}"


def after(reply):
    said = Entry("assistant", reply.text, reply.calls, thought=reply.thought)
    results = [Entry("tool", "Done.", call_id=call.id) for call in reply.calls]
    return Prompt("", [*HELLO.entries, said, *results])


async def test_reasoning_goes_back_in_its_place_and_only_to_its_own_model(server):
    items = [
        *(reasoning_item("One."), message_item("So.", phase="commentary"), call_item("f", A, "a")),
        *(reasoning_item("Two."), call_item("f", B, "b")),
    ]
    prompt = after(await reply_to(server, respond(*items, reasoning_item("?")), api="responses"))
    await reply_to(server, say("Ok"), prompt=prompt, api="responses")
    sent = server.requests[-1]["input"][1:-2]
    assert [each["id"] for each in sent] == [each["id"] for each in items]
    assert (sent[0]["summary"], sent[1]["phase"]) == ([], "commentary")
    await reply_to(server, say("Ok"), prompt=prompt, api="responses", name="other")
    await reply_to(server, say("Ok"), prompt=prompt, api="chat")
    with ScriptedOpenAI() as elsewhere:
        await reply_to(elsewhere, say("Ok"), prompt=prompt, api="responses")
    assert "rs_" not in json.dumps([server.requests[-2:], elsewhere.requests])
    assert not server.faults


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("responses", status(400, error_code="invalid_encrypted_content")),
        ("chat", status(400, "property 'reasoning_content' is unsupported")),
    ],
)
async def test_reasoning_that_is_refused_is_left_out_from_then_on(server, api, refusal):
    model = server.model(api=api)
    server.add(calls(("f", {}), reasoning="Hm."), refusal, say("Ok"), say("Ok"))
    prompt = after((await ask(model))[-1])
    await ask(model, prompt)
    await ask(model, prompt)
    has_it = [bool(re.search('"rs_|Hm', json.dumps(each))) for each in server.requests[1:]]
    assert has_it == [True, False, False]


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
SIGNED = {"google": {"thought_signature": "c2ln"}}
DETAIL = {"type": "reasoning.text", "index": 0}


@pytest.mark.parametrize(
    ("deltas", "sent"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m."}], {"reasoning_content": "Hm."}),
        ([{"reasoning": "Hm."}], {"reasoning": "Hm."}),
        ([{"content": [THINKING]}], {"content": [THINKING, {"type": "text", "text": "So."}]}),
        (
            [
                {"reasoning": "H", "reasoning_details": [{**DETAIL, "text": "H"}]},
                {"reasoning_details": [{**DETAIL, "text": "m."}, {**DETAIL, "signature": "s"}]},
            ],
            {"reasoning_details": [{**DETAIL, "text": "Hm.", "signature": "s"}]},
        ),
    ],
)
async def test_chat_completions_reasoning_goes_back_as_it_came(server, deltas, sent):
    call = {"id": "a", "function": {"name": "f", "arguments": "{}"}, "extra_content": SIGNED}
    last = chunk("tool_calls", content=[{"type": "text", "text": "So."}], tool_calls=[call])
    server.add(chunks(*(chunk(**delta) for delta in deltas), last))
    *pieces, reply = await ask(server.model())
    assert "".join(each.text for each in pieces if each.kind == "reasoning") == "Hm."
    await reply_to(server, say("Ok"), prompt=after(reply))
    usual = {"role": "assistant", "content": "So.", "tool_calls": [{**call, "type": "function"}]}
    assert server.requests[-1]["messages"][1] == usual | sent


async def test_reasoning_that_is_demanded_but_was_not_kept_has_a_stand_in(server):
    demands = ("Missing `reasoning_content` field", "Function call is missing a thought_signature")
    prompt = after(Reply(calls=(ModelCall("a", "f", "{}"),)))
    await reply_to(server, *(status(400, each) for each in demands), say("Ok"), prompt=prompt)
    sent = server.requests[-1]["messages"][1]
    assert sent["reasoning_content"] == " "
    assert sent["tool_calls"][0]["extra_content"]["google"]["thought_signature"].startswith("skip")


IN_CHAT = {"reasoning_effort": "low", "max_completion_tokens": 99, "verbosity": "low"}
IN_RESPONSES = {
    "reasoning": {"effort": "low"},
    "max_output_tokens": 99,
    "text": {"verbosity": "low"},
}


@pytest.mark.parametrize("given", [IN_CHAT, IN_RESPONSES])
async def test_parameters_take_the_names_of_the_api(server, given):
    prompt = Prompt("", HELLO.entries, output_schema={"type": "object"})
    given = {**given, "parallel_tool_calls": False, "top_p": None}
    for api in ("chat", "responses"):
        await reply_to(server, say("{}"), prompt=prompt, api=api, parameters=given)
    chat, responses = server.requests
    form = {"type": "json_schema", "name": "answer", "schema": {"type": "object"}, "strict": False}
    assert (chat | IN_CHAT, "top_p" in chat) == (chat, False)
    assert responses | IN_RESPONSES | {"text": {"verbosity": "low", "format": form}} == responses


@pytest.mark.parametrize("name", ["tools", "messages", "input", "stream", "previous_response_id"])
def test_a_parameter_cannot_replace_what_the_agent_sends(server, name):
    with pytest.raises(ToolvetoError, match=f"'{name}' cannot be a model parameter"):
        server.model(parameters={name: []})


@on_both_apis
async def test_a_union_at_the_top_of_a_schema_is_flattened(server):
    by_id = {"properties": {"id": {"type": "integer"}, "kind": {"const": "id"}}, "required": ["id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "n": {"$ref": "#/oneOf/0/properties/id"}}}
    schema = {"oneOf": [by_id, {"$ref": "#/$defs/named"}], "$defs": {"named": by_name}}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    await reply_to(server, say("Ok"), prompt=Prompt("", HELLO.entries, [tool]))
    [sent] = server.requests[0]["tools"]
    plain = sent.get("function", sent)["parameters"]
    fits = jsonschema_rs.validator_for(plain).is_valid
    assert all(map(fits, [{"id": 1, "kind": "id"}, {"kind": "name", "n": 1}]))
    assert not any(map(fits, [{"id": "1"}, {"kind": "other"}, {"n": "1"}]))
    assert '"required": ["id"]' in plain["description"]


async def test_bounds_too_large_for_a_grammar_are_not_sent(server):
    kept = {"maxLength": {"maxLength": 1000}, "fixed": {"const": {"maxItems": 5000}}}
    texts = {"maxItems": 5000, "items": {"anyOf": [{"minLength": 1, "maxLength": 20_000}]}}
    schema = {"type": "object", "properties": {**kept, "texts": texts}}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    await reply_to(server, say("Ok"), prompt=Prompt("", HELLO.entries, [tool]))
    [sent] = server.requests[0]["tools"]
    unbounded = {"items": {"anyOf": [{"minLength": 1}]}}
    assert sent["function"]["parameters"]["properties"] == {**kept, "texts": unbounded}


def test_the_sdk_is_imported_only_when_needed():
    code = "import sys, toolveto_agent.models._openai; sys.exit('openai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
