"""A server that the proxy starts, and talks to over its stdin and stdout."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence

import attrs

from toolveto_common import json_text, output
from toolveto_common.mcp import framing, messages
from toolveto_common.mcp.framing import Frame, LineReader, Oversized
from toolveto_common.mcp.messages import Malformed, Message, meta_of, params_of, table_of
from toolveto_common.serving.limits import RESULT_LIMIT
from toolveto_mcp._peers import Listener
from toolveto_mcp._transports.process import Process

_TOKEN = "progressToken"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_NOT_READING = "The MCP server is not reading its input, so a message was not sent to it."


@attrs.frozen
class _Waiting:
    """A request that the server has not answered."""

    request: Message
    related: Listener
    response: asyncio.Future[Message]


class StdioServer:
    """An Upstream over stdio. It renumbers requests, since several senders share one pipe."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], shared: bool
    ) -> None:
        self._command = command
        self._environment = environment
        self._shared = shared
        self._process = Process()
        self._numbers = itertools.count(1)
        self._waiting: dict[messages.Id, _Waiting] = {}
        self._reading: asyncio.Task[None] | None = None
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def open(self, unrelated: Listener) -> None:
        await self._process.start(self._command, self._environment)
        self._reading = asyncio.create_task(self._read(unrelated))

    async def request(
        self, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        if self.ended.done():
            return messages.failure(message["id"], messages.INTERNAL_ERROR, self.ended.result())
        id = next(self._numbers)
        sent = {**message, "id": id}
        if self._shared and _TOKEN in meta_of(message):
            sent = messages.with_meta(sent, {_TOKEN: id})
        response = asyncio.get_running_loop().create_future()
        self._waiting[id] = _Waiting(message, related, response)
        try:
            await self.send(sent)
            return _for_subscriber({**await response, "id": message["id"]}, "result", message)
        except asyncio.CancelledError:
            await self.send(messages.cancellation(id))
            raise
        finally:
            del self._waiting[id]

    async def send(self, message: Message) -> None:
        if self._process.is_backed_up:
            output.say(_NOT_READING)
            if messages.is_request(message):
                self._fail([message["id"]], _NOT_READING)
        else:
            self._process.write(messages.encode(await messages.prepared(message)) + b"\n")

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        await self._process.stop()

    async def _read(self, unrelated: Listener) -> None:
        reader = LineReader(RESULT_LIMIT.sent)
        async with asyncio.TaskGroup() as group:
            while (chunk := await self._process.read()) is not None:
                for frame in reader.cut(chunk):
                    if self._may_be_overtaken(frame):
                        group.create_task(self._take(frame, unrelated))
                    else:
                        await self._take(frame, unrelated)
        status = self._process.status
        how = "closed its pipe" if status is None else f"exited with status {status}"
        self.ended.set_result(f"The MCP server {how}.")
        self._fail(list(self._waiting), self.ended.result())

    def _may_be_overtaken(self, frame: Frame) -> bool:
        """Whether a message is large, and cannot bear on the next one for the same client."""
        if isinstance(frame, Oversized) or json_text.is_light(frame):
            return False
        return self._shared or "method" not in messages.outline(frame, frame)

    async def _take(self, frame: Frame, unrelated: Listener) -> None:
        message = await framing.read(frame, RESULT_LIMIT)
        if isinstance(message, Malformed):
            await self._refuse(message)
        elif "method" in message:
            await self._route(message, unrelated)
        else:
            self._resolve(message)

    def _resolve(self, response: Message) -> None:
        # A response that nobody waits for has passed no rule, so it is dropped.
        waiting = self._find(response.get("id"))
        if waiting and not waiting.response.done():
            waiting.response.set_result(response)

    def _fail(self, ids: Sequence[messages.Id | None], text: str) -> None:
        for id in ids:
            self._resolve(messages.failure(id, messages.INTERNAL_ERROR, text))

    async def _refuse(self, error: Malformed) -> None:
        text = f"From the server, {error}"
        output.say(text)
        if isinstance(error, Oversized) and error.id is None:  # It may answer any request.
            self._fail(list(self._waiting), text)
        elif error.is_response:
            self._fail([error.id], text)
        elif error.id is not None:
            await self.send(error.reply)

    def _find(self, id: object) -> _Waiting | None:
        return self._waiting.get(id) if messages.is_id(id) else None

    async def _route(self, message: Message, unrelated: Listener) -> None:
        params = params_of(message)
        if waiting := self._find(meta_of(message).get(_SUBSCRIPTION)):
            await waiting.related(_for_subscriber(message, "params", waiting.request))
        elif self._shared and (waiting := self._find(params.get(_TOKEN))):
            token = meta_of(waiting.request).get(_TOKEN)
            await waiting.related(messages.with_params(message, {_TOKEN: token}))
        elif self._shared and message["method"] == "notifications/message":
            # A log line names no request, so it is passed on only if one alone can be meant.
            working = [
                each
                for each in self._waiting.values()
                if each.request["method"] != "subscriptions/listen"
            ]
            if len(working) == 1 and _LOG_LEVEL in meta_of(working[0].request):
                await working[0].related(message)
        else:
            await unrelated(message)


def _for_subscriber(message: Message, part: str, request: Message) -> Message:
    """A message with its subscription's id changed back to that of the client's request."""
    body = table_of(message.get(part))
    meta = table_of(body.get("_meta"))
    if _SUBSCRIPTION not in meta:
        return message
    return {**message, part: {**body, "_meta": {**meta, _SUBSCRIPTION: request["id"]}}}
