"""The MCP clients that `install` knows, and where each keeps its servers."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto_coding_agents._settings_file import JsonText, SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.files import is_present


@attrs.frozen(kw_only=True)
class McpClient:
    """A program that starts the MCP servers that its JSON file lists."""

    name: str
    #: Patterns for the user's files. `~/` is the home folder; others start in `_settings_folder`.
    user_files: tuple[str, ...]
    project_file: str | None = None
    #: The key of the object that holds the servers.
    key: str = "mcpServers"
    #: An editor allows comments and trailing commas, expands variables, and has server switches.
    is_editor: bool = True
    #: The `--cwd` of the user's gateway. None if the client starts servers in the open project.
    user_folder: str | None = None

    def files(self, project: Path | None) -> list["ServerFile"]:
        """The files that are present in a project, or else among the user's settings."""
        if project is None:
            paths = [path for pattern in self.user_files for path in _matching(pattern)]
            return [ServerFile(self, path, None) for path in paths]
        if self.project_file is None or not is_present(path := project / self.project_file):
            return []
        # In the home folder, the project's file is the user's.
        is_the_users = any(each.path == path for each in self.files(None))
        return [] if is_the_users else [ServerFile(self, path, project)]

    def all_files(self, project: Path) -> list["ServerFile"]:
        return [*self.files(None), *self.files(project)]


class ServerFile(NamedTuple):
    """One file in which a client keeps servers."""

    client: McpClient
    path: Path
    #: None for one of the user's files.
    project: Path | None

    @property
    def entry_name(self) -> str:
        """The gateway's name there. A project's server would hide the user's of the same name."""
        return "toolveto-project" if self.project else "toolveto"

    @property
    def options(self) -> str:
        """The words that choose this file for `install` and `uninstall`."""
        mcp = " --mcp" if self.client is CURSOR else ""
        return f"{self.client.name}{mcp}{' --project' if self.project else ''}"

    def parse(self, file: SettingsFile) -> JsonText:
        """The file's JSON. Raises InputError if the client could not read servers from it."""
        if not file.is_utf8:
            raise InputError(f"{self.path}: is not UTF-8, which the client needs. Save it as that.")
        is_editor = self.client.is_editor
        text = file.parse(allows_comments=is_editor, allows_trailing_commas=is_editor)
        if not isinstance(self.servers(text), dict):
            raise InputError(f'{self.path}: "{self.client.key}" is not an object. Repair it.')
        return text

    def servers(self, text: JsonText) -> Mapping[str, Any]:
        servers: Mapping[str, Any] = text.value.get(self.client.key, {})
        return servers


def _settings_folder() -> Path:
    """Where desktop programs keep their settings on this system."""
    variable, usual = {
        "darwin": ("", "Library/Application Support"),
        "win32": ("APPDATA", "AppData/Roaming"),
    }.get(sys.platform, ("XDG_CONFIG_HOME", ".config"))
    return Path(os.environ.get(variable) or Path.home() / usual).absolute()


def _matching(pattern: str) -> list[Path]:
    start = Path.home() if pattern.startswith("~/") else _settings_folder()
    return sorted(start.glob(pattern.removeprefix("~/")))


CURSOR = McpClient(
    name="cursor",
    user_files=("~/.cursor/mcp.json",),
    project_file=".cursor/mcp.json",
    user_folder="${workspaceFolder}",
)
_CLAUDE_DESKTOP = McpClient(
    name="claude-desktop",
    user_files=(
        "Claude/claude_desktop_config.json",
        # Windows gives a packaged app a folder of its own.
        "~/AppData/Local/Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
    ),
    is_editor=False,
    user_folder="~",
)
_VSCODE = McpClient(
    name="vscode",
    user_files=tuple(
        f"{edition}/User/{profile}mcp.json"
        for edition in ("Code", "Code - Insiders")
        for profile in ("", "profiles/*/")
    ),
    project_file=".vscode/mcp.json",
    key="servers",
)
CLIENTS = {each.name: each for each in (_CLAUDE_DESKTOP, CURSOR, _VSCODE)}
