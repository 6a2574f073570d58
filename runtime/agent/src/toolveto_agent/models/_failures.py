"""The SDK's errors as messages that say what to do, and never hold the key."""

import re
from collections.abc import Iterator

import openai

from toolveto_agent.models.interface import ModelError

_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? (the )?(available |model's )?context (size|window|length|limit)"
    r"|input is too long|maximum model length|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_ABOUT_ATTACHMENTS = re.compile(
    r"image|vision|multi-?modal|pdf|(\b|_)file|content.{0,20}(type|string)", re.IGNORECASE
)
_ABOUT_EXTRAS = {
    "stream_options": re.compile("stream_options"),
    "include": re.compile(r"""['"`]include\b|Encrypted content is not supported"""),
}
_ABOUT_REASONING = re.compile(
    r"reasoning(?![_.](effort|summary))|thinking|encrypted|signature|extra_content|'rs_",
    re.IGNORECASE,
)
_MISSING = re.compile(r"missing|must be passed", re.IGNORECASE)
_NO_RESPONSES = re.compile(
    r"(not |un)supported (with|in|by|for) (the )?Responses|Responses API is (not|enabled only)"
    r"|OperationNotSupported|operation is unsupported|Model not supported",
    re.IGNORECASE,
)
_FILTER_CODES = (
    *("content_filter", "content_policy_violation", "image_content_policy_violation"),
    *("invalid_prompt", "bio_policy", "misalignment_policy_violation"),
)
_FIXES = {
    401: "Check the API key.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and the base URL, which usually ends in /v1.",
    429: "Wait and try again, or check the account's quota.",
}
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
# What an Azure token provider makes for each request, and the client does not keep.
_WEB_TOKEN = re.compile(r"\beyJ[\w.-]{20,}")
_HIDDEN = "[hidden]"
# A shorter key is a placeholder for a local server, and hiding it would garble the message.
_MIN_SECRET_LENGTH = 6
_MAX_DETAIL_LENGTH = 500


def is_filtered(error: openai.APIError) -> bool:
    return error.code in _FILTER_CODES


def refuses_attachments(error: openai.APIError) -> bool:
    if not isinstance(error, openai.APIStatusError):
        return "image" in str(error.code)
    # llama.cpp says so with 500, and OpenRouter with 404.
    return bool(_ABOUT_ATTACHMENTS.search(_complaint(error, 404, 415, 500)))


def refuses_api(error: openai.APIError, api: str) -> bool:
    """Whether the model or the server may need the other API."""
    if api == "chat":
        return "v1/responses" in _complaint(error, 404)
    said = _complaint(error, 404, 405)
    is_absent = getattr(error, "status_code", None) in (404, 405) and "Item with id" not in said
    return is_absent or bool(_NO_RESPONSES.search(said))


def refused_extras(error: openai.APIError) -> set[str]:
    said = _complaint(error)
    return {name for name, wording in _ABOUT_EXTRAS.items() if wording.search(said)}


def demanded_reasoning(error: openai.APIError) -> set[str]:
    """The fields of reasoning that the server misses."""
    said = _complaint(error)
    fields = {name for name in ("reasoning_content", "thought_signature") if name in said}
    return fields if _MISSING.search(said) else set()


def refuses_reasoning(error: openai.APIError) -> bool:
    is_unreadable = error.code == "invalid_encrypted_content"
    return is_unreadable or bool(_ABOUT_REASONING.search(_complaint(error, 404)))


def _complaint(error: openai.APIError, *other_statuses: int) -> str:
    """What the server said, if it refused the request for a reason other than its length."""
    said = str(error.body)
    is_refusal = getattr(error, "status_code", None) in (400, 422, *other_statuses)
    return said if is_refusal and not _TOO_LONG.search(said) else ""


def model_error(
    error: openai.APIError, client: openai.AsyncOpenAI, *, is_streaming: bool
) -> ModelError:
    """The SDK's error as a ModelError. The SDK has retried what failed before the stream began."""
    url = error.request.url
    server = f"The model's server at {url.scheme}://{url.netloc.decode()}"
    if isinstance(error, openai.APITimeoutError):
        message = f"{server} timed out. Try again, or allow a longer timeout."
        return ModelError(message, retryable=is_streaming)
    if isinstance(error, openai.APIConnectionError):
        if is_streaming:
            return ModelError(f"{server} dropped the connection. Try again.", retryable=True)
        cause = _printable(str(error.__cause__ or ""), client) or "no answer"
        return ModelError(
            f"{server} cannot be reached ({cause}). Check the base URL, and that it is running."
        )
    said = _printable(_server_message(error), client)
    status = error.status_code if isinstance(error, openai.APIStatusError) else None
    if status == 413 or _TOO_LONG.search(str(error.body)):
        return ModelError(
            f"The conversation is too long for the model: {said!r}. "
            "Set context_tokens to the size of its window, or send less.",
            is_too_long=True,
        )
    if status is None:
        return ModelError(f"{server} failed while replying: {said!r}. Try again.", retryable=True)
    fix = "Try again later." if status >= 500 else "Check what this model and server support."
    return ModelError(f"{server} answered {status}: {said!r}. {_FIXES.get(status, fix)}")


def _server_message(error: openai.APIError) -> str:
    body = error.body
    if isinstance(body, dict):
        body = body.get("message") or body.get("detail") or body
    return str(body or error.message)


def _printable(text: str, client: openai.AsyncOpenAI) -> str:
    for secret in sorted(_secrets(client), key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, _HIDDEN)
    text = _WEB_TOKEN.sub(_HIDDEN, text)
    text = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(text.split())[:_MAX_DETAIL_LENGTH]


def _secrets(client: openai.AsyncOpenAI) -> Iterator[str]:
    yield client.api_key or ""
    yield client.base_url.password
    for sent in client.auth_headers, client.default_headers, client.default_query:
        for name, value in sent.items():
            if isinstance(value, str) and _CREDENTIAL_NAME.search(name):
                yield from value.removeprefix("Bearer ").split()
