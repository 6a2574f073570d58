"""The prompts and calls in a conversation of OpenAI or Anthropic messages, with the results."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolveto import Call, Result, ToolError
from toolveto_common import json_text
from toolveto_common.replaying._pairing import Pairing
from toolveto_common.replaying.notes import Notes
from toolveto_common.replaying.trace import (
    PERMISSION_DENIED,
    TIME_KEYS,
    Step,
    error_of,
    is_refusal,
    name_at,
    reads_as_refusal,
    table_at,
    time_in,
)

_WITHOUT_CALLS = ("message", "reasoning", "item_reference", "mcp_list_tools", "compaction")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "result", "results", "outputs")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_SIGNS_OF_A_CALL = re.compile(
    r'"type": ?"[^"]*(tool|call)|"(arguments|args|input|command|tool_?(name|calls?))":',
    re.IGNORECASE,
)
# Programs wrap what they add to a user's message in tags such as <tool_response>.
_ADDED = re.compile(
    r"<[a-z]+[_-][\w-]+[ >].*|\A\s*(?:<[a-z]+[ >]|Observation:).*", re.DOTALL | re.I
)

_SESSION_KEYS = ("session", "session_id", "sessionId", "conversation_id", "thread_id")
_NO_RESULT = Result()


class Request(NamedTuple):
    """A model's request for a tool."""

    id: str | None
    tool: str
    #: The arguments as the model wrote them, so perhaps malformed.
    arguments: Any


class Reply(NamedTuple):
    """A tool's result."""

    id: str | None
    result: Result


class Withdrawal(NamedTuple):
    """A request that a later item repeats."""

    id: str | None


class Unknown(NamedTuple):
    """A part whose type is not known."""

    type: str
    may_be_a_call: bool = True


Part = Request | Reply | Withdrawal | Unknown


def parts_of(message: dict[str, Any]) -> Iterator[Part]:
    """The requests, replies and other parts of a message. Raises ValueError."""
    if "role" not in message:
        yield from _responses_item(message)
    elif message["role"] in ("tool", "function"):
        # Before calls had ids, a result named its function.
        call_id = name_at(message, "tool_call_id" if message["role"] == "tool" else "name")
        yield _reply(call_id, message.get("content"), failed=message.get("status") == "error")
    else:
        if isinstance(message.get("content"), list):
            yield from _anthropic_blocks(message["content"])
        yield from _chat_calls(message)


def typed_in(message: dict[str, Any], *, is_cursors: bool) -> str:
    """What a person typed in a message. Text beside a tool's result is taken for a program's."""
    if message.get("role") != "user" or message.get("tool_call_id"):
        return ""
    content = message.get("content")
    blocks: list[Any] = content if isinstance(content, list) else [content]
    if any(isinstance(b, dict) and "tool" in str(b.get("type")).lower() for b in blocks):
        return ""
    texts = [b["text"] if _is_text(b) else b for b in blocks if _is_text(b) or isinstance(b, str)]
    if is_cursors and texts and texts[-1].rstrip().endswith("</user_query>"):
        texts = [texts[-1].rpartition("<user_query>")[2].rpartition("</")[0]]
    return "\n".join(filter(None, (_ADDED.sub("", text).strip() for text in texts)))


def _chat_calls(message: dict[str, Any]) -> Iterator[Request]:
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise ValueError(f'"tool_calls" is {json_text.describe_type(calls)}. Make it a list.')
    for call in calls:
        if isinstance(call, dict) and "custom" in call:
            custom = _object(call["custom"])
            yield Request(name_at(call, "id"), _tool(custom), {"input": custom.get("input")})
        else:
            function = _object(_object(call).get("function"))
            yield Request(name_at(call, "id"), _tool(function), function.get("arguments"))
    if message.get("function_call"):
        function = _object(message["function_call"])
        yield Request(_tool(function), _tool(function), function.get("arguments"))


def _anthropic_blocks(blocks: list[Any]) -> Iterator[Part]:
    for block in blocks:
        kind = str(block.get("type")) if isinstance(block, dict) else ""
        if kind.endswith("tool_use"):
            yield Request(name_at(block, "id"), _tool(block, "server_name"), block.get("input"))
        elif kind.endswith("tool_result"):
            failed = bool(block.get("is_error"))
            yield _reply(name_at(block, "tool_use_id"), block.get("content"), failed=failed)
        elif "tool" in kind.lower():
            yield Unknown(kind)


def _responses_item(item: dict[str, Any]) -> Iterator[Part]:
    kind = str(item.get("type"))
    call_id = name_at(item, "call_id") or name_at(item, "id")
    if kind in ("function_call", "mcp_call", "mcp_approval_request"):
        yield Request(call_id, _tool(item, "server_label"), item.get("arguments"))
        if kind == "mcp_call":
            error = error_of(item.get("error"))
            yield Reply(call_id, Result(item.get("output"), error))
    elif kind == "mcp_approval_response":
        request_id = name_at(item, "approval_request_id")
        refusal = Result(error=ToolError(PERMISSION_DENIED, "Approval was refused."))
        yield Withdrawal(request_id) if item.get("approve") else Reply(request_id, refusal)
    elif kind == "custom_tool_call":
        yield Request(call_id, _tool(item), {"input": item.get("input")})
    elif kind.endswith("_call_output"):
        yield _reply(call_id, item.get("output"), failed=item.get("status") == "failed")
    elif kind.endswith("_call") and "name" not in item:
        yield from _built_in_call(item, call_id, kind.removesuffix("_call"))
    elif kind.endswith(("tool_use", "tool_result")):
        yield from _anthropic_blocks([item])
    elif kind not in _WITHOUT_CALLS:
        yield Unknown(kind, bool(_SIGNS_OF_A_CALL.search(json_text.dump(item))))


