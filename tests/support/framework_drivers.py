"""Real agent loops with scripted models, behind one interface.

Each function in DRIVERS makes one call, and returns the arguments that the tool really got (or
None), the text that the model saw (None if the run paused) and whether the run paused.
"""

import asyncio
import importlib.util
import json
import os
import pickle

import pytest


def need(module):
    if importlib.util.find_spec(module) is None:
        reason = f"{module} is not installed. Run `uv sync --all-groups`."
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)


class Loop:
    """An agent whose model takes the `turns`, and then says "done" whenever it is asked.

    A turn is a list of (tool, args), whose ids count from c1 in each run. `start` and `resume`
    return the questions on which the run paused. `seen` has the tool results that the model last
    saw, and `prompts` the user's messages. `save` and `load` carry a paused run to another process.
    `coroutine` is a run for the caller's own event loop.
    """

    def __init__(self, guard, tools, *turns, **options):
        need(self.module)
        self.turns, self.seen, self.prompts, self._ids = list(turns), [], [], 0
        self.build(
            guard, [self.as_tool(t) if hasattr(t, "__code__") else t for t in tools], options
        )

    def next_turn(self):
        calls = self.turns.pop(0) if self.turns else []
        first, self._ids = self._ids + 1, self._ids + len(calls)
        return [(f"c{number}", *call) for number, call in enumerate(calls, first)]

    def start(self, *turns, **settings):
        self.turns += turns
        self._ids = 0
        return self.begin(**settings)


class OpenAIAgents(Loop):
    module = "agents"

    def as_tool(self, function):
        from agents import function_tool

        return function_tool(function, failure_error_function=lambda _, error: f"Failed: {error}")

    @staticmethod
    def open_tool(name, function):
        from agents import FunctionTool

        async def invoke(_ctx, arguments):
            return function(**json.loads(arguments))

        return FunctionTool(name, "", {"type": "object"}, invoke, strict_json_schema=False)

    def build(self, guard, tools, options):
        from agents import Agent
        from agents.testing import ScriptedModel, assistant_message, function_call

        from toolveto_frameworks.openai_agents import govern

        loop = self

        class Model(ScriptedModel):
            async def get_response(self, *args, **kwargs):
                items = kwargs["input"]
                loop.seen = [str(each["output"]) for each in items if "output" in each]
                loop.prompts += [i["content"] for i in items[1:] if i.get("role") == "user"]
                calls = [function_call(tool, a, call_id=id) for id, tool, a in loop.next_turn()]
                self.enqueue(calls or [assistant_message("done")])
                return await super().get_response(*args, **kwargs)

        self.agent = govern(Agent("clerk", model=Model(), tools=tools), guard, **options)

    def coroutine(self):
        from agents import RunConfig, Runner

        return Runner.run(self.agent, "go", run_config=RunConfig(tracing_disabled=True))

    def begin(self, **settings):
        self.prompts = ["go"]
        return self._run("go", **settings)

    def resume(self, approved, reason=None):
        """None gives no answer, and so only looks in the inbox."""
        from toolveto_frameworks.openai_agents import collect_answers

        if approved is None:
            asyncio.run(collect_answers(self.state))
        for item in self.state.get_interruptions():
            if approved:
                self.state.approve(item)
            elif approved is False:
                self.state.reject(item, rejection_message=reason)
        return self._run(self.state)

    def save(self):
        return self.state.to_string().encode()

    def load(self, saved):
        from agents import RunState

        self.state = asyncio.run(RunState.from_string(self.agent, saved.decode()))

    def _run(self, given, **settings):
        from agents import RunConfig, Runner

        from toolveto_frameworks.openai_agents import question

        async def run():
            config = RunConfig(tracing_disabled=True)
            self.result = await Runner.run(self.agent, given, run_config=config, **settings)
            self.state = self.result.to_state()
            return [await question(self.state, item) for item in self.result.interruptions]

        return asyncio.run(run())


