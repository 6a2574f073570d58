"""A client for the endpoint that the environment names."""

import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from toolveto import ToolvetoError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_AZURE_API_VERSION = "2024-10-21"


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
