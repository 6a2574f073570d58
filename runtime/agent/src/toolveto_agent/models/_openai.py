"""A model behind any endpoint that speaks OpenAI's Chat Completions, and its settings."""

import functools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

import msgspec

from toolveto import ToolvetoError
from toolveto_agent.models._reply import FILTERED, ReplyReader
from toolveto_agent.models._request import (
    AttachmentSupport,
    request_body,
    with_schema_in_words,
    without_lone_surrogates,
)
from toolveto_agent.models.interface import Delta, ModelError, Prompt, Reply

if TYPE_CHECKING:
    from openai import AsyncOpenAI, AsyncStream

_DEFAULT_CONTEXT_TOKENS = 128_000

_AZURE_API_VERSION = "2024-10-21"


class OpenAIModel:
    """A model behind `client`, or else behind the endpoint that the environment names.

    `images` and `pdfs` say whether the model takes them. Left as None, they are sent until the
    server refuses them. `parameters` join each request, as in {"temperature": 0}.
    """

    def __init__(
        self,
        name: str,
        client: "AsyncOpenAI | None" = None,
        *,
        context_tokens: int = _DEFAULT_CONTEXT_TOKENS,
        images: bool | None = None,
        pdfs: bool | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.context_tokens = context_tokens
        self._owns_client = client is None
        self._client = client_from_env() if client is None else client
        self._media = AttachmentSupport(images, pdfs)
        self._parameters = {"stream_options": {"include_usage": True}, **(parameters or {})}

    @classmethod
    def from_env(cls, name: str | None = None, **options: Any) -> Self:
        """The model `name`, or else the one in OPENAI_MODEL. `options` are the constructor's."""
        name = name or setting("OPENAI_MODEL")
        if not name:
            raise ToolvetoError(
                "No model is named. Set OPENAI_MODEL to its name, or on Azure to its deployment's."
            )
        options.setdefault("context_tokens", _context_tokens_from_env())
        return cls(name, **options)

    async def stream(self, prompt: Prompt) -> AsyncGenerator[Delta | Reply, None]:
        import openai

        from toolveto_agent.models._failures import is_filtered, model_error

        reader = ReplyReader()
        chunks = failure = None
        try:
            chunks = await self._open(prompt)
            async with chunks:
                async for chunk in chunks:
                    for delta in reader.read(chunk):
                        yield delta
        except openai.APIError as error:
            if is_filtered(error):
                yield Reply(FILTERED, finish="refusal")
                return
            # A connection that breaks after the finish reason loses only the token counts.
            if not (reader.is_finished and isinstance(error, openai.APIConnectionError)):
                failure = model_error(error, self._client, is_streaming=chunks is not None)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            failure = _unreadable(error, is_streaming=chunks is not None)
        # Raising out here avoids chaining to the SDK's error, which may quote the key.
        if failure:
            raise failure
        yield reader.reply()

    async def aclose(self) -> None:
        """Close the client, unless it was given."""
        if self._owns_client:
            await self._client.close()

    async def _open(self, prompt: Prompt) -> "AsyncStream[object]":
        """Begin the stream, asking again without any extra that the server refuses."""
        import openai

        from toolveto_agent.models._failures import refuses_attachments, refuses_stream_options

        if not _is_openai_or_azure(self._client):
            prompt = with_schema_in_words(prompt)
        wanted = shown = self._media.to_show(prompt)
        parameters = self._parameters
        while True:
            body = {**parameters, **request_body(prompt, shown), "model": self.name, "stream": True}
            try:
                chunks = await _post(self._client, body)
            except openai.APIStatusError as error:
                if "stream_options" in parameters and refuses_stream_options(error):
                    parameters = dict(parameters)
                    del parameters["stream_options"]
                elif (doubtful := self._media.most_doubtful(shown)) and refuses_attachments(error):
                    shown = shown - doubtful
                else:
                    raise
            else:
                self._parameters = parameters
                self._media.remember_refused(wanted - shown)
                return chunks


def _is_openai_or_azure(client: "AsyncOpenAI") -> bool:
    import openai

    is_their_host = client.base_url.host.endswith((".openai.com", ".openai.azure.com"))
    return is_their_host or isinstance(client, openai.AsyncAzureOpenAI)


async def _post(client: "AsyncOpenAI", body: dict[str, Any]) -> "AsyncStream[object]":
    import openai

    # chat.completions.create() walks every message against its type hints on each request.
    # post() skips that, and keeps the SDK's authentication, retries and Azure routing.
    post: Callable[..., Awaitable[AsyncStream[object]]] = functools.partial(
        client.post,
        "/chat/completions",
        cast_to=object,
        # Without this option, the SDK may send OPENAI_ADMIN_KEY.
        options={"security": {"bearer_auth": True}},
        stream=True,
        stream_cls=openai.AsyncStream[object],
    )
    try:
        return await post(body=body)
    except UnicodeEncodeError:
        return await post(body=without_lone_surrogates(body))


def _unreadable(error: Exception, *, is_streaming: bool) -> ModelError:
    kind = type(error).__name__
    if is_streaming:
        return ModelError(
            f"The model's server sent something that is not a Chat Completions chunk ({kind}). "
            "Try again, and if it goes on, check the base URL.",
            retryable=True,
        )
    return ModelError(
        f"The request to the model cannot be written ({kind}). "
        "Check that the tools' schemas and the model's parameters are valid JSON."
    )


def _context_tokens_from_env() -> int:
    written = setting("OPENAI_CONTEXT_TOKENS") or str(_DEFAULT_CONTEXT_TOKENS)
    if not written.isdecimal() or int(written) == 0:
        raise ToolvetoError(
            f"OPENAI_CONTEXT_TOKENS is {written!r}, which is not a number of tokens. "
            "Set it to the size of the model's window, such as 32768."
        )
    return int(written)


def setting(variable: str) -> str:
    """A variable's value, stripped, since an env file saved on Windows leaves a CR on each."""
    return os.environ.get(variable, "").strip()


def client_from_env() -> "AsyncOpenAI":
    base_url = _url("OPENAI_BASE_URL")
    if not base_url and (endpoint := _url("AZURE_OPENAI_ENDPOINT")):
        return _azure_client(endpoint)
    key = _key("OPENAI_API_KEY")
    if not key:
        raise ToolvetoError(
            "OPENAI_API_KEY is not set, so there is no model to talk to. Set it to your key, "
            "or to any word if OPENAI_BASE_URL names a server that needs none."
        )
    from openai import AsyncOpenAI

    return AsyncOpenAI(api_key=key, base_url=base_url or "https://api.openai.com/v1")


def _azure_client(endpoint: str) -> "AsyncOpenAI":
    token = _key("AZURE_OPENAI_AD_TOKEN")
    key = None if token else _key("AZURE_OPENAI_API_KEY")
    if not (token or key):
        raise ToolvetoError(
            "AZURE_OPENAI_ENDPOINT is set, but there is no key for it. "
            "Set AZURE_OPENAI_API_KEY or AZURE_OPENAI_AD_TOKEN."
        )
    from openai import AsyncAzureOpenAI

    return AsyncAzureOpenAI(
        azure_endpoint=endpoint,
        api_key=key,
        azure_ad_token=token or None,
        api_version=setting("OPENAI_API_VERSION") or _AZURE_API_VERSION,
    )


def _key(variable: str) -> str:
    key = setting(variable)
    # The HTTP library would refuse such a key with an error that quotes it.
    if not (key.isascii() and key.isprintable()):
        raise ToolvetoError(
            f"{variable} has a character that cannot be in a key, such as a line break "
            "or a curly quote. Copy the key again."
        )
    return key


def _url(variable: str) -> str:
    url = setting(variable)
    if url and not _is_http_url(url):
        raise ToolvetoError(
            f"{variable} is not an http or https URL. Write it as in http://localhost:8080/v1."
        )
    return url


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and url.isprintable()
