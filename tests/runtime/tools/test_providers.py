"""The built-ins and installed plugins, as providers."""

import re
import subprocess
import sys

import pytest

from toolveto import Guard, PluginError
from toolveto_tools import Builtins, DefinitionError, Executor, Plugins, Request, Toolbox
from toolveto_tools.builtin.web import SearchHit

pytestmark = pytest.mark.anyio

PLUGIN = """
from toolveto_tools import tool

@tool(namespace="acme")
def add(a: int, b: int) -> int:
    return a + b

class Source:
    is_closed = False

    async def tools(self):
        return [tool(lambda: "pong", name="ping")]

    async def aclose(self):
        self.is_closed = True

class Greeter:
    rules = [{"kind": "denylist", "scope": "acme:add"}]

    @classmethod
    def from_settings(cls, settings, folder):
        if "name" not in settings:
            raise ValueError("has no name. Give one.")
        made = cls()
        made.greet = tool(lambda: f"{settings['name']} in {folder.name}", name="greet")
        return made

    async def tools(self):
        return [self.greet]

LIST, SOURCE, RIVAL = [add], Source(), tool(lambda: 0, name="acme:add")
"""
ENTRY_POINTS = """
[toolveto.tools]
one = acme_kit:add
list = acme_kit:LIST
source = acme_kit:SOURCE
rival = acme_kit:RIVAL
class = acme_kit:Source
greeter = acme_kit:Greeter
broken = acme_broken:TOOLS
"""


@pytest.fixture
def anyio_backend(monkeypatch):
    monkeypatch.delenv("EXA_API_KEY", raising=False)
    return "asyncio"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    info = tmp_path / "acme_kit-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-kit\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "acme_kit.py").write_text(PLUGIN)
    (tmp_path / "acme_broken.py").write_text("raise RuntimeError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("acme_kit", None)


async def run(provider, name, **args):
    with Guard.from_dict({}) as guard:
        return await Executor(Toolbox(guard), providers=[provider]).execute(Request(name, args))


async def names(provider):
    return " ".join(sorted(tool.name for tool in await provider.tools()))


async def test_a_plugin_with_settings_and_rules(installed, tmp_path):
    plugins = Plugins("one", settings={"greeter": {"name": "Kim"}}, folder=tmp_path / "here")
    assert (await run(plugins, "greet")).data == "Kim in here"
    assert (await run(plugins, "acme:add", a=1, b=2)).error.code == "permission_denied"
    with pytest.raises(PluginError, match="'greeter': has no name"):
        Plugins("greeter")
    with pytest.raises(PluginError, match="has no settings"):
        Plugins(settings={"one": {"name": "Kim"}})


async def test_choosing_built_ins(tmp_path, monkeypatch):
    assert await names(Builtins(tmp_path)) == "bash edit glob grep list_dir read webfetch write"
    assert await names(Builtins(tmp_path, only=["read", "bash"], without="bash")) == "read"
    assert await names(Builtins(tmp_path, only=[])) == ""
    monkeypatch.setenv("EXA_API_KEY", "made-up")
    assert "websearch" in await names(Builtins(tmp_path))


async def test_options_reach_their_tools(tmp_path):
    class Search:
        async def search(self, query, limit):
            return [SearchHit(f"https://example.org/{query}")]

    sandbox = "/usr/bin/env B=2 /bin/sh -c {command}"
    builtins = Builtins(tmp_path, env={"A": "1"}, sandbox=sandbox, search=Search())
    assert (await run(builtins, "bash", command="echo $A$B")).data.strip() == "12"
    assert "example.org/cats" in (await run(builtins, "websearch", query="cats")).text
    refused = await run(Builtins(tmp_path, require_sandbox=True), "bash", command="true")
    assert refused.error.code == "sandbox_required"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"root": "no-such-folder"}, "is not a folder"),
        ({"root": ""}, "is not a folder"),
        ({"without": ["Bash"]}, "no built-in tool is named 'Bash'"),
        ({"only": "websearch"}, "Set EXA_API_KEY"),
        ({"sandbox": "firejail"}, "{command}"),
        ({"allow_private": ["10.0.0.0/99"]}, "10.0.0.0/99"),
    ],
)
async def test_bad_options_for_built_ins(tmp_path, options, text):
    with pytest.raises(DefinitionError, match=re.escape(text)):
        Builtins(**{"root": tmp_path, **options})


async def test_only_the_named_plugins_load(installed):
    assert await names(Plugins()) == ""
    assert "acme_kit" not in sys.modules
    plugins = Plugins("one", "list", "source")
    assert await names(plugins) == "acme:add ping"
    assert (await run(plugins, "acme:add", a=1, b=2)).data == 3
    await plugins.aclose()
    assert sys.modules["acme_kit"].SOURCE.is_closed


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (["sourc"], "unknown tool plugin 'sourc'"),
        (["broken"], "failed to import"),
        (["class"], "an instance of a provider"),
        (["one", "rival"], "both 'one' and 'rival'"),
    ],
)
async def test_a_bad_plugin_is_named(installed, wanted, text):
    with pytest.raises(PluginError, match=text):
        await Plugins(*wanted).tools()


def test_the_sdk_is_imported_only_to_connect():
    code = (
        "import sys, toolveto_tools._serving.command; from toolveto_tools import McpServer;"
        "McpServer('s', command=['x']); print('mcp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