def _built_in_call(item: dict[str, Any], call_id: str | None, tool: str) -> Iterator[Part]:
    others = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    yield Request(call_id, tool, item.get("action") or item.get("operation") or others)
    if "call_id" not in item:  # The provider ran it, so no output follows.
        yield Reply(call_id, Result(item.get("results") or item.get("outputs")))


def _reply(call_id: str | None, content: Any, *, failed: bool) -> Reply:
    if isinstance(content, list) and all(map(_is_text, content)):
        content = "\n".join(block["text"] for block in content)
    if isinstance(content, str) and reads_as_refusal(content):
        return Reply(call_id, Result(error=ToolError(PERMISSION_DENIED, content)))
    return Reply(call_id, Result(error=error_of(content or True)) if failed else Result(content))


def _is_text(block: object) -> bool:
    return (
        isinstance(block, dict)
        and block.get("type") in _TEXT_BLOCKS
        and isinstance(block.get("text"), str)
    )


def _object(call: object) -> dict[str, Any]:
    if not isinstance(call, dict):
        raise ValueError('has a tool call with no "function" object. Give its name and arguments.')
    return call


def _tool(call: dict[str, Any], server_key: str = "") -> str:
    name = call.get("name")
    if not isinstance(name, str) or not name.strip():
        raise ValueError('has a tool call with no "name". Give the name of its tool.')
    server = name_at(call, server_key)
    return f"{server}:{name}" if server else name


def identity_of(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of a Call, and the `time`, that a conversation or one of its messages gives."""
    # These are other people's formats, where a key may mean something else.
    plain = {key: value for key, value in record.items() if type(value) in (str, int, float)}
    found: dict[str, Any] = {
        key: name_at(plain, key) for key in ("user", "agent", "cwd") if key in plain
    }
    for key in _SESSION_KEYS:
        if key in plain and (session := name_at(plain, key)):
            found["session"] = session
            break
    if isinstance(record.get("context"), dict):
        found["context"] = record["context"]
    if not plain.keys().isdisjoint(TIME_KEYS) and (time := time_in(plain)) is not None:
        found["time"] = time
    return found


class History:
    """One conversation, whose messages' calls go into a pairing."""

    def __init__(self, identity: dict[str, Any], pairing: Pairing, notes: Notes) -> None:
        self._identity = identity
        self._time = identity.get("time")
        self._pairing = pairing
        self._notes = notes

    def add(self, record: dict[str, Any], file: str, line: int) -> None:
        """Take the next message. Raises ValueError."""
        inner = record.get("message")
        message = inner if isinstance(inner, dict) and "role" not in record else record
        is_cursors = record.keys() == {"role", "message"}
        if isinstance(inner, dict) and is_cursors:
            message = {"role": record["role"], **inner}
        own = identity_of(record)
        wrapped = {} if message is record else identity_of(message)
        self._time = own.get("time", wrapped.get("time", self._time))
        identity = self._identity | own
        identity.pop("time", None)
        # The parallel calls of the Responses API are items of their own, one after another.
        if not str(message.get("type")).endswith("_call"):
            self._pairing.next_turn()
        if typed := typed_in(message, is_cursors=is_cursors):
            said = Step(line, Call("", **identity), _NO_RESULT, file=file, time=self._time)
            self._pairing.add_finished(said._replace(prompt=typed))
        for part in parts_of(message):
            if isinstance(part, Request):
                step = _step(part, identity, self._time, file, line)
                self._pairing.add((identity["session"], part.id), step)
            elif isinstance(part, Reply):
                key, denied = (identity["session"], part.id), is_refusal(part.result.error)
                if not self._pairing.answer(key, part.result, "data", denied=denied):
                    self._notes.add_unread(
                        f"{file}:{line}", "has a result of no call. It is skipped."
                    )
            elif isinstance(part, Withdrawal):
                self._pairing.withdraw((identity["session"], part.id))
            else:
                remark = f'has the unknown type "{part.type[:40]}". It is skipped.'
                note = self._notes.add_unread if part.may_be_a_call else self._notes.add
                note(f"{file}:{line}", remark)


def _step(request: Request, identity: dict[str, Any], time: object, file: str, line: int) -> Step:
    """The step for a request. Broken arguments are the call's fault, and no error in the file."""
    try:
        args, fault = table_at({"arguments": request.arguments}, "arguments"), ""
    except ValueError:
        args, fault = None, f"The arguments are malformed: {_flaw(request.arguments)}"
    call = Call(request.tool, args, id=request.id, **identity)
    return Step(
        line, call, _NO_RESULT, bool(fault), file, fault, False, time, "nothing", source="messages"
    )


def _flaw(arguments: Any) -> str:
    try:
        value = json_text.parse(arguments) if isinstance(arguments, str) else arguments
    except json_text.NotJson as error:
        return f"their text {error}"
    except json_text.JsonError:
        return "they repeat a key, or are past a limit."
    return f"they are {json_text.describe_type(value)}, not an object."
