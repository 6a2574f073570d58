"""An executor's tools as an MCP server over stdio, in both eras of the protocol."""

import asyncio
import base64
import contextlib
import functools
import math
from collections.abc import Coroutine
from typing import Any, TypeVar
from urllib.parse import quote

import anyio
import attrs
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

import toolveto
from toolveto import Guard
from toolveto_common.mcp import asking, messages
from toolveto_common.mcp.listing import Listing
from toolveto_common.mcp.messages import Malformed, Message, trace_in
from toolveto_common.mcp.pipes import messages_in, open_stdio
from toolveto_common.mcp.server_options import new_session
from toolveto_common.serving.workers import off_loop
from toolveto_tools import Admission, Attachment, Executor, ReadLog, Request, Toolbox, ToolResult
from toolveto_tools._admission import resumed
from toolveto_tools._providers.builtins import Builtins
from toolveto_tools._providers.plugins import Plugins

T = TypeVar("T")
Context = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult

_OPEN_WORLD = ("bash", "webfetch", "websearch")

# A script may close stdin after its last request. A client waits two seconds before it signals.
_LAST_ANSWERS_SECONDS = 1.0
# Another process may give an idle tool a use, as by adding to a knowledge base.
_IDLE_POLL_SECONDS = 2.0


@attrs.frozen
class Client:
    """Whose calls a server takes."""

    session: str | None
    user: str | None
    namespace: str | None
    read_log: ReadLog


async def serve(guard: Guard, builtins: Builtins, plugins: Plugins, client: Client) -> None:
    """Serve one client over stdio. A session that was not named is forgotten afterwards."""
    own = client.session or new_session()
    with Toolbox(guard) as toolbox:
        executor = Executor(toolbox, providers=[builtins, plugins], cwd=builtins.root)
        await executor.discover()
        handlers = _Handlers(executor, own, client)
        server = Server[Any](
            "toolveto",
            version=toolveto.__version__,
            instructions=f"These tools work in {builtins.root}. Relative paths start there.",
            on_list_tools=handlers.list_tools,
            on_call_tool=handlers.call_tool,
            on_subscriptions_listen=ListenHandler(handlers.news),
        )
        announcing = asyncio.create_task(handlers.announce_changes())
        watching = asyncio.create_task(handlers.watch_idle_tools())
        try:
            await serve_stdio(server)
        finally:
            watching.cancel()
            announcing.cancel()
            await handlers.rounds.calls.abandon_all()
            if client.session is None:
                await guard.aforget_session(own)
            await plugins.aclose()


class _Handlers:
    """What the MCP SDK calls to list and run one client's tools."""

    def __init__(self, executor: Executor, session: str, client: Client) -> None:
        self._executor = executor
        self._guard = executor.guard
        self._session = session
        self._client = client
        self._changed = asyncio.Event()
        #: The tools that were left off the last list because they had no use.
        self._idle: set[str] = set()
        # The guard knows when a paused call has expired.
        self.rounds = asking.Rounds[Admission](math.inf)
        self.news = InMemorySubscriptionBus()
        self._listing = Listing(self._guard, self._could_run)
        #: A client of the older protocol, which hears of changes without subscribing.
        self._greeted: Context | None = None

    async def announce_changes(self) -> None:
        """Tell the client whenever the list of tools changes, until cancelled."""
        changed = self._changed
        undo = self._listing.on_change(changed.set)
        try:
            while await changed.wait():
                changed.clear()
                await self.news.publish(ToolsListChanged())
                if self._greeted:
                    await self._greeted.session.send_tool_list_changed()
        finally:
            undo()

    async def watch_idle_tools(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_POLL_SECONDS)
            await self._look_at_idle_tools()

    async def _look_at_idle_tools(self) -> None:
        if listed := self._idle:
            idle = await self._executor.toolbox.idle(self._client.namespace)
            if listed - idle:
                self._idle &= idle
                self._changed.set()

    async def list_tools(self, ctx: Context, _params: object) -> types.ListToolsResult:
        toolbox = self._executor.toolbox
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._greeted = ctx
        self._listing.show([tool.name for tool in toolbox.tools()], _capabilities_of(ctx))
        schemas = toolbox.schemas("mcp", wait=not self._elicits(ctx))
        idle = await toolbox.idle(self._client.namespace)
        self._idle = set(idle)
        useful = (each for each in schemas if each["name"] not in idle)
        return types.ListToolsResult(tools=[_definition_of(each) for each in useful])

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Reply:
        return await _cancelled_once(self._answer(ctx, params))

    async def _answer(self, ctx: Context, params: types.CallToolRequestParams) -> Reply:
        subject, guard = (params.name, params.arguments or {}), self._guard
        if params.request_state is None:
            admission = await self._admit(ctx, *subject)
        else:
            try:
                paused, admission = await self.rounds.take(subject, params.request_state)
            except asking.StaleRound as error:
                raise MCPError(types.INVALID_PARAMS, str(error)) from None
            # The params are read as they were sent, since the SDK's model is lenient about types.
            admission = resumed(admission, await asking.resume(paused, dict(ctx.params or {})))
        if admission.is_paused and (decision := admission.decision):
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                asked = await self.rounds.ask(subject, guard, decision, admission)
                return types.InputRequiredResult.model_validate(asked)
            elicit = functools.partial(_elicit, ctx)
            admission = resumed(admission, await asking.ask_until_settled(guard, decision, elicit))
        result = await self._executor.run(admission, self._client.read_log)
        if admission.tool and admission.tool.offered and admission.tool.mutates:
            await self._look_at_idle_tools()
        contents = [result.text, *(each.content for each in result.attachments)]
        return await off_loop(contents, _result_of, result)

    async def _admit(self, ctx: Context, name: str, arguments: dict[str, Any]) -> Admission:
        request = Request(
            name,
            arguments,
            id=str(ctx.request_id),
            session=self._session,
            user=self._client.user,
            namespace=self._client.namespace,
            context=trace_in(dict(ctx.meta or {})),
        )
        return await self._executor.admit(request, wait=not self._elicits(ctx))

    def _elicits(self, ctx: Context) -> bool:
        """Whether an ask goes to the client."""
        return asking.asks_the_client(self._guard, _capabilities_of(ctx))

    def _could_run(self, name: str, elicits: bool) -> bool:
        toolbox = self._executor.toolbox
        tool = toolbox.get(name)
        return tool is not None and toolbox._is_advertisable(tool, wait=not elicits)


