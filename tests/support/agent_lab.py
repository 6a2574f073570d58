"""An agent with a few tools, whose model is a scripted server behind the real client."""

import asyncio

from toolveto import Guard
from toolveto_agent import Agent, Runtime, events
from toolveto_tools import Toolbox, tool


class Lab:
    def __init__(self, server):
        self.server = server
        self.ran = []
        self.is_hanging = asyncio.Event()

    def guard(self, *rules, **top_level):
        self.current = Guard.from_dict({"rules": list(rules), **top_level})
        return self.current

    def agent(self, guard=None, *tools, context_tokens=128_000, api=None, **options):
        @tool(access="read")
        async def look(name: str = ""):
            self.ran.append(f"look {name}".strip())
            return f"seen {name}" + "." * 600 * name.startswith("big")

        @tool(access="write", serial=True)
        def change(name: str = ""):
            self.ran.append(f"change {name}".strip())
            return "changed"

        @tool
        async def hang(runtime: Runtime):
            self.ran.append("hang")
            self.is_hanging.set()
            await asyncio.sleep(60)

        box = Toolbox(guard or self.guard())
        for each in (look, change, hang, *tools):
            box.register(each)
        return Agent(self.server.model(context_tokens=context_tokens, api=api), box, **options)

    @property
    def window(self):
        """The messages of the last request, less the instructions."""
        return [each for each in self.server.requests[-1]["messages"] if each["role"] != "system"]

    @property
    def results(self):
        return [each["content"] for each in self.window if each["role"] == "tool"]


class Heard(list):
    def of(self, cls):
        return [each for each in self if isinstance(each, cls)]

    @property
    def outcome(self):
        return getattr(self[-1], "outcome", None) or self[-1].code

    def answering(self, answer):
        return {each.id: answer for each in self.of(events.Interrupt)}


async def heard(turn):
    return Heard([event async for event in turn])
