"""What OpenAI refuses in a request, so that the scripted server can refuse it too."""

import base64
import json
import re

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_AT_THE_TOP = {"oneOf", "anyOf", "allOf", "enum", "const", "not"}
_PARTS = {
    "user": {"input_text", "input_image", "input_file"},
    "assistant": {"output_text", "refusal"},
}


class _Refused(Exception):
    pass


def fault_in(body, is_responses):
    """Why a strict server would refuse this request, or None."""
    try:
        _check_responses(body) if is_responses else _check_chat(body)
    except _Refused as refused:
        return str(refused)
    except KeyError as missing:
        return f"Missing required parameter: {missing}."
    return None


def sealed(model, item_id, following_id):
    """Encrypted reasoning, which only this model can read, and only in its place."""
    return base64.b64encode(json.dumps([model, item_id, following_id]).encode()).decode()


def _require(is_met, complaint):
    if not is_met:
        raise _Refused(complaint)


def _check_chat(body):
    for name in ("input", "instructions", "include", "text", "max_output_tokens"):
        _require(name not in body, f"Unknown parameter: {name!r}.")
    _check_tools(body, [tool["function"] for tool in body.get("tools", ())])
    open_calls = []
    for message in body["messages"]:
        if message["role"] == "tool":
            _answer(open_calls, message["tool_call_id"])
            continue
        _require(not open_calls, f"These calls have no result: {open_calls}.")
        for call in message.get("tool_calls", ()):
            _open(open_calls, call["id"], call["function"])
    _require(not open_calls, f"These calls have no result: {open_calls}.")


def _check_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    for name in body:
        known = ResponseCreateParamsStreaming.__annotations__
        _require(name in known, f"Unknown parameter: {name!r}.")
    _check_tools(body, body.get("tools", ()))
    items, open_calls = body["input"], []
    ids = [item["id"] for item in items if "id" in item]
    _require(len(ids) == len(set(ids)), "Duplicate item found.")
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if kind == "reasoning":
            _check_reasoning(body["model"], item, following)
        elif kind == "function_call":
            _require(len(item["call_id"]) <= 64, "Invalid 'call_id': string too long.")
            _open(open_calls, item["call_id"], item)
        elif kind == "function_call_output":
            _answer(open_calls, item["call_id"])
        elif not isinstance(item["content"], str):
            for part in item["content"]:
                _require(part["type"] in _PARTS[item["role"]], f"Invalid value: {part['type']!r}.")
        if item.get("role") == "user":
            _require(not open_calls, f"These calls have no result: {open_calls}.")
    _require(not open_calls, f"These calls have no result: {open_calls}.")
    has_reasoning = any(item.get("type") == "reasoning" for item in items)
    _require(has_reasoning or not ids, "An item was provided without its 'reasoning' item.")


def _check_reasoning(model, item, following):
    name = item["id"]
    _require(isinstance(item["summary"], list), "Invalid type for 'summary'.")
    _require(item.get("encrypted_content"), f"Item with id {name!r} not found.")
    _require(
        item["encrypted_content"] == sealed(model, name, following.get("id")),
        f"The encrypted content of {name!r} could not be verified, or lacks its following item.",
    )


def _check_tools(body, functions):
    _require(len(functions) <= 128, "Invalid 'tools': array too long.")
    for name in ("tool_choice", "parallel_tool_calls"):
        _require(functions or name not in body, f"{name!r} is only allowed with 'tools'.")
    for function in functions:
        name = function["name"]
        _require(_NAME.fullmatch(name), f"Invalid name for a function: {name!r}.")
        schema = function.get("parameters") or {"type": "object"}
        _require(
            schema.get("type") == "object" and _NOT_AT_THE_TOP.isdisjoint(schema),
            f"Invalid schema for function {name!r}: it must be a plain object at the top level.",
        )


def _open(open_calls, call_id, function):
    _require(call_id not in open_calls, f"Two calls have the id {call_id!r}.")
    _require(_NAME.fullmatch(function["name"]), f"The name of {call_id!r} is not valid.")
    open_calls.append(call_id)
    try:
        json.loads(function["arguments"]).keys()
    except (ValueError, AttributeError):
        raise _Refused(f"The arguments of {call_id!r} are not a JSON object.") from None


def _answer(open_calls, call_id):
    _require(call_id in open_calls, f"The result {call_id!r} answers no open call.")
    open_calls.remove(call_id)