def _capabilities_of(ctx: Context) -> object:
    declared = ctx.session.client_capabilities
    return declared and declared.model_dump(exclude_none=True)


async def _elicit(ctx: Context, params: Message) -> object:
    request = types.ElicitRequest.model_validate({"method": asking.METHOD, "params": params})
    try:
        return (await ctx.session.send_request(request, types.ElicitResult)).model_dump()
    except (MCPError, ValueError):
        return None


async def _cancelled_once(work: Coroutine[Any, Any, T]) -> T:
    """The SDK cancels every await of a handler, even those that kill a command or log its end."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])


def _definition_of(schema: dict[str, Any]) -> types.Tool:
    reads = schema["annotations"]["readOnlyHint"]
    hints = {
        "readOnlyHint": reads,
        "destructiveHint": not reads,
        "idempotentHint": reads or schema["name"] == "write",
        "openWorldHint": schema["name"] in _OPEN_WORLD,
    }
    return types.Tool.model_validate({**schema, "annotations": hints})


def _result_of(result: ToolResult) -> types.CallToolResult:
    # A file's name may hold a lone surrogate, which UTF-8 cannot.
    text = result.text.encode(errors="backslashreplace").decode()
    content = [types.TextContent(text=text), *map(_block_of, result.attachments)]
    return types.CallToolResult(content=content, is_error=result.error is not None)


def _block_of(attachment: Attachment) -> types.ContentBlock:
    data, media_type = base64.b64encode(attachment.content).decode(), attachment.media_type
    if media_type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=media_type)
    uri = f"attachment:///{quote(attachment.name or 'unnamed', safe='', errors='replace')}"
    blob = types.BlobResourceContents(uri=uri, mime_type=media_type, blob=data)
    return types.EmbeddedResource(resource=blob)


async def serve_stdio(server: Server[Any]) -> None:
    """Serve until the client leaves or a signal comes, and then cancel the open calls."""
    wire = _Wire()
    to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
    async with asyncio.TaskGroup() as group:
        group.create_task(wire.read(to_server))
        group.create_task(wire.write(from_server))
        with incoming, outgoing:
            options = server.create_initialization_options(NotificationOptions(tools_changed=True))
            await server.run(incoming, outgoing, options)


class _Wire:
    """The carrier of messages between this process's pipes and the SDK's streams.

    The SDK's own transport reads in a thread that no signal can end, and has no limit on a line.
    """

    def __init__(self) -> None:
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._send = open_stdio(self._chunks.put_nowait, self.leave, "SIGINT")
        self._unanswered: set[object] = set()
        self._settled = asyncio.Event()
        self._has_left = False

    def leave(self) -> None:
        self._has_left = True
        self._settled.set()
        self._chunks.put_nowait(b"")

    async def read(self, to_server: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with to_server:
            async for message in messages_in(self._chunks, exact=False):
                if self._has_left:
                    return
                if taken := self._take(message):
                    await to_server.send(taken)
            if self._unanswered and not self._has_left:
                self._settled.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), _LAST_ANSWERS_SECONDS)

    async def write(self, from_server: MemoryObjectReceiveStream[SessionMessage]) -> None:
        with from_server:
            async for each in from_server:
                message = each.message.model_dump(by_alias=True, exclude_unset=True)
                self._send(await messages.prepared(message))
                if "method" not in message:
                    self._settle(message.get("id"))

    def _take(self, message: Message | Malformed) -> SessionMessage | None:
        if isinstance(message, Malformed):
            self._send(message.reply)
            return None
        try:
            parsed = jsonrpc_message_adapter.validate_python(message, by_name=False)
        except ValueError:
            self._send(Malformed("is not JSON-RPC.", sent=message).reply)
            return None
        if messages.is_request(message):
            self._unanswered.add(message["id"])
        elif message.get("method") == messages.CANCELLED:
            self._settle(messages.params_of(message).get("requestId"))
        return SessionMessage(parsed)

    def _settle(self, id: object) -> None:
        if messages.is_id(id):
            self._unanswered.discard(id)
        if not self._unanswered:
            self._settled.set()
