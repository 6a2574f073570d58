"""The `stop` hook in the OpenAI Agents SDK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import Agent, AgentHooks, ModelResponse, RunContextWrapper, Usage
from agents.lifecycle import AgentHooksBase

from toolveto_frameworks._gate import Gate
from toolveto_frameworks._openai_tool import is_inside_a_tool

Run = RunContextWrapper[Any]

# What a response may hold that ends the run, since it leaves the SDK nothing to do.
_SAYING = ("message", "reasoning")


class StopHooks(AgentHooks[Any]):
    """An agent's own hooks, and after them the guard's say on whether the run may end."""

    def __init__(
        self,
        own: AgentHooks[Any] | None,
        gate: Gate,
        identity: Callable[[Agent[Any], Run], dict[str, Any]],
    ) -> None:
        self._own = own or AgentHooks()
        self._gate = gate
        self._identity = identity
        #: Why each run was sent back, until the model has been told.
        self._reasons: WeakKeyDictionary[Run, str] = WeakKeyDictionary()
        #: The runs that may end. The last hook gets a new context, which has the same usage.
        self._free: WeakValueDictionary[int, Usage] = WeakValueDictionary()
        for name in vars(AgentHooksBase).keys() - vars(StopHooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(self._own, name))

    def __getattr__(self, name: str) -> Any:
        """A program may read its own hooks' attributes from `agent.hooks`."""
        return getattr(object.__getattribute__(self, "_own"), name)

    async def on_llm_start(
        self, context: Run, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if (reason := self._reasons.pop(context, None)) is not None:
            input_items.append({"role": "user", "content": reason})
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Run, agent: Agent[Any], response: ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        is_last = response.end_turn is not False and all(i.type in _SAYING for i in response.output)
        if is_last and not is_inside_a_tool.get():
            reason = await self._gate.objection_to_stopping(self._identity(agent, context))
            if reason is None:
                self._free[id(context.usage)] = context.usage
            else:
                self._reasons[context], response.end_turn = reason, False

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        if self._free.pop(id(context.usage), None) is None and not is_inside_a_tool.get():
            # A tool's result is the output, and the model will not be called again.
            await self._gate.require_leave_to_stop(self._identity(agent, context))
        await self._own.on_end(context, agent, output)
