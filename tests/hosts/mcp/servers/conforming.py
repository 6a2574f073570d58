"""The tools, resources and prompts that the conformance suite expects, on the official SDK.

It serves stdio, or with the argument `http`, a free port on loopback, whose URL it prints.
"""

import base64
import secrets
import socket
import sys
import warnings

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ToolsListChanged,
)

BYTES = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
SEAL = secrets.token_hex()
ROOTS = {"method": "roots/list", "params": {}}
SAMPLE = {
    "method": "sampling/createMessage",
    "params": {
        "messages": [{"role": "user", "content": {"type": "text", "text": "Say hello."}}],
        "maxTokens": 50,
    },
}
bus = InMemorySubscriptionBus()


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi."}}


def form(**properties):
    return {"type": "object", "properties": properties}


def elicit(field, kind="string"):
    params = {"message": f"{field}?", "requestedSchema": form(**{field: {"type": kind}})}
    return {"method": "elicitation/create", "params": params}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


def needs(requests, state=None):
    return types.InputRequiredResult.model_validate(
        {"inputRequests": requests, "requestState": state}
    )


CONTENT = {
    "test_simple_text": [text("This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Mixed:"), IMAGE, embedded("test://mixed")],
}
FORMS = {
    "test_elicitation": form(username={"type": "string"}, email={"type": "string"}),
    "test_elicitation_sep1034_defaults": form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": form(
        untitledSingle={"type": "string", "enum": ["a", "b"]},
        titledSingle={"type": "string", "oneOf": titled("a", "b")},
        legacyEnum={"type": "string", "enum": ["a", "b"], "enumNames": ["A", "B"]},
        untitledMulti={"type": "array", "items": {"type": "string", "enum": ["a", "b"]}},
        titledMulti={"type": "array", "items": {"anyOf": titled("a", "b")}},
    ),
}
ROUNDS = {
    "elicitation": ({"user_name": elicit("name")}, None),
    "sampling": ({"capital_question": SAMPLE}, None),
    "list_roots": ({"client_roots": ROOTS}, None),
    "request_state": ({"confirm": elicit("ok", "boolean")}, SEAL),
    "tampered_state": ({"confirm": elicit("ok", "boolean")}, SEAL),
    "multiple_inputs": (
        {"user_name": elicit("name"), "greeting": SAMPLE, "client_roots": ROOTS},
        SEAL,
    ),
    "multi_round": ({"step1": elicit("name")}, f"{SEAL}-1"),
    "capabilities": ({"greeting": SAMPLE}, None),
}
ROUND = "test_input_required_result_"
OTHERS = """test_error_handling test_tool_with_logging test_logging_tool test_tool_with_progress
test_sampling test_missing_capability test_streaming_elicitation test_trigger_tool_change
test_trigger_prompt_change""".split()  # noqa: SIM905
PROMPTS = {
    "test_simple_prompt": lambda _: text("A simple prompt."),
    "test_prompt_with_arguments": lambda given: text(f"Arguments: {given}"),
    "test_prompt_with_embedded_resource": lambda given: embedded(given["resourceUri"]),
    "test_prompt_with_image": lambda _: IMAGE,
    f"{ROUND}prompt": lambda _: text("With context."),
}


def said(*content, **more):
    return types.CallToolResult.model_validate({"content": list(content), **more})


async def list_tools(ctx, params):
    names = [*CONTENT, *FORMS, *OTHERS, *(ROUND + name for name in ROUNDS)]
    schemas = dict.fromkeys(names, form())
    schemas["deploy"] = form(region={"type": "string", "x-mcp-header": "Region"})
    tools = [types.Tool(name=n, description=n, input_schema=s) for n, s in schemas.items()]
    return types.ListToolsResult(tools=tools)


def take_round(name, params):
    requests, state = ROUNDS[name]
    if params.request_state not in (None, state, f"{SEAL}-2"):
        raise MCPError(-32602, "The state was altered.")
    if params.request_state == f"{SEAL}-1":
        return needs({"step2": elicit("color")}, f"{SEAL}-2")
    if params.request_state or requests.keys() <= (params.input_responses or {}).keys():
        return said(text(f"state-ok {params.input_responses}"))
    return needs(requests, state)


async def call_tool(ctx, params):
    name, session, related = params.name, ctx.session, {"related_request_id": ctx.request_id}
    if name.startswith(ROUND):
        return take_round(name.removeprefix(ROUND), params)
    if name in FORMS:
        answer = await session.elicit_form("Fill it in.", FORMS[name], **related)
        return said(text(f"Elicitation completed: action={answer.action}"))
    match name:
        case "test_error_handling":
            return said(text("It failed."), isError=True)
        case "test_tool_with_logging" | "test_logging_tool":
            for step in range(3):
                await session.send_log_message("info", f"Step {step}", **related)
                await anyio.sleep(0.02)
        case "test_tool_with_progress":
            for done in (0, 50, 100):
                await session.report_progress(done, 100)
                await anyio.sleep(0.02)
        case "test_sampling":
            asked = [types.SamplingMessage.model_validate(SAMPLE["params"]["messages"][0])]
            await session.create_message(asked, max_tokens=50, **related)
        case "test_missing_capability":
            raise MCPError(-32021, "It needs sampling.", {"requiredCapabilities": {"sampling": {}}})
        case "test_streaming_elicitation":
            return take_round("elicitation", params)
        case "test_trigger_tool_change" if ctx.protocol_version < "2026":
            await session.send_tool_list_changed()
        case "test_trigger_tool_change":
            await bus.publish(ToolsListChanged())
        case "test_trigger_prompt_change":
            await bus.publish(PromptsListChanged())
    return said(*CONTENT.get(name, [text(f"Done: {params.arguments}")]))


async def list_resources(ctx, params):
    resource = types.Resource(uri="test://static-text", name="text", description="Text.")
    return types.ListResourcesResult(resources=[resource])


async def list_templates(ctx, params):
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(ctx, params):
    uri = str(params.uri)
    if not uri.startswith(("test://static-", "test://template/")):
        raise MCPError(-32602, "Resource not found", {"uri": uri})
    body = {"blob": BYTES} if uri.endswith("binary") else {"text": f"The text of {uri}"}
    contents = [{"uri": uri, "mimeType": "text/plain", **body}]
    return types.ReadResourceResult.model_validate({"contents": contents})


async def list_prompts(ctx, params):
    return types.ListPromptsResult(prompts=[types.Prompt(name=n, description=n) for n in PROMPTS])


async def get_prompt(ctx, params):
    if params.name.startswith(ROUND) and not params.input_responses:
        return needs({"user_context": elicit("context")})
    message = {"role": "user", "content": PROMPTS[params.name](params.arguments)}
    return types.GetPromptResult.model_validate({"messages": [message]})


async def complete(ctx, params):
    return types.CompleteResult(completion=types.Completion(values=[]))


async def agree(ctx, params):
    return types.EmptyResult()


warnings.simplefilter("ignore")  # The older era's features are deprecated.
server = Server(
    "conforming",
    version="1",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=agree,
    on_unsubscribe_resource=agree,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=agree,
)


async def serve_stdio():
    async with stdio_server() as streams:
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        await server.run(*streams, options)


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(
        server.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
else:
    anyio.run(serve_stdio)
