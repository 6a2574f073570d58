"""An executor's tools as an MCP server, in both eras of the protocol."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

import toolveto
from toolveto import Allow, Decision, Deny, Guard
from toolveto_common.mcp import asking
from toolveto_common.mcp.peers import Caller
from toolveto_common.serving.workers import in_thread, off_loop
from toolveto_mcp._transports.connections import new_session
from toolveto_tools import Admission, Executor, Request, Toolbox
from toolveto_tools._providers.builtins import Builtins
from toolveto_tools._serving.content import definition_of, result_of
from toolveto_tools._serving.rounds import Rounds
from toolveto_tools._serving.stdio import serve_stdio

T = TypeVar("T")
Context = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult

_APPROVAL = "toolveto_approval"
_TRACE = ("traceparent", "tracestate")
_STALE = (
    "This requestState is unknown, was already used or belongs to another call. "
    "Make the call again without it."
)


async def serve(guard: Guard, builtins: Builtins, session: str | None, user: str | None) -> None:
    """Serve one client over stdio. A session that was not named is forgotten afterwards."""
    caller = Caller(session or new_session(), user)
    with Toolbox(guard) as toolbox:
        executor = Executor(toolbox, providers=[builtins], cwd=builtins.root)
        await executor.discover()
        handlers = _Handlers(executor, caller)
        server = Server[Any](
            "toolveto",
            version=toolveto.__version__,
            instructions=f"These tools work in {builtins.root}. Relative paths start there.",
            on_list_tools=handlers.list_tools,
            on_call_tool=handlers.call_tool,
        )
        try:
            await serve_stdio(server)
        finally:
            if session is None:
                await guard.aforget_session(caller.session)


class _Handlers:
    def __init__(self, executor: Executor, caller: Caller) -> None:
        self._executor = executor
        self._guard = executor.toolbox.guard
        self._caller = caller
        self._rounds = Rounds(executor)

    async def list_tools(self, ctx: Context, _params: object) -> types.ListToolsResult:
        schemas = self._executor.toolbox.schemas("mcp", wait=not self._elicits(ctx))
        return types.ListToolsResult(tools=[definition_of(each) for each in schemas])

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Reply:
        return await _cancelled_once(self._answer(ctx, params))

    async def _answer(self, ctx: Context, params: types.CallToolRequestParams) -> Reply:
        call = params.name, params.arguments or {}
        if params.request_state is None:
            admission = await self._admit(ctx, *call)
        elif paused := self._rounds.take(params.request_state, call):
            # As it was sent, since the SDK's model of it is lenient about types.
            responses = (ctx.params or {}).get("inputResponses") or {}
            answer = asking.answer_in(responses.get(_APPROVAL))
            admission = await self._executor.resume(paused, answer)
        else:
            raise MCPError(types.INVALID_PARAMS, _STALE)
        while admission.decision and admission.is_paused:
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return types.InputRequiredResult(
                    input_requests={_APPROVAL: await self._question(admission.decision)},
                    request_state=await self._rounds.begin(call, admission),
                )
            try:
                answer = await self._ask(ctx, admission.decision)
            except asyncio.CancelledError:
                await self._executor.resume(admission, Deny("The call was cancelled."))
                raise
            admission = await self._executor.resume(admission, answer)
        result = await self._executor.run(admission)
        contents = [result.text, *(each.content for each in result.attachments)]
        return await off_loop(contents, result_of, result)

    async def _admit(self, ctx: Context, name: str, arguments: dict[str, Any]) -> Admission:
        meta: dict[str, Any] = dict(ctx.meta or {})
        request = Request(
            name,
            arguments,
            id=str(ctx.request_id),
            session=self._caller.session,
            user=self._caller.user,
            context={key: meta[key] for key in _TRACE if isinstance(meta.get(key), str)},
        )
        return await self._executor.admit(request, wait=not self._elicits(ctx))

    def _elicits(self, ctx: Context) -> bool:
        """Whether an ask goes to the client."""
        declared = ctx.session.client_capabilities
        capabilities = declared and declared.model_dump(exclude_none=True)
        return self._guard.approver is None and asking.has_forms(capabilities)

    async def _question(self, decision: Decision) -> types.ElicitRequest:
        params = await in_thread(asking.question, self._guard, decision)
        return types.ElicitRequest.model_validate({"method": asking.METHOD, "params": params})

    async def _ask(self, ctx: Context, decision: Decision) -> Allow | Deny:
        question = await self._question(decision)
        seconds = asking.seconds_for(self._guard, decision)
        try:
            # A little early, while the guard still has the request and can log why it was denied.
            async with asyncio.timeout(seconds - min(seconds / 5, 1.0)):
                form = await ctx.session.send_request(question, types.ElicitResult)
        except TimeoutError:
            return Deny(f"No answer came within the {seconds:g} s timeout.")
        except (MCPError, ValueError):
            return Deny("The client could not ask the user.")
        return asking.answer_in(form.model_dump())


async def _cancelled_once(work: Coroutine[Any, Any, T]) -> T:
    """The SDK cancels every await of a handler, even those that kill a command or log its end."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])
