"""A model behind any endpoint that speaks OpenAI's Responses or Chat Completions API."""

import contextlib
import functools
import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import attrs
import msgspec

from toolveto import ToolvetoError
from toolveto_agent.models import _endpoint, _parameters
from toolveto_agent.models._chat import CHAT, add_stand_ins
from toolveto_agent.models._endpoint import client_from_env, setting
from toolveto_agent.models._offer import Offer
from toolveto_agent.models._reply import FILTERED, ReplyReader, ReportedFailure
from toolveto_agent.models._request import (
    Api,
    AttachmentSupport,
    Json,
    with_schema_in_words,
    without_lone_surrogates,
)
from toolveto_agent.models._responses import RESPONSES
from toolveto_agent.models.interface import Delta, ModelError, Prompt, Reply, Thought
from toolveto_tools import Attachment

if TYPE_CHECKING:
    from openai import APIError, AsyncOpenAI, AsyncStream

_DEFAULT_CONTEXT_TOKENS = 128_000
_MAX_REFUSED_THOUGHTS = 4096
_APIS = {api.name: api for api in (RESPONSES, CHAT)}


@attrs.frozen
class _Manner:
    """How a server wants to be asked, as far as its refusals have shown."""

    api: Api
    refused_extras: frozenset[str] = frozenset()
    #: Fields of reasoning that it wants even where none was kept.
    demanded: frozenset[str] = frozenset()
    #: Hashes. One that it cannot read, as after a change of account, does not rule out new ones.
    refused_thoughts: frozenset[int] = frozenset()


@attrs.define
class _Attempt:
    """One prompt's way to the server, which changes each time that the server refuses it."""

    prompt: Prompt
    manner: _Manner
    shown: set[Attachment]
    #: The refusal that led to the other API.
    first_refusal: "APIError | None" = None
    is_streaming: bool = False
    has_spoken: bool = False


