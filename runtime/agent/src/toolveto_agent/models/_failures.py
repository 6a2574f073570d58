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
    r"image|vision|multi-?modal|pdf|\bfile|content.{0,20}(type|string)", re.IGNORECASE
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
    return error.code in ("content_filter", "content_policy_violation")


def refuses_attachments(error: openai.APIStatusError) -> bool:
    # llama.cpp says so with 500, and OpenRouter with 404.
    if error.status_code not in (400, 404, 415, 422, 500) or is_filtered(error):
        return False
    said = str(error.body)
    return bool(_ABOUT_ATTACHMENTS.search(said)) and not _TOO_LONG.search(said)


def refuses_stream_options(error: openai.APIStatusError) -> bool:
    return error.status_code in (400, 422) and "stream_options" in str(error.body)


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
