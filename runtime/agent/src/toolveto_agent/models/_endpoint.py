"""Where a model is: the client that the environment describes, and whose server it reaches."""

import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from toolveto import ToolvetoError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_AZURE = "azure.ai.openai"
_AZURE_V1 = "/openai/v1"
_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn")
_FIRST_AZURE_RESPONSES = "2025-03-01"
# The names are those of OpenTelemetry's conventions.
_PROVIDERS = {
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
}


def provider_of(client: "AsyncOpenAI") -> str:
    """The provider's name. An unknown server goes by the protocol that it speaks."""
    return _AZURE if _is_azure(client) else _PROVIDERS.get(client.base_url.host, "openai")


def is_openai_or_azure(client: "AsyncOpenAI") -> bool:
    return client.base_url.host.endswith(".openai.com") or _is_azure(client)


def is_known_to_have_responses(client: "AsyncOpenAI") -> bool:
    version = str(client.default_query.get("api-version", "v1"))
    is_too_old = version[:1].isdecimal() and version < _FIRST_AZURE_RESPONSES
    return is_openai_or_azure(client) and not is_too_old


def routed(client: "AsyncOpenAI", path: str) -> str:
    """The path to post to. With a leading slash, the SDK adds a deployment, which v1 lacks."""
    return path.lstrip("/") if client.base_url.path.rstrip("/").endswith(_AZURE_V1) else path


def _is_azure(client: "AsyncOpenAI") -> bool:
    import openai

    url = client.base_url
    is_their_url = url.host.endswith(_AZURE_HOSTS) and url.path.startswith("/openai/")
    return is_their_url or isinstance(client, openai.AsyncAzureOpenAI)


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

    root, v1, _ = endpoint.partition(_AZURE_V1)
    version = setting("OPENAI_API_VERSION")
    is_dated = version[:1].isdecimal()
    # The v1 API serves every model, and takes no dated version.
    path = "/openai" if is_dated and not v1 else _AZURE_V1
    return AsyncAzureOpenAI(
        base_url=root.rstrip("/") + path,
        api_key=key,
        azure_ad_token=token or None,
        api_version="v1" if not version or (is_dated and v1) else version,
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
