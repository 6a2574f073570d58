"""A server that takes requests of both eras of the protocol, whichever it speaks itself."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Mapping

import attrs

from toolveto_common.mcp import messages
from toolveto_common.mcp.asking import RESPONSES, STATE
from toolveto_common.mcp.headers import Marks, marks_in, mirror_arguments, to_headers
from toolveto_common.mcp.messages import (
    CAPABILITIES,
    VERSION,
    Message,
    meta_of,
    params_of,
    table_of,
)
from toolveto_common.mcp.tools import definitions_in
from toolveto_mcp._peers import Listener, Upstream

STATELESS_VERSION = "2026-07-28"
CLIENT = "io.modelcontextprotocol/clientInfo"
#: Each notification of a changed list, and the key by which a stateless client subscribes to it.
CHANGES = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged"
    for kind in ("tools", "prompts", "resources")
}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_ENVELOPE = (VERSION, CAPABILITIES, CLIENT, _LOG_LEVEL)
_PROBE_SECONDS = 10.0
_RELISTEN_SECONDS = 5.0
_ANSWER_SECONDS = 3600.0
_MOST_ROUNDS = 50


@attrs.define
class _Call:
    """A stateless client's call to a server with a session, which may ask questions meanwhile."""

    response: asyncio.Task[Message]
    related: Listener
    questions: asyncio.Queue[Message] = attrs.Factory(asyncio.Queue)


