"""JSON-RPC messages as plain tables: reading one that has a single meaning, and making replies."""

import json
import re
from collections.abc import Mapping
from typing import Any, TypeGuard

from toolveto_common import json_text
from toolveto_common.results import text_block
from toolveto_common.serving.workers import in_thread

Message = dict[str, Any]
Id = str | int

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
URL_REQUIRED = -32042
#: toolveto's own, for a refused request that has no error result. Outside the reserved range.
REFUSED = -31403

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"

CALL = "tools/call"
READ = "resources/read"
PROMPT = "prompts/get"
LISTEN = "subscriptions/listen"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
CANCELLED = "notifications/cancelled"
#: The requests that bring data back, and the parameter that says which.
SUBJECTS = {CALL: "name", READ: "uri", PROMPT: "name"}

#: How much of each end of a large message is searched for its id.
EDGE_BYTES = 2048
_MAX_DEPTH = 128

_MEMBERS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_PARAMS = frozenset({"name", "uri", "arguments", "taskId"})
_SCALAR_MEMBER = rb'\s*"(?:jsonrpc|id|method)"\s*:\s*(?:"(?:[^"\\]|\\.)*"|-?[0-9]+)\s*'
_FIRST_MEMBERS = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{((?:%s,)*)" % _SCALAR_MEMBER)
_LAST_MEMBERS = re.compile(rb"((?:,%s)+)\}\s*\Z" % _SCALAR_MEMBER)


class Malformed(ValueError):
    """A message that cannot be checked. The text never quotes a value."""

    def __init__(self, cause: str, code: int = INVALID_REQUEST, sent: object = None) -> None:
        super().__init__(f"toolveto refused a message that {cause}")
        self.code = code
        table = table_of(sent)
        self.id: Id | None = table["id"] if is_id(table.get("id")) else None
        self.is_response = self.id is not None and "method" not in table

    @property
    def reply(self) -> Message:
        """The error for the sender. It has no id if the message was itself a response."""
        return failure(None if self.is_response else self.id, self.code, str(self))


class _Encoded(dict[str, Any]):
    """A message that has its bytes ready."""

    line: bytes


def parse(raw: bytes | bytearray, *, exact: bool = False) -> Message:
    """One message that every reader would understand alike. Raises only Malformed.

    With `exact`, decimals keep all their digits, as they must in what is passed on.
    """
    try:
        message = json_text.parse(raw.decode("utf-8-sig"), exact=exact)
    except UnicodeDecodeError:
        raise Malformed("is not UTF-8.", PARSE_ERROR, _guess(raw)) from None
    except json_text.JsonError as error:
        raise Malformed(str(error), PARSE_ERROR, _guess(raw)) from None
    if not isinstance(message, dict):
        raise Malformed("is not one JSON object. Send the parts of a batch one by one.")
    if raw.count(b"[") + raw.count(b"{") > _MAX_DEPTH and _is_too_deep(message):
        raise Malformed(f"is nested deeper than {_MAX_DEPTH} levels.", INVALID_REQUEST, message)
    if cause := _fault(message):
        raise Malformed(cause, INVALID_REQUEST, message)
    if message.get("method") in SUBJECTS and (cause := _subject_fault(message)):
        raise Malformed(cause, INVALID_PARAMS, message)
    return message


def outline(start: bytes | bytearray, end: bytes | bytearray) -> Message:
    """The id and the method of a message that is not parsed, if they are at its start or end."""
    first = _FIRST_MEMBERS.match(start[:EDGE_BYTES])
    last = _LAST_MEMBERS.search(end[-EDGE_BYTES:])
    members = (first[1] if first else b"", last[1] if last else b"")
    return table_of(_guess(b'{%s"":0%s}' % members))


def _guess(raw: bytes | bytearray) -> object:
    """A lax reading, good only for finding who waits for an answer."""
    if not json_text.is_light(raw):
        return outline(raw, raw)
    try:
        return json.loads(raw.decode("utf-8-sig", "replace"), strict=False, parse_int=_short_int)
    except (ValueError, RecursionError):
        return None


def _short_int(digits: str) -> int | None:
    return int(digits) if len(digits) < 100 else None


def _is_too_deep(message: Message) -> bool:
    level: list[Any] = [message]
    for _ in range(_MAX_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, (dict, list))]
    return bool(level)


