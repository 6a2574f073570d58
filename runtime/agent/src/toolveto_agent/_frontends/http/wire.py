"""What goes over HTTP: the bodies that a client may send, and a turn as server-sent events.

Any other body is refused before a session is touched.
"""

import asyncio
import contextlib
import functools
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from toolveto_agent import Turn
from toolveto_common import json_text
from toolveto_common.serving.limits import Limit
from toolveto_common.serving.messages import read_object
from toolveto_common.serving.workers import off_loop
from toolveto_tools import Attachment, DefinitionError, Shape

T = TypeVar("T")

MAX_TURN_BYTES = 32 << 20
MAX_ANSWERS_BYTES = 1 << 20
_MAX_PROMPT_CHARS = 1_000_000
_MAX_SCHEMA_CHARS = 64_000
_MAX_IMAGES = 20
_MAX_DEPTH = 64
_SURROGATE = re.compile("[\ud800-\udfff]")
_SIGNATURES = {
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}

KEEP_ALIVE_SECONDS = 15.0


class Image(msgspec.Struct, forbid_unknown_fields=True):
    media_type: str
    #: Base64 in the body.
    data: bytes
    name: str | None = None


class NewTurn(msgspec.Struct, forbid_unknown_fields=True):
    """The body of a request that starts a turn."""

    prompt: str
    images: list[Image] = []
    output_schema: dict[str, Any] | None = None
    typed: str | None = None

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple(Attachment(each.media_type, each.data, each.name) for each in self.images)


class Answers(msgspec.Struct, forbid_unknown_fields=True):
    """The body of a request that resumes a turn."""

    answers: dict[str, Any] = {}


async def read_turn(request: Request) -> NewTurn:
    return await read_object(request, _turn_in, Limit(MAX_TURN_BYTES))


async def read_answers(request: Request) -> dict[str, Any]:
    convert = functools.partial(_shaped, Answers)
    return (await read_object(request, convert, Limit(MAX_ANSWERS_BYTES))).answers


def _turn_in(body: dict[str, Any]) -> NewTurn:
    turn = _shaped(NewTurn, body)
    if not (turn.prompt.strip() or turn.images):
        raise HTTPException(400, "prompt is empty. Say what the agent should do.")
    if len(turn.prompt) > _MAX_PROMPT_CHARS:
        raise HTTPException(413, f"prompt is over {_MAX_PROMPT_CHARS:,} characters. Shorten it.")
    _check_images(turn.images)
    if turn.output_schema is not None:
        _check_schema(turn.output_schema)
    return turn


def _shaped(shape: type[T], body: dict[str, Any]) -> T:
    _check_values(body)
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        fields = ", ".join(field.name for field in msgspec.structs.fields(shape))  # type: ignore[arg-type]
        message = f"the body does not fit ({str(error)[:200]}). Its fields are {fields}."
        raise HTTPException(400, message) from None


def _check_values(value: Any, depth: int = 0) -> None:
    """Refuse now what could not be stored or sent to a model later."""
    if depth > _MAX_DEPTH:
        raise HTTPException(400, f"the body is nested over {_MAX_DEPTH} levels deep. Flatten it.")
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise HTTPException(400, "the body has half of a surrogate pair. Send whole text.")
    elif isinstance(value, (dict, list)):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_values(each, depth + 1)


def _check_images(images: list[Image]) -> None:
    if len(images) > _MAX_IMAGES:
        raise HTTPException(413, f"there are over {_MAX_IMAGES} images. Send fewer.")
    for number, image in enumerate(images):
        if image.media_type not in _SIGNATURES:
            kinds = ", ".join(_SIGNATURES)
            raise HTTPException(400, f"images[{number}].media_type is not known. Use {kinds}.")
        if not image.data.startswith(_SIGNATURES[image.media_type]):
            raise HTTPException(
                400, f"images[{number}].data is not {image.media_type}. Send the file in base64."
            )


def _check_schema(schema: dict[str, Any]) -> None:
    if len(json_text.dump(schema)) > _MAX_SCHEMA_CHARS:
        message = f"output_schema is over {_MAX_SCHEMA_CHARS:,} characters. Shorten it."
        raise HTTPException(413, message)
    try:
        Shape(schema)
    except DefinitionError as error:
        raise HTTPException(400, f"output_schema: {str(error)[:500]}") from None


class EventStream(Response):
    """A turn as a response. Nothing is sent until it starts, so its errors can have a status."""

    def __init__(
        self, running: contextlib.AbstractAsyncContextManager[Turn], session: str, location: str
    ) -> None:
        self._running = running
        self._session = session
        self.init_headers(
            {
                "Content-Type": "text/event-stream",
                "Content-Location": location,
                # Without this header, nginx holds events back until its buffer is full.
                "X-Accel-Buffering": "no",
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._running as turn:
            client = _Client(send, turn)
            await client.send(
                {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            )
            await client.write(_frame({"type": "session", "session": self._session}))
            tasks = [asyncio.create_task(each) for each in (client.watch(receive), client.ping())]
            try:
                async for event in turn:
                    fields = event.to_json()
                    await client.write(await off_loop(fields, _frame, fields))
            finally:
                for task in tasks:
                    task.cancel()
        await client.send({"type": "http.response.body"})


class _Client:
    """The receiver of a stream. Once it has gone, its turn is cancelled and writes are dropped."""

    def __init__(self, send: Send, turn: Turn) -> None:
        self._send = send
        self._turn = turn

    async def send(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:
            self._turn.cancel()

    async def write(self, data: bytes) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": True})

    async def watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._turn.cancel()

    async def ping(self) -> None:
        """Send keep-alives, since proxies drop quiet streams and only a write finds a lost peer."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await self.write(b": keep-alive\n\n")


def _frame(event: Mapping[str, Any]) -> bytes:
    # The data is one line of ASCII, so no text in it can begin an event of its own.
    return f"event: {event['type']}\ndata: {json_text.dump(event)}\n\n".encode()
