"""What Codex needs inside `toolveto run`. Its settings name its provider and its key."""

import contextlib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolveto_coding_agents.agent import SandboxNeeds
from toolveto_common.trust_list import worktree_at

_HOSTS = ("api.openai.com", "auth.openai.com", "chatgpt.com")
_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
#: Its settings can turn the hooks off. The others hold programs, or rules that allow commands.
_READ_ONLY = ("config.toml", "agents", "hooks", "packages", "plugins", "rules")
_UNDECIDED = (
    "Codex cannot save its trust in this folder from inside the sandbox, so it skips the "
    "folder's own settings and hooks. To trust the folder, start codex here once by itself."
)


def needs(folder: Path, environ: Mapping[str, str]) -> SandboxNeeds:
    """The needs of a Codex whose own folder this is. A project's settings add none."""
    config: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):  # Codex says what is wrong with the file.
        config = tomllib.loads((folder / "config.toml").read_text("utf-8-sig"))
    providers = [each for each in _table(config, "model_providers").values() if _is_table(each)]
    keys = [each.get("env_key") for each in providers]
    keys += [name for each in providers for name in _table(each, "env_http_headers").values()]
    urls = [environ.get("OPENAI_BASE_URL"), *(each.get("base_url") for each in providers)]
    urls += [config.get("openai_base_url"), config.get("chatgpt_base_url")]
    found = SandboxNeeds(
        state=[folder],
        read_only=[folder / name for name in _READ_ONLY],
        key_variables=[*_KEYS, *(each for each in keys if isinstance(each, str))],
        hosts=[*_HOSTS, *(each for each in urls if isinstance(each, str))],
    )
    if _has_decided_on_this_folder(_table(config, "projects")):
        return found
    # It would ask, fail to write the answer, and ask again.
    place = json.dumps(str(Path.cwd()), ensure_ascii=False)
    untrusted = f'projects={{{place}={{trust_level="untrusted"}}}}'
    return found._replace(options=["-c", untrusted], notes=[_UNDECIDED])


def _has_decided_on_this_folder(projects: Mapping[str, Any]) -> bool:
    here = Path.cwd()
    top = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    main = tree.main_checkout if (tree := worktree_at(top)) else top
    return any(_table(projects, str(each)).get("trust_level") for each in (here, top, main))


def _is_table(value: object) -> bool:
    return isinstance(value, dict)


def _table(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return settings[key] if _is_table(settings.get(key)) else {}