class LangChain(Loop):
    module = "langchain"
    _threads = 0

    def as_tool(self, function):
        from langchain_core.tools import StructuredTool

        form = "coroutine" if asyncio.iscoroutinefunction(function) else "func"
        return StructuredTool.from_function(**{form: function}, description="A tool.")

    @staticmethod
    def open_tool(name, function):
        from langchain_core.tools import StructuredTool

        schema = {"type": "object", "properties": {}}
        return StructuredTool(name=name, description="A tool.", args_schema=schema, func=function)

    def build(self, guard, tools, options):
        from langchain.agents import create_agent
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langgraph.checkpoint.memory import InMemorySaver

        from toolveto_frameworks.langchain import Toolveto

        loop = self

        def reply():
            calls = [{"id": id, "name": tool, "args": a} for id, tool, a in self.next_turn()]
            return AIMessage("" if calls else "done", tool_calls=calls)

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **settings):
                return self

            def _generate(self, messages, *args, **kwargs):
                loop.seen = [str(each.content) for each in messages if each.type == "tool"]
                loop.prompts = [each.content for each in messages if each.type == "human"]
                return super()._generate(messages, *args, **kwargs)

        later, self.saver = options.pop("later", ()), InMemorySaver()
        self.model = Model(messages=iter(reply, None))
        self.agent = create_agent(
            self.model,
            tools,
            middleware=[Toolveto(guard, **options), *later],
            checkpointer=self.saver,
        )

    def begin(self, **settings):
        LangChain._threads += 1
        self.config = {"configurable": {"thread_id": f"thread-{self._threads}"}}
        return self.send({"messages": [("user", "go")]}, **settings)

    def resume(self, approved, reason=None):
        from langgraph.types import Command

        answer = {"approved": approved, "reason": reason} if reason else approved
        waiting = self.agent.get_state(self.config).interrupts
        return self.send(
            Command(resume={each.id: "inbox" if answer is None else answer for each in waiting})
        )

    def save(self):
        storage = {thread: dict(spaces) for thread, spaces in self.saver.storage.items()}
        return pickle.dumps((self.config, storage, dict(self.saver.writes), dict(self.saver.blobs)))

    def load(self, saved):
        self.config, storage, writes, blobs = pickle.loads(saved)
        for thread, spaces in storage.items():
            self.saver.storage[thread].update(spaces)
        self.saver.writes.update(writes)
        self.saver.blobs.update(blobs)

    def send(self, given, **settings):
        from langsmith import tracing_context

        with tracing_context(enabled=False):
            self.result = self._invoke(given, self.config, **settings)
        return [each.value for each in self.result.get("__interrupt__", ())]

    def _invoke(self, *args, **settings):
        return self.agent.invoke(*args, **settings)


class AsyncLangChain(LangChain):
    def coroutine(self):
        return self.agent.ainvoke({"messages": ["go"]}, {"configurable": {"thread_id": "t"}})

    def _invoke(self, *args, **settings):
        return asyncio.run(self.agent.ainvoke(*args, **settings))