def _fault(message: Message) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return 'lacks "jsonrpc": "2.0".'
    if cause := _lookalike(message, _MEMBERS):
        return cause
    kinds = [key for key in ("method", "result", "error") if key in message]
    if len(kinds) != 1:
        return "does not have exactly one of method, result and error."
    [kind] = kinds
    needs_id = kind == "result" or (kind == "method" and "id" in message)
    if (needs_id or message.get("id") is not None) and not is_id(message.get("id")):
        return "has an id that is neither text nor a whole number."
    if kind != "method":
        return None if isinstance(message[kind], dict) else f"has no object as its {kind}."
    if not isinstance(message["method"], str):
        return "has a method that is not text."
    if not isinstance(message.get("params"), dict | None):
        return "has params that are not an object."
    method = message["method"]
    if method not in SUBJECTS and method.strip().casefold() in SUBJECTS:
        return f"misspells the method {method.strip().casefold()}."
    return None


def _subject_fault(message: Message) -> str | None:
    method, params = message["method"], params_of(message)
    if "id" not in message:
        return f"is a {method} without an id."
    if not isinstance(params.get(SUBJECTS[method]), str):
        return f"is a {method} whose {SUBJECTS[method]} is not text."
    if not isinstance(params.get("arguments"), dict | None):
        return "has arguments that are not an object."
    if not json_text.is_finite(params):
        return "has a number that is not finite."
    return _lookalike(params, _PARAMS)


def _lookalike(table: Message, known: frozenset[str]) -> str | None:
    # Go's parser ignores letter case, so it could run "Name" where "name" was judged.
    for key in table.keys() - known:
        for name in known:
            if key.casefold() == name.casefold():
                return f"spells the key {name!r} in another letter case."
    return None


def encode(message: Message) -> bytes:
    """One line of ASCII, without its end. What is sent is what was read, never the raw bytes."""
    return message.line if isinstance(message, _Encoded) else json_text.dump(message).encode()


async def prepared(message: Message) -> Message:
    """The same message, which `encode` can now give at once. A large one is written in a thread."""
    if json_text.is_light(message):
        return message
    ready = _Encoded(message)
    ready.line = await in_thread(encode, message)
    return ready


def is_id(value: object) -> TypeGuard[Id]:
    return type(value) in (str, int)


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def table_of(value: object) -> Message:
    return value if isinstance(value, dict) else {}


def params_of(message: Message) -> Message:
    return message.get("params") or {}


def meta_of(message: Message) -> Message:
    return table_of(params_of(message).get("_meta"))


def trace_in(meta: object) -> dict[str, str]:
    """The W3C trace context in a request's `_meta`, for a call's `context`."""
    found = {key: table_of(meta).get(key) for key in ("traceparent", "tracestate")}
    return {key: value for key, value in found.items() if isinstance(value, str)}


def is_stateless(message: Message) -> bool:
    """Whether it is of the era that began with 2026-07-28, which has no handshake."""
    return VERSION in meta_of(message)


def with_params(message: Message, changes: Mapping[str, Any]) -> Message:
    return {**message, "params": {**params_of(message), **changes}}


def with_meta(message: Message, changes: Mapping[str, Any]) -> Message:
    return with_params(message, {"_meta": {**meta_of(message), **changes}})


def request(id: Id, method: str, params: Message) -> Message:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def cancellation(id: Id) -> Message:
    return {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": id}}


def success(id: Id, result: Message) -> Message:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def failure(id: Id | None, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}


def refusal(asked: Message, text: str) -> Message:
    """The reply that refuses a request: an error result for a tool, or else a JSON-RPC error."""
    if asked["method"] != CALL:
        return failure(asked["id"], REFUSED, text)
    result = {"resultType": "complete"} if is_stateless(asked) else {}
    return success(asked["id"], {**result, "isError": True, "content": [text_block(text)]})
