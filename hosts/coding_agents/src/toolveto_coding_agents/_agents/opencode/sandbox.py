"""What opencode needs inside `toolveto run`. It can use any provider, so its settings say which."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from toolveto_coding_agents.agent import SandboxNeeds

#: The host of each usual provider, by the variable that holds its key.
_PROVIDERS = {
    "ANTHROPIC_API_KEY": "api.anthropic.com",
    "OPENAI_API_KEY": "api.openai.com",
    "GEMINI_API_KEY": "generativelanguage.googleapis.com",
    "GOOGLE_GENERATIVE_AI_API_KEY": "generativelanguage.googleapis.com",
    "OPENROUTER_API_KEY": "openrouter.ai",
    "OPENCODE_API_KEY": "opencode.ai",
}
#: What it installs in any `.opencode`, even one that holds only stubs, and then loads as code.
_INSTALLED = (".gitignore", "node_modules", "package.json", "package-lock.json")
_SETTINGS = ("config.json", "opencode.json", "opencode.jsonc")
_KEY = re.compile(r'"apiKey"\s*:\s*"\{env:(\w+)\}"')
_URL = re.compile(r'"baseURL"\s*:\s*"([^"]+)"')


def needs(folder: Path, environ: Mapping[str, str]) -> SandboxNeeds:
    """The needs of an opencode whose settings are in this folder. A project's settings add none."""
    text = ""
    for name in _SETTINGS:
        with contextlib.suppress(OSError):
            text += (folder / name).read_text("utf-8", "replace")
    state = _folder(environ, "XDG_STATE_HOME", ".local/state")
    cache = _folder(environ, "XDG_CACHE_HOME", ".cache")
    return SandboxNeeds(
        read_only=[Path(".opencode", name) for name in _INSTALLED],
        state=[_data_folder(environ), state, cache],
        state_files={folder / ".gitignore": "node_modules\n"},
        key_variables=[*_PROVIDERS, *_KEY.findall(text)],
        hosts=["models.dev", *_PROVIDERS.values(), *_URL.findall(text)],
    )


def logins(environ: Mapping[str, str]) -> list[Path]:
    return [_data_folder(environ) / name for name in ("auth.json", "mcp-auth.json")]


def _data_folder(environ: Mapping[str, str]) -> Path:
    return _folder(environ, "XDG_DATA_HOME", ".local/share")


def _folder(environ: Mapping[str, str], variable: str, usual: str) -> Path:
    return Path(environ.get(variable) or Path.home() / usual, "opencode")