class PydanticAI(Loop):
    module = "pydantic_ai"

    def as_tool(self, function):
        return function

    @staticmethod
    def open_tool(name, function):
        from pydantic_ai import Tool

        return Tool.from_schema(function, name, "A tool.", {"type": "object", "properties": {}})

    def build(self, guard, tools, options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        from toolveto_frameworks.pydantic_ai import Toolveto

        def reply(messages, _info):
            parts = [part for message in messages for part in message.parts]
            self.seen = [p.model_response_str() for p in parts if p.part_kind == "tool-return"]
            self.prompts = [part.content for part in parts if part.part_kind == "user-prompt"]
            calls = [ToolCallPart(tool, args, id) for id, tool, args in self.next_turn()]
            return ModelResponse(calls or [TextPart("done")])

        before, after = options.pop("before", ()), options.pop("later", ())
        toolsets, profile = options.pop("toolsets", None), options.pop("profile", None)
        self.agent = Agent(
            FunctionModel(reply, profile=profile),
            toolsets=toolsets,
            name="clerk",
            tools=tools,
            output_type=[str, DeferredToolRequests],
            capabilities=[*before, Toolveto(guard, **options), *after],
        )

    def coroutine(self):
        return self.agent.run("go")

    def begin(self, **settings):
        return self._run("go", **settings)

    def resume(self, approved, reason=None):
        from pydantic_ai import ToolDenied

        answer = ToolDenied(reason) if reason else approved is not False
        metadata = {id: {"inbox": True} for id in self.waiting if approved is None}
        return self.send(approvals=dict.fromkeys(self.waiting, answer), metadata=metadata)

    def send(self, **results):
        from pydantic_ai import DeferredToolResults

        results = DeferredToolResults(**results)
        return self._run(None, message_history=self.history, deferred_tool_results=results)

    def save(self):
        return json.dumps([self.waiting, self.result.all_messages_json().decode()]).encode()

    def load(self, saved):
        from pydantic_ai import ModelMessagesTypeAdapter

        self.waiting, history = json.loads(saved)
        self.history = ModelMessagesTypeAdapter.validate_json(history)

    def _run(self, prompt, **settings):
        self.result = asyncio.run(self.agent.run(prompt, **settings))
        self.history, output = self.result.all_messages(), self.result.output
        self.waiting = [call.tool_call_id for call in getattr(output, "approvals", ())]
        return [output.metadata.get(id) for id in self.waiting]


class ClaudeHooks:
    """Calls the Claude Agent SDK's callbacks as its CLI would."""

    def __init__(self, guard, own=None, **options):
        need("claude_agent_sdk")
        from claude_agent_sdk import ClaudeAgentOptions

        from toolveto_frameworks.claude_agent_sdk import govern

        self.options = govern(ClaudeAgentOptions(**own or {}), guard, **options)

    def fire(self, event, **fields):
        payload = {"hook_event_name": event, "session_id": "s", "cwd": "/p", "tool_use_id": "c1"}
        [matcher] = self.options.hooks[event]
        answer = asyncio.run(matcher.hooks[0](payload | fields, "c1", {"signal": None}))
        return answer.get("hookSpecificOutput", answer)


def _drive(loop_class, guard, tool_name, args, result, session):
    need(loop_class.module)
    got = []

    def tool(**given):
        got.append(given)
        return result

    loop = loop_class(guard, [loop_class.open_tool(tool_name, tool)], session=session)
    paused = bool(loop.start([(tool_name, args)]))
    return (got[0] if got else None), (None if paused else loop.seen[0]), paused


def openai_agents(guard, tool_name, args, result="ok", session="s"):
    return _drive(OpenAIAgents, guard, tool_name, args, result, session)


def langchain(guard, tool_name, args, result="ok", session="s"):
    return _drive(LangChain, guard, tool_name, args, result, session)


def pydantic_ai(guard, tool_name, args, result="ok", session="s"):
    return _drive(PydanticAI, guard, tool_name, args, result, session)


def claude_agent_sdk(guard, tool_name, args, result="ok", session="s"):
    hooks = ClaudeHooks(guard, session=session)
    before = hooks.fire("PreToolUse", tool_name=tool_name, tool_input=args)
    if (decision := before.get("permissionDecision")) in ("ask", "deny"):
        return (
            None,
            None if decision == "ask" else before["permissionDecisionReason"],
            decision == "ask",
        )
    got = before.get("updatedInput", args)
    after = hooks.fire("PostToolUse", tool_name=tool_name, tool_input=got, tool_response=result)
    seen = after.get("updatedToolOutput", result)
    return got, seen if isinstance(seen, str) else json.dumps(seen), False


DRIVERS = [openai_agents, langchain, pydantic_ai, claude_agent_sdk]
