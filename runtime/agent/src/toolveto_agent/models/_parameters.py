"""The user's own fields of a request: which are allowed, and their names in each API."""

import json
from collections.abc import Mapping
from typing import Any

from toolveto import ToolvetoError

_RESERVED = {
    "model": "the model is named by a setting of its own",
    **dict.fromkeys(
        ["messages", "input", "instructions", "prompt", "conversation", "previous_response_id"],
        "the agent writes the conversation",
    ),
    **dict.fromkeys(["tools", "functions", "function_call"], "the agent offers the tools"),
    **dict.fromkeys(["stream", "stream_options", "background", "n"], "the agent streams one reply"),
}
_ONLY_IN_CHAT = frozenset(
    ("audio", "frequency_penalty", "logit_bias", "logprobs", "modalities", "prediction")
) | {"presence_penalty", "seed", "stop", "web_search_options", "data_sources"}
# Servers refuse these in a request that has no tools, such as the one for a summary.
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
# A name in Chat Completions, and the table and the key that it has in Responses.
_NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def checked(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, less any that are None. Raises ToolvetoError for one that cannot be sent."""
    for name, value in parameters.items():
        if cause := _RESERVED.get(name):
            raise ToolvetoError(f"{name!r} cannot be a model parameter, since {cause}. Remove it.")
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            raise ToolvetoError(
                f"The model parameter {name!r} cannot be sent as JSON. Use text, "
                "a finite number, true or false, or a list or table of those."
            ) from None
    return {name: value for name, value in parameters.items() if value is not None}


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets, with tables joined. The second's win, and come last so that their synonyms do."""
    joined = dict(first)
    for name, value in second.items():
        earlier = joined.pop(name, None)
        are_tables = isinstance(earlier, Mapping) and isinstance(value, Mapping)
        joined[name] = merged(earlier, value) if are_tables else value
    return joined


def need_chat(parameters: Mapping[str, Any]) -> bool:
    return not _ONLY_IN_CHAT.isdisjoint(parameters)


def token_limit(parameters: Mapping[str, Any]) -> int | None:
    limits = [value for name, value in parameters.items() if name in _TOKEN_LIMITS]
    return limits[-1] if limits and isinstance(limits[-1], int) and limits[-1] > 0 else None


def for_request(
    parameters: Mapping[str, Any], api: str, *, has_tools: bool, is_openai_or_azure: bool
) -> dict[str, Any]:
    """The parameters as the API names them. Of two names for one thing, the later wins."""
    fields: dict[str, Any] = {}
    for name, value in parameters.items():
        if name in _NEED_TOOLS and not has_tools:
            continue
        if api == "responses":
            fields = merged(fields, _in_responses(name, value))
        else:
            fields = merged(fields, _in_chat(name, value, is_openai_or_azure))
    return fields


def _in_responses(name: str, value: Any) -> dict[str, Any]:
    if name in _TOKEN_LIMITS:
        return {"max_output_tokens": value}
    if name in ("response_format", "tool_choice") and isinstance(value, Mapping):
        # Chat Completions has {"type": T, T: {…}} where Responses has {"type": T, …}.
        kind = str(value.get("type"))
        if isinstance(inner := value.get(kind), Mapping):
            value = {"type": kind, **inner}
    if name in _NESTED:
        table, key = _NESTED[name]
        return {table: {key: value}}
    return {name: value}


def _in_chat(name: str, value: Any, is_openai_or_azure: bool) -> dict[str, Any]:
    # OpenAI's reasoning models refuse `max_tokens`, and some other servers know nothing else.
    if name == "max_output_tokens" or (name == "max_tokens" and is_openai_or_azure):
        return {"max_completion_tokens": value}
    for flat in ("reasoning_effort", "verbosity"):
        table, key = _NESTED[flat]
        # A table with more in it is meant for a server that takes it whole, as OpenRouter does.
        if name == table and isinstance(value, Mapping) and value.keys() == {key}:
            return {flat: value[key]}
    return {name: value}