class Bridge:
    """An Upstream that is greeted with `initialize`, and whose news all comes unasked.

    It lies under the relay, so a question that it translates is screened like any other.
    """

    def __init__(self, server: Upstream, *, stateless_first: bool) -> None:
        self._server = server
        self._stateless_first = stateless_first
        #: What each request to a stateless server carries. Empty if the server has a session.
        self._envelope: Message = {}
        #: Whether the server was told that it may ask questions.
        self._may_ask = False
        self._marks: dict[str, Marks] = {}
        self._numbers = itertools.count()
        self._listening: dict[str | None, asyncio.Task[None]] = {}
        self._answers: dict[object, asyncio.Future[Message]] = {}
        self._working: list[_Call] = []
        #: The calls whose clients have a question, with that question's id, by `requestState`.
        self._paused: dict[str, tuple[_Call, messages.Id]] = {}
        self.ended = server.ended

    async def open(self, unrelated: Listener) -> None:
        self._unrelated = unrelated
        await self._server.open(self._hear)

    async def close(self) -> None:
        for task in (*self._listening.values(), *(c.response for c, _ in self._paused.values())):
            task.cancel()
        await self._server.close()

    async def send(self, message: Message) -> None:
        if not self._envelope:
            await self._server.send(message)
        elif (answer := self._answers.get(message.get("id"))) and not answer.done():
            answer.set_result(message)

    async def request(
        self, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        method, is_stateless = message["method"], messages.is_stateless(message)
        if method == "initialize":
            return await self._greet(message, related)
        if self._envelope and not is_stateless:
            return await self._ask_stateless_server(message, headers, related)
        if is_stateless and not self._envelope:
            return await self._ask_session_server(message, headers, related)
        return await self._server.request(message, headers, related)

    async def _greet(self, hello: Message, related: Listener) -> Message:
        self._may_ask = bool(params_of(hello)["capabilities"])
        if self._stateless_first and (greeting := await self._discover(hello, related)):
            return greeting
        response = await self._server.request(hello, {}, related)
        return ("error" in response and await self._discover(hello, related)) or response

    async def _discover(self, hello: Message, related: Listener) -> Message | None:
        """The greeting of a server that speaks the stateless protocol."""
        params, response = params_of(hello), Message()
        envelope = {
            VERSION: STATELESS_VERSION,
            CAPABILITIES: {k: v for k, v in params["capabilities"].items() if k != "tasks"},
            CLIENT: params["clientInfo"],
        }
        probe = messages.request(hello["id"], "server/discover", {"_meta": envelope})
        with contextlib.suppress(TimeoutError):  # Some servers ignore what they do not know.
            async with asyncio.timeout(_PROBE_SECONDS):
                response = await self._server.request(probe, {}, related)
        versions = table_of(response.get("result")).get("supportedVersions")
        if not isinstance(versions, list) or STATELESS_VERSION not in versions:
            return None
        self._envelope = envelope
        self._listening[None] = asyncio.create_task(
            self._listen(dict.fromkeys(CHANGES.values(), True))
        )
        return response

    # A client with a session, and a stateless server

    async def _listen(self, wanted: Message) -> None:
        async def hear(news: Message) -> None:
            if news["method"] in (*CHANGES, "notifications/resources/updated"):
                await self._unrelated(news)

        while True:
            params = {"notifications": wanted, "_meta": self._envelope}
            asked = messages.request(f"listen-{next(self._numbers)}", messages.LISTEN, params)
            # A subscription that the server cancels gives a CancelledError here, and is renewed.
            listening = self._server.request(asked, {}, hear)
            [response] = await asyncio.gather(listening, return_exceptions=True)
            error = table_of(table_of(response).get("error"))
            if error and error.get("code") != messages.INTERNAL_ERROR:
                return
            await asyncio.sleep(_RELISTEN_SECONDS)

    async def _ask_stateless_server(
        self, asked: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        method, params = asked["method"], params_of(asked)
        if method == "logging/setLevel":
            self._envelope[_LOG_LEVEL] = params.get("level")
            return messages.success(asked["id"], {})
        if method in ("resources/subscribe", "resources/unsubscribe"):
            uri = params["uri"]
            if earlier := self._listening.pop(uri, None):
                earlier.cancel()
            if method == "resources/subscribe":
                self._listening[uri] = asyncio.create_task(
                    self._listen({"resourceSubscriptions": [uri]})
                )
            return messages.success(asked["id"], {})
        if method == messages.CALL:
            marks = self._marks.get(params["name"], {})
            mirror = mirror_arguments(marks, params.get("arguments"))
            headers = {**headers, **to_headers(mirror)}
        sent = first = messages.with_meta(asked, self._envelope)
        for _ in range(_MOST_ROUNDS):
            response = await self._server.request(sent, headers, related)
            result = table_of(response.get("result"))
            if method == "tools/list":
                for tool in definitions_in(result):
                    self._marks[tool["name"]] = marks_in(tool.get("inputSchema"))
            if result.get("resultType") != "input_required":
                return response
            answers = {}
            for key, question in table_of(result.get("inputRequests")).items():
                answer = await self._ask_client(table_of(question), related)
                if "error" in answer:
                    return {**answer, "id": asked["id"]}
                answers[key] = answer["result"]
            state = {STATE: result[STATE]} if STATE in result else {}
            sent = messages.with_params(first, {RESPONSES: answers, **state})
        text = f"The MCP server had not finished after {_MOST_ROUNDS} rounds of questions."
        return messages.failure(asked["id"], messages.INTERNAL_ERROR, text)

    async def _ask_client(self, question: Message, related: Listener) -> Message:
        id = f"question-{next(self._numbers)}"
        self._answers[id] = asyncio.get_running_loop().create_future()
        try:
            await related(
                messages.request(id, str(question.get("method")), table_of(question.get("params")))
            )
            return await self._answers[id]
        finally:
            del self._answers[id]

    # A stateless client, and a server with a session

    async def _hear(self, message: Message, call: _Call | None = None) -> None:
        # A stdio server does not say which call a question is about. Most are about the last.
        about = call or (self._working[-1] if self._working and self._may_ask else None)
        if about and "id" in message and message["method"] != "ping":
            about.questions.put_nowait(message)
        else:
            await (call.related if call else self._unrelated)(message)

    async def _ask_session_server(
        self, asked: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        params = params_of(asked)
        meta = {key: value for key, value in meta_of(asked).items() if key not in _ENVELOPE}
        sent = messages.with_params(asked, {"_meta": meta})
        headers = {name: value for name, value in headers.items() if not name.startswith("mcp-")}
        if asked["method"] not in messages.SUBJECTS:
            return _finished(asked, await self._server.request(sent, headers, related))
        if paused := self._paused.pop(str(params.get(STATE)), None):
            call, id = paused
            call.related = related
            answer = table_of(table_of(params.get(RESPONSES)).get("question"))
            await self._server.send(messages.success(id, answer))
        else:
            request = self._server.request(sent, headers, lambda message: self._hear(message, call))
            call = _Call(asyncio.create_task(request), related)
        return await self._next_round(asked, call)

    async def _next_round(self, asked: Message, call: _Call) -> Message:
        """The call's response, or the server's next question as an unfinished result."""
        asking = asyncio.create_task(call.questions.get())
        self._working.append(call)
        try:
            await asyncio.wait([call.response, asking], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            call.response.cancel()
            raise
        finally:
            self._working.remove(call)
            asking.cancel()
        if not asking.done():
            return _finished(asked, call.response.result())
        question, state = asking.result(), secrets.token_urlsafe(24)
        self._paused[state] = call, question["id"]
        asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._abandon, state)
        requests = {"question": {"method": question["method"], "params": params_of(question)}}
        result = {"resultType": "input_required", "inputRequests": requests, STATE: state}
        return messages.success(asked["id"], result)

    def _abandon(self, state: str) -> None:
        if paused := self._paused.pop(state, None):
            paused[0].response.cancel()


def _finished(asked: Message, response: Message) -> Message:
    """A response with what the stateless protocol requires of a result."""
    if "error" in response:
        return {**response, "id": asked["id"]}
    caching = UNCACHED if asked["method"] == messages.READ else {}
    return messages.success(
        asked["id"], {**caching, **response["result"], "resultType": "complete"}
    )