class OpenAIModel:
    """A model behind `client`, or else behind the endpoint that the environment names.

    `api` left as None is Responses for OpenAI and Azure, and otherwise Chat Completions.
    `images` and `pdfs` say whether the model takes them. Left as None, they are sent until the
    server refuses them. `parameters` join each request, as in {"temperature": 0}.
    """

    def __init__(
        self,
        name: str,
        client: "AsyncOpenAI | None" = None,
        *,
        api: Literal["responses", "chat"] | None = None,
        context_tokens: int = _DEFAULT_CONTEXT_TOKENS,
        images: bool | None = None,
        pdfs: bool | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if api is not None and api not in _APIS:
            raise ToolvetoError(f'There is no API named {api!r}. Use "responses" or "chat".')
        self._parameters = _parameters.checked(parameters or {})
        self.name = name
        self.context_tokens = context_tokens
        self._owns_client = client is None
        self._client = client_from_env() if client is None else client
        #: Who serves it, for telemetry.
        self.provider = _endpoint.provider_of(self._client)
        self._is_openai_or_azure = _endpoint.is_openai_or_azure(self._client)
        self._media = AttachmentSupport(images, pdfs)
        self._may_change_api = api is None
        self._manner = _Manner(_APIS[api] if api else self._likely_api())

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

        from toolveto_agent.models._failures import is_filtered, model_error, refuses_api

        offer = Offer(prompt.tools)
        prompt = offer.put_into(prompt)
        wanted = self._media.to_show(prompt)
        attempt, failure = _Attempt(prompt, self._manner, wanted), None
        while True:
            api = attempt.manner.api
            reader = api.reader(self._source(api))
            try:
                async with contextlib.aclosing(self._deltas(attempt, reader)) as deltas:
                    async for delta in deltas:
                        attempt.has_spoken = True
                        yield delta
            except openai.APIError as error:
                if is_filtered(error):
                    yield Reply(FILTERED, finish="refusal")
                    return
                # A connection that breaks after the finish reason loses only the token counts.
                if reader.is_finished and isinstance(error, openai.APIConnectionError):
                    break
                if not attempt.has_spoken and self._give_way(attempt, error):
                    continue
                cause = (refuses_api(error, api.name) and attempt.first_refusal) or error
                failure = model_error(cause, self._client, is_streaming=attempt.is_streaming)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                failure = _unreadable(error, is_streaming=attempt.is_streaming)
            break
        # Raising out here avoids chaining to the SDK's error, which may quote the key.
        if failure:
            raise failure
        self._manner = attempt.manner
        self._media.remember_refused(wanted - attempt.shown)
        reply = reader.reply()
        yield (
            Reply(reply.text, (), "length", reply.usage)
            if self._is_cut(reply)
            else offer.read(reply)
        )

    async def aclose(self) -> None:
        """Close the client, unless it was given."""
        if self._owns_client:
            await self._client.close()

    def _likely_api(self) -> Api:
        has_responses = _endpoint.is_known_to_have_responses(self._client)
        return RESPONSES if has_responses and not _parameters.need_chat(self._parameters) else CHAT

    def _is_cut(self, reply: Reply) -> bool:
        """Whether a reply used all its tokens, which llama.cpp's Responses reports as complete."""
        if self._is_openai_or_azure or self._manner.api is CHAT or reply.finish != "stop":
            return False
        limit = _parameters.token_limit(self._parameters)
        return limit is not None and reply.usage.output_tokens >= limit

    def _source(self, api: Api) -> str:
        """What marks a thought as this model's. It is a digest, since a URL may hold a password."""
        whose = ascii((api.name, str(self._client.base_url), self.name))
        return hashlib.sha256(whose.encode()).hexdigest()[:16]

    async def _deltas(self, attempt: _Attempt, reader: ReplyReader) -> AsyncGenerator[Delta, None]:
        import openai

        attempt.is_streaming = False
        events = await _post(self._client, attempt.manner.api.path, self._body(attempt))
        attempt.is_streaming = True
        async with events:
            try:
                async for event in events:
                    for delta in reader.read(event):
                        yield delta
            except ReportedFailure as failure:
                request = events.response.request
                raise openai.APIError("No cause was given.", request, body=failure.body) from None

    def _body(self, attempt: _Attempt) -> Json:
        prompt, manner, api = attempt.prompt, attempt.manner, attempt.manner.api
        # On servers such as llama.cpp's, a format bars tools, and Responses ignores a format.
        if not self._is_openai_or_azure and (prompt.tools or api is RESPONSES):
            prompt = with_schema_in_words(prompt)
        thoughts = self._thoughts_to_send(attempt)
        entries = [
            attrs.evolve(each, thought=None)
            if each.thought and each.thought not in thoughts
            else each
            for each in prompt.entries
        ]
        own = api.body(attrs.evolve(prompt, entries=entries), attempt.shown)
        add_stand_ins(own, manner.demanded)
        extras = {name: api.extras[name] for name in api.extras.keys() - manner.refused_extras}
        parameters = _parameters.for_request(
            self._parameters,
            api.name,
            has_tools=bool(prompt.tools),
            is_openai_or_azure=self._is_openai_or_azure,
        )
        # Both may have `text`, which holds the verbosity and the format.
        if "text" in own and isinstance(parameters.get("text"), Mapping):
            own["text"] = {**parameters["text"], **own["text"]}
        return {**extras, **parameters, **own, "model": self.name, "stream": True}

    def _thoughts_to_send(self, attempt: _Attempt) -> set[Thought]:
        source, refused = self._source(attempt.manner.api), attempt.manner.refused_thoughts
        thoughts = (entry.thought for entry in attempt.prompt.entries if entry.thought)
        return {each for each in thoughts if each.source == source and hash(each) not in refused}

    def _give_way(self, attempt: _Attempt, error: "APIError") -> bool:
        """Change the attempt so that it avoids what the server refused. False if nothing would."""
        from toolveto_agent.models import _failures

        manner, api = attempt.manner, attempt.manner.api
        if _failures.refuses_api(error, api.name) and self._may_change_api:
            if attempt.first_refusal:
                return False
            attempt.first_refusal = error
            manner = _Manner(CHAT if api is RESPONSES else RESPONSES)
        elif extras := _failures.refused_extras(error) & api.extras.keys() - manner.refused_extras:
            manner = attrs.evolve(manner, refused_extras=manner.refused_extras | extras)
        elif fields := _failures.demanded_reasoning(error) - manner.demanded:
            manner = attrs.evolve(manner, demanded=manner.demanded | fields)
        elif _failures.refuses_reasoning(error) and (thoughts := self._thoughts_to_send(attempt)):
            earlier = manner.refused_thoughts
            if len(earlier) > _MAX_REFUSED_THOUGHTS:
                present = (hash(entry.thought) for entry in attempt.prompt.entries)
                earlier = earlier.intersection(present)
            manner = attrs.evolve(manner, refused_thoughts=earlier.union(map(hash, thoughts)))
        elif _failures.refuses_attachments(error) and (
            doubtful := self._media.most_doubtful(attempt.shown)
        ):
            attempt.shown = attempt.shown - doubtful
        else:
            return False
        attempt.manner = manner
        return True


async def _post(client: "AsyncOpenAI", path: str, body: Json) -> "AsyncStream[object]":
    import openai

    # The SDK's create() walks every message against its type hints on each request.
    # post() skips that, and keeps the SDK's authentication, retries and Azure routing.
    post: Callable[..., Awaitable[AsyncStream[object]]] = functools.partial(
        client.post,
        _endpoint.routed(client, path),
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
            f"The model's server sent something that is not part of a reply ({kind}). "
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
