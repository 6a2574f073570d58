"""A server that the proxy starts, and talks to over its stdin and stdout."""

import asyncio
import contextlib
import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, cast

import attrs

from toolveto_common import json_text, output
from toolveto_common.errors import InputError
from toolveto_common.mcp import framing, messages
from toolveto_common.mcp.framing import Frame, LineReader, Oversized
from toolveto_common.mcp.messages import Malformed, Message, meta_of, params_of, table_of
from toolveto_common.pending import MOST_BYTES
from toolveto_common.serving.limits import RESULT_LIMIT
from toolveto_common.threaded import in_thread
from toolveto_mcp._peers import Listener

_TOKEN = "progressToken"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_NOT_READING = "The MCP server is not reading its input, so a message was not sent to it."

# These waits add up to less than the two seconds that clients give the proxy itself.
_LEAVING_SECONDS = 1.0
_TERMINATING_SECONDS = 0.5
_LAST_OUTPUT_SECONDS = 0.2
# A chunk is 256 KiB at most. With this many unread, the process has to wait.
_MOST_CHUNKS = 64
# The watchdog kills the server when its own input closes, which even SIGKILL of the proxy causes.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"'


class Launch(Protocol):
    """A sandbox that is ready to be spawned."""

    argv: list[str]
    fault: str | None

    def signal(self, number: int) -> None: ...


#: A function that prepares a sandbox, given a server's command, environment and folder.
Confine = Callable[
    [Sequence[str], Mapping[str, str], str | None], contextlib.AbstractContextManager[Launch]
]


@attrs.define
class _Waiting:
    """A request that the server has not answered."""

    request: Message
    related: Listener
    response: asyncio.Future[Message]
    #: False once the server has cancelled it.
    is_open: bool = True


