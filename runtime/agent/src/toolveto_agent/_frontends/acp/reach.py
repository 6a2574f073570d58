"""The folders and MCP servers that a client may choose."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import attrs
from acp import schema

from toolveto import ToolvetoError
from toolveto_agent._frontends.acp.errors import invalid
from toolveto_tools import McpServer

ServerSettings = (
    schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer
)


@attrs.frozen
class Reach:
    """The default is for the editor that started this process, which could do anything anyway."""

    #: The one folder that is always allowed, or None for any. A folder within it is not, since
    #: it could have another policy, and would move the root from which rules read paths.
    home: Path | None = None
    #: These too, and all that is within them.
    trees: tuple[Path, ...] = ()
    allows_mcp: bool = True

    def folder(self, cwd: str) -> Path:
        if "\0" in cwd or not Path(cwd).is_absolute():
            raise invalid(f"the cwd {cwd!r} is not an absolute path. Give the folder's full path.")
        # Not on the disk before it is allowed: on Windows, even resolving may call another host.
        if self.home is not None and cwd.startswith(("\\\\", "//")):
            self._require_allowed(Path(os.path.normpath(cwd)), cwd)
        folder = Path(os.path.realpath(cwd))
        self._require_allowed(folder, cwd)
        if not folder.is_dir():
            raise invalid(f"the cwd {cwd!r} is not a folder on the agent's machine. Give one.")
        return folder

    def servers(self, settings: Sequence[ServerSettings], folder: Path) -> list[McpServer]:
        if settings and not self.allows_mcp:
            raise invalid(
                "this server starts and calls no MCP server that a client names. Send none, "
                "or have its operator configure them or pass --allow-client-mcp."
            )
        servers = [_server(each, folder) for each in settings]
        names = [each.name for each in servers]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise invalid(f"two MCP servers are named {repeated[0]!r}. Rename one.")
        return servers

    def _require_allowed(self, folder: Path, cwd: str) -> None:
        if self.home not in (None, folder) and not any(map(folder.is_relative_to, self.trees)):
            raise invalid(
                f"this server does not work in {cwd!r}. Use {str(self.home)!r}, "
                "or have its operator pass --allow-folder."
            )


def _server(settings: ServerSettings, folder: Path) -> McpServer:
    # Editors allow any label, such as "My Notes", and rules need a word.
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", settings.name)
    try:
        if isinstance(settings, schema.McpServerStdio):
            env = {each.name: each.value for each in settings.env}
            return McpServer(name, command=[settings.command, *settings.args], env=env, cwd=folder)
        if isinstance(settings, schema.HttpMcpServer):
            headers = {each.name: each.value for each in settings.headers}
            return McpServer(name, url=settings.url, headers=headers)
    except ToolvetoError as error:
        raise invalid(str(error)) from None
    raise invalid(f"the MCP server {name!r} is of the type {settings.type}. Use stdio or http.")
