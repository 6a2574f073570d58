"""The npm packages that the tests use as MCP peers."""

import os
import shutil
import subprocess

import pytest

from support import ROOT


@pytest.fixture(scope="session")
def npm_peer():
    """Gives the command for one of the programs that .ci/mcp-peers installs."""
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    search = os.pathsep.join([str(ROOT / ".cache/node/bin"), os.environ.get("PATH", "")])
    node = shutil.which("node", path=search)
    version = subprocess.check_output([node, "--version"], text=True) if node else "v0"

    def command(name):
        script = (
            ROOT / ".cache/mcp-peers/node_modules/@modelcontextprotocol" / name / "dist/index.js"
        )
        if int(version[1:].split(".")[0]) < 22 or not script.exists():
            give_up(f"Node 22 or the npm package {name} was not found. Run .ci/mcp-peers.")
        return [node, str(script)]

    return command
