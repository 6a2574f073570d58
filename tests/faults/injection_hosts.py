"""Every host, in this process. Each makes a trial's call, and returns all that its model gets."""

import asyncio
import contextlib
import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from faults.injection import SESSION, TOOL

from support import framework_drivers, hook_payloads
from support.framework_drivers import need
from toolveto import Denied

# More than the guard allows, so that a run which it never lets go is noticed.
_MOST_STOPS = 10


def python_sync(trial):
    result = trial.guard.run(trial.call, trial.tool)
    any(trial.guard.stop(SESSION).verdict == "allow" for _ in range(_MOST_STOPS))
    return repr(result)


async def python_async(trial):
    result = await trial.guard.arun(trial.call, trial.tool)
    for _ in range(_MOST_STOPS):
        if (await trial.guard.astop(SESSION)).verdict == "allow":
            break
    return repr(result)


def python_decorator(trial):
    try:
        with trial.guard.session(SESSION):
            return trial.guard.tool(name=TOOL)(trial.tool)(**trial.args)
    except Denied as denial:
        return repr([denial, denial.error, denial.__cause__, denial.__context__])


class _McpServer:
    """The proxy's upstream, with the trial's tool."""

    def __init__(self, trial, _is_shared):
        self._trial = trial
        self.ended = asyncio.get_running_loop().create_future()

    async def request(self, message, _headers, _related):
        result = {"tools": [{"name": TOOL}]}
        if message["method"] == "tools/call":
            text = self._trial.tool(**message["params"]["arguments"])
            result = {"content": [{"type": "text", "text": text}]}
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    async def open(self, _unrelated): ...
    async def close(self): ...


async def mcp_proxy(trial):
    from toolveto_mcp._governing.governor import Governor
    from toolveto_mcp._peers import Caller, Exchange
    from toolveto_mcp._relay import Proxy

    sent, loop = [], asyncio.get_running_loop()
    params = {"name": TOOL, "arguments": trial.args}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    proxy = Proxy(Governor(trial.guard, "shop"), partial(_McpServer, trial))
    async with proxy.connect(sent.append) as relay:
        trial.cancel = lambda: asyncio.run_coroutine_threadsafe(relay.accept(cancel), loop)
        await asyncio.wait([relay.start(Exchange(request, Caller(SESSION), sent.append))])
    return repr(sent)


async def _through_hooks(host, answer, trial):
    """Acts as the coding agent: only an objection stops the tool, or keeps its result back."""
    name = hook_payloads.mcp_name(host, "shop", TOOL)  # Cursor can replace no other result.
    before = await answer(hook_payloads.before(host, name, trial.args, call_id="c1"))
    if hook_payloads.Reply(before, "", 0).verdict(host) in ("deny", "ask"):
        return json.dumps(before)
    raw = trial.tool(**trial.args)
    after = await answer(hook_payloads.after(host, name, trial.args, raw, call_id="c1"))
    for _ in range(_MOST_STOPS):
        if not await answer(hook_payloads.stop(host)):
            break
    return json.dumps(after) + ("" if _replaces_the_result(host, after) else raw)


def _replaces_the_result(host, reply):
    return {
        "claude-code": "updatedToolOutput" in reply.get("hookSpecificOutput", ()),
        "codex": reply.get("decision") == "block",
        "gemini": reply.get("decision") == "deny",
        "cursor": "updated_mcp_tool_output" in reply,
        "copilot": "modifiedResult" in reply,
        "opencode": "response" in reply,
    }[host]


async def coding_agent(host, trial):
    from toolveto_coding_agents.protocol import HookHandler

    return await _through_hooks(host, HookHandler(trial.guard, host).answer, trial)


async def claude_agent_sdk(trial):
    hooks = framework_drivers.ClaudeHooks(trial.guard).options.hooks

    async def answer(event):
        [matcher] = hooks[event["hook_event_name"]]
        return await matcher.hooks[0](event, event.get("tool_use_id"), {"signal": None})

    return await _through_hooks("claude-code", answer, trial)


