"""An embedder for any endpoint that speaks OpenAI's embeddings API."""

import contextlib
import functools
import os
import time
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from toolveto_common.masking import mask_secrets
from toolveto_common.text import clip
from toolveto_knowledge._values import EmbedderUnavailable, KnowledgeError

if TYPE_CHECKING:
    import httpx2

_OPENAI_URL = "https://api.openai.com/v1"
#: The variable with an endpoint's URL, the path to add to it, and the only variable for its key.
_ENDPOINTS = (
    ("TOOLVETO_EMBEDDINGS_URL", "", "TOOLVETO_EMBEDDINGS_KEY"),
    ("OPENAI_BASE_URL", "", "OPENAI_API_KEY"),
    ("AZURE_OPENAI_ENDPOINT", "/openai/v1", "AZURE_OPENAI_API_KEY"),
)
_RETRY_SECONDS = (1, 4, 15)
_LONGEST_WAIT_SECONDS = 60
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_FIXES = {
    401: "Check the API key.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and the base URL, which usually ends in /v1.",
    429: "Wait and try again, or check the account's quota.",
}
# A shorter key is a placeholder for a local server, and hiding it would garble the message.
_MIN_SECRET_LENGTH = 6


class _Row(msgspec.Struct):
    embedding: list[float]
    index: int = 0  # Servers that are built on protocol buffers leave a zero out.


class _Answer(msgspec.Struct):
    data: list[_Row]


class OpenAIEmbedder:
    """A model at an OpenAI-compatible endpoint. A `base_url` is sent no key but `api_key`."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        batch_size: int = 32,
        timeout_seconds: float = 120,
        query_timeout_seconds: float = 5,
    ) -> None:
        if batch_size < 1:
            raise KnowledgeError(f"batch_size is {batch_size}. Give 1 or more.")
        self.name = f"openai:{model}"
        self._model, self._batch_size = model, batch_size
        self._timeout_seconds, self._query_timeout_seconds = timeout_seconds, query_timeout_seconds
        if base_url is None and api_key is None:
            base_url, api_key = _endpoint_from_environment()
        elif base_url is None:  # This is where OpenAI's own library would send the key.
            base_url = _setting("OPENAI_BASE_URL") or _OPENAI_URL
        self._url, self._server = _embeddings_url(base_url)
        self._key = (api_key or "").strip()
        # The HTTP library would refuse such a key with an error that quotes it.
        if not (self._key.isascii() and self._key.isprintable()):
            raise KnowledgeError(
                f"The API key for {self._server} has a character that no key has, such as a "
                "line break or a curly quote. Copy the key again."
            )

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> list[list[float]]:
        """One vector for each text, in order. Raises EmbedderUnavailable."""
        # OpenAI refuses an empty text, and JSON cannot carry a lone surrogate.
        texts = [text.encode(errors="replace").decode() or " " for text in texts]
        batches = (
            texts[at : at + self._batch_size] for at in range(0, len(texts), self._batch_size)
        )
        return [vector for batch in batches for vector in self._vectors(batch, is_query)]

    def _vectors(self, batch: Sequence[str], is_query: bool) -> list[list[float]]:
        response = self._post(batch, is_query)
        if not response.is_success:
            status = response.status_code
            usual = "Try again later." if status >= 500 else "Check the base URL and the model."
            said = self._without_key(response.text)
            raise self._failure(f"answered {status}: {said}", _FIXES.get(status, usual))
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            rows = msgspec.json.decode(response.content, type=_Answer).data
            rows.sort(key=lambda row: row.index)
            if [row.index for row in rows] == list(range(len(batch))):
                return [row.embedding for row in rows]
        raise self._failure("did not give one vector for each text", _FIXES[404])

    def _post(self, batch: Sequence[str], is_query: bool) -> "httpx2.Response":
        """The last answer. A query is tried once and briefly, since search can do without it."""
        import httpx2

        body = {"model": self._model, "input": batch, "encoding_format": "float"}
        seconds = self._query_timeout_seconds if is_query else self._timeout_seconds
        try:
            response = self._client.post(self._url, json=body, timeout=seconds)
            for wait in () if is_query else _RETRY_SECONDS:
                if response.status_code not in _PASSING_FAULTS:
                    break
                asked = response.headers.get("retry-after", "")
                time.sleep(min(int(asked), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else wait)
                response = self._client.post(self._url, json=body, timeout=seconds)
        except httpx2.TimeoutException:
            raise self._failure(f"gave no answer in {seconds:g} s", "Try again later.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = self._without_key(str(error)) or type(error).__name__
            fix = "Check the base URL, and that the server is running."
            raise self._failure(f"cannot be reached ({cause})", fix) from None
        return response

    @functools.cached_property
    def _client(self) -> "httpx2.Client":
        import httpx2

        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        # A redirect would take the texts to a server that nobody named.
        client = httpx2.Client(headers=headers, follow_redirects=False)
        weakref.finalize(self, client.close)
        return client

    def _without_key(self, said: str) -> str:
        if len(self._key) >= _MIN_SECRET_LENGTH:
            for spelling in (self._key, self._key.replace("/", r"\/")):
                said = said.replace(spelling, "[hidden]")
        return clip(" ".join(mask_secrets(said[:8192]).split()), 300)

    def _failure(self, cause: str, fix: str) -> EmbedderUnavailable:
        return EmbedderUnavailable(f"The embedder at {self._server} {cause}. {fix}")


def _setting(variable: str) -> str:
    """A variable's value, stripped, since an env file saved on Windows leaves a CR on each."""
    return os.environ.get(variable, "").strip()


def _endpoint_from_environment() -> tuple[str, str]:
    for url_variable, path, key_variable in _ENDPOINTS:
        if url := _setting(url_variable):
            return url.rstrip("/") + path, _setting(key_variable)
    if key := _setting("OPENAI_API_KEY"):
        return _OPENAI_URL, key
    raise KnowledgeError(
        "The embedder has no endpoint. Set OPENAI_API_KEY to use OpenAI's, or "
        "TOOLVETO_EMBEDDINGS_URL to use another."
    )


def _embeddings_url(base_url: str) -> tuple[str, str]:
    """The URL to post to, and as much of it as a message may show."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(base_url)
        is_plain = base_url.isprintable() and "@" not in base_url and not parts.query
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{base_url.rstrip('/')}/embeddings", f"{parts.scheme}://{parts.netloc}"
    raise KnowledgeError(
        "The embedder's base URL is not an http or https URL, or it has a password or a query. "
        "Write it as in http://localhost:8080/v1, and give the key apart from it."
    )