class StdioServer:
    """An Upstream over stdio. It renumbers requests, since several senders share one pipe."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        shared: bool,
        cwd: str | None = None,
        confine: Confine | None = None,
    ) -> None:
        self._cwd = cwd
        self._command = command
        self._environment = environment
        self._shared = shared
        self._process = Process(confine)
        self._numbers = itertools.count(1)
        self._waiting: dict[messages.Id, _Waiting] = {}
        self._reading: asyncio.Task[None] | None = None
        #: Whether it is of the stateless era, in which a server cancels only subscriptions.
        self._is_stateless = False
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def open(self, unrelated: Listener) -> None:
        await self._process.start(self._command, self._environment, self._cwd)
        self._reading = asyncio.create_task(self._read(unrelated))

    async def request(
        self, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        if self.ended.done():
            return messages.failure(message["id"], messages.INTERNAL_ERROR, self.ended.result())
        id = next(self._numbers)
        self._is_stateless = messages.is_stateless(message)
        sent = {**message, "id": id}
        if self._shared and _TOKEN in meta_of(message):
            sent = messages.with_meta(sent, {_TOKEN: id})
        response = asyncio.get_running_loop().create_future()
        self._waiting[id] = _Waiting(message, related, response)
        try:
            await self.send(sent)
            return _for_subscriber({**await response, "id": message["id"]}, "result", message)
        except asyncio.CancelledError:
            if self._waiting[id].is_open:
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
        if fault := self._process.fault:
            how = f"was ended by its sandbox: {fault.removesuffix('.')}"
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
        if self._is_stateless and message["method"] == messages.CANCELLED:
            await self._end_subscription(message)
        elif waiting := self._find(meta_of(message).get(messages.SUBSCRIPTION)):
            await waiting.related(_for_subscriber(message, "params", waiting.request))
        elif self._shared and (waiting := self._find(params.get(_TOKEN))):
            token = meta_of(waiting.request).get(_TOKEN)
            await waiting.related(messages.with_params(message, {_TOKEN: token}))
        elif self._shared and message["method"] == "notifications/message":
            # A log line names no request, so it is passed on only if one alone can be meant.
            working = [
                each for each in self._waiting.values() if each.request["method"] != messages.LISTEN
            ]
            if len(working) == 1 and _LOG_LEVEL in meta_of(working[0].request):
                await working[0].related(message)
        else:
            await unrelated(message)

    async def _end_subscription(self, cancellation: Message) -> None:
        waiting = self._find(params_of(cancellation).get("requestId"))
        if waiting and waiting.request["method"] == messages.LISTEN:
            own = messages.with_params(cancellation, {"requestId": waiting.request["id"]})
            await waiting.related(_for_subscriber(own, "params", waiting.request))
            waiting.is_open = False
            waiting.response.cancel()


def _for_subscriber(message: Message, part: str, request: Message) -> Message:
    """A message with its subscription's id changed back to that of the client's request."""
    body = table_of(message.get(part))
    meta = table_of(body.get("_meta"))
    if messages.SUBSCRIPTION not in meta:
        return message
    return {**message, part: {**body, "_meta": {**meta, messages.SUBSCRIPTION: request["id"]}}}


class Process(asyncio.SubprocessProtocol):
    """A server's process, with bounded buffers. Neither it nor its children outlive the proxy."""

    def __init__(self, confine: Confine | None = None) -> None:
        self._confine = confine
        self._sandbox = contextlib.AsyncExitStack()
        self._launch: Launch | None = None
        self._output: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._exited = asyncio.Event()
        self._transport: asyncio.SubprocessTransport | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None

    async def start(
        self, command: Sequence[str], environment: Mapping[str, str], cwd: str | None
    ) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if self._confine:
                preparing = in_thread(self._confine(command, environment, cwd))
                self._launch = await stack.enter_async_context(preparing)
                command, environment = self._launch.argv, {}
            try:
                await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    *command,
                    stderr=None,
                    env=environment,
                    cwd=cwd,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"cannot start {command[0]}: {error.strerror or error}.") from None
            self._sandbox = stack.pop_all()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        with contextlib.suppress(FileNotFoundError):  # Windows, or an image with no shell.
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(self._transport.get_pid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._output.put_nowait(data)
        if self._output.qsize() >= _MOST_CHUNKS and not self._exited.is_set():
            self._stdout.pause_reading()

    async def read(self) -> bytes | None:
        """The next of what it writes to stdout, or None at the end."""
        if self._output.empty():
            self._stdout.resume_reading()
        return await self._output.get()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._end_output()

    def process_exited(self) -> None:
        self._exited.set()
        self._stdout.resume_reading()
        self._end_output()  # A child of its own may still hold the pipe.

    def _end_output(self) -> None:
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_SECONDS, self._output.put_nowait, None)

    @property
    def status(self) -> int | None:
        return self._transport.get_returncode() if self._transport else None

    @property
    def fault(self) -> str | None:
        """Why its sandbox could not go on, if it could not."""
        return self._launch.fault if self._launch else None

    def write(self, data: bytes) -> None:
        if (stdin := self._stdin) and not stdin.is_closing():
            stdin.write(data)

    @property
    def is_backed_up(self) -> bool:
        """Whether so much waits for it to read that no more should be written."""
        return (stdin := self._stdin) is not None and stdin.get_write_buffer_size() > MOST_BYTES

    @property
    def _stdout(self) -> asyncio.ReadTransport:
        assert self._transport is not None
        return cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1))

    @property
    def _stdin(self) -> asyncio.WriteTransport | None:
        pipe = self._transport.get_pipe_transport(0) if self._transport else None
        return cast(asyncio.WriteTransport | None, pipe)

    async def stop(self) -> None:
        """Close its input, then ask it to end, then kill all that is left."""
        if self._transport is None:
            return
        pid = self._transport.get_pid()
        try:
            if stdin := self._stdin:
                stdin.close()
            if not await self._exits_within(_LEAVING_SECONDS):
                if self._launch:  # A signal to bubblewrap itself would kill the server outright.
                    self._launch.signal(signal.SIGTERM)
                else:
                    _end_tree(pid, force=False)
                await self._exits_within(_TERMINATING_SECONDS)
        finally:
            _end_tree(pid, force=True)
            if self._watchdog:
                self._watchdog.kill()
                self._watchdog.communicate()
            async with self._sandbox:
                await self._exits_within(_TERMINATING_SECONDS)
                self._transport.close()

    async def _exits_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), seconds)
        return self._exited.is_set()


def _end_tree(pid: int, *, force: bool) -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(pid, signal.SIGKILL if force else signal.SIGTERM)
        elif not force:  # Windows can find a tree only while its root lives.
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