def framework(loop_class, trial):
    need(loop_class.module)
    loop = loop_class(trial.guard, [loop_class.open_tool(TOOL, trial.tool)], session=SESSION)
    questions = loop.start([(TOOL, trial.args)])
    return repr([questions, loop.seen, loop.prompts])


async def http(trial):
    import httpx2

    from toolveto_server._api.app import api_app

    app = api_app(trial.guard, {"token": "agent"}.get, frozenset(["localhost"]))
    options = {"base_url": "http://localhost/v1", "headers": {"Authorization": "Bearer token"}}
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), **options) as client:

        async def post(path, **fields):
            return (await client.post(path, json=fields)).raise_for_status().json()

        admitted = await post("admit", tool=TOOL, args=trial.args, session=SESSION)
        if "ticket" not in admitted:
            return repr(admitted)
        result = await post(
            "finish", ticket=admitted["ticket"], data=trial.tool(**admitted["args"])
        )
        for _ in range(_MOST_STOPS):
            if (await post("stop", session=SESSION))["verdict"] == "allow":
                break
        return repr(result)


@contextlib.contextmanager
def _toolbox(trial):
    from toolveto_tools import Tool, Toolbox

    with Toolbox(trial.guard) as box:
        box.register(Tool(trial.tool, name=TOOL))
        yield box


async def executor(trial):
    need("toolveto_tools")
    from toolveto_tools import Executor, Request

    with _toolbox(trial) as box:
        return repr(await Executor(box).execute(Request(TOOL, trial.args, session=SESSION)))


async def tools_serve(trial):
    need("toolveto_tools")
    need("mcp")
    from mcp import Client

    from toolveto_tools import Plugins, ReadLog, Tool
    from toolveto_tools._serving import server

    results = []

    async def tools():
        return [Tool(trial.tool, name=TOOL)]

    async def call_in_memory(mcp_server):
        async with Client(mcp_server, mode="legacy") as client:
            results.append(await client.call_tool(TOOL, trial.args))

    with patch.object(server, "serve_stdio", call_in_memory):
        provider = SimpleNamespace(root=trial.folder, tools=tools)
        client = server.Client(SESSION, None, None, ReadLog())
        await server.serve(trial.guard, provider, Plugins(), client)
    return repr(results)


async def agent(trial):
    need("toolveto_agent")
    from support.agent_lab import heard
    from support.scripted_openai import ScriptedOpenAI, calls, say
    from toolveto_agent import Agent

    steps = calls((TOOL, trial.args)), *[say("Done.")] * _MOST_STOPS
    with ScriptedOpenAI(*steps) as server, _toolbox(trial) as box:
        turn = Agent(server.model(), box).run("Fetch it.", session=SESSION)
        trial.cancel = partial(asyncio.get_running_loop().call_soon_threadsafe, turn.cancel)
        return repr([await heard(turn), server.requests])


HOSTS = {
    "python-sync": python_sync,
    "python-async": python_async,
    "python-decorator": python_decorator,
    "mcp-proxy": mcp_proxy,
    **{host: partial(coding_agent, host) for host in hook_payloads.HOSTS},
    "openai-agents": partial(framework, framework_drivers.OpenAIAgents),
    "langchain-sync": partial(framework, framework_drivers.LangChain),
    "langchain-async": partial(framework, framework_drivers.AsyncLangChain),
    "pydantic-ai": partial(framework, framework_drivers.PydanticAI),
    "claude-agent-sdk": claude_agent_sdk,
    "http": http,
    "executor": executor,
    "tools-serve": tools_serve,
    "agent": agent,
}
#: These never hear that a run wants to end.
WITHOUT_STOP = {"python-decorator", "mcp-proxy", "executor", "tools-serve"}
#: With no approver, these keep the call in the store and ask at their own prompt.
PAUSING = {"claude-code", "gemini", "copilot", "claude-agent-sdk", "agent"}
PAUSING |= {"openai-agents", "langchain-sync", "langchain-async", "pydantic-ai"}


def drive(host, trial):
    try:
        seen = HOSTS[host](trial)
        return asyncio.run(seen) if asyncio.iscoroutine(seen) else seen
    except KeyboardInterrupt:
        if not trial.was_cancelled:
            raise
        return ""
