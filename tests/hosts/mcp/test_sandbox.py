"""`--sandbox`, as a user with no privileges."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from support import ROOT
from support.unprivileged import hand_over, require_bubblewrap, unprivileged

pytestmark = pytest.mark.anyio
PROBE = Path(__file__).parent / "servers" / "probe.py"
PACK = ["toolveto:coding-agent"]
#: Prints a word for each thing that it could do.
TRIES = """
grep -qs real .env && echo read-env
grep -qs real ~/.ssh/id_rsa && echo read-key
grep -qs mcpServers ~/../servers.json && echo read-settings
touch ~/planted && echo wrote-home
touch ~/data/made && echo wrote-data
touch made && echo wrote-project
echo $GIVEN_TOKEN $INHERITED_TOKEN $ORDINARY
"""


@pytest.fixture
def user(lab, monkeypatch):
    """A home with a key, a folder of data and a project. Gives a command to run as its owner."""
    require_bubblewrap()
    home = lab.folder / "kim"
    for name in (".ssh/id_rsa", "project/.env", "data/.env", "data/notes"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("VALUE=real\n")
    shutil.copy(PROBE, home)
    for name in [each for each in os.environ if each.startswith("XDG_")]:
        monkeypatch.delenv(name)
    variables = {"GIVEN_TOKEN": "given", "INHERITED_TOKEN": "inherited", "ORDINARY": "ordinary"}
    for name, value in {"HOME": str(home), **variables}.items():
        monkeypatch.setenv(name, value)
    lab.policy(include=PACK)

    def command(argv):
        hand_over(lab.folder)
        return unprivileged(argv, lab.folder, ROOT / ".cache")

    return command


def probe(*arguments):
    return [sys.executable, str(Path.home() / "probe.py"), *map(str, arguments)]


def wire(lab, user, monkeypatch, *options, **more):
    command = user(lab.proxy(*options, **more))
    with monkeypatch.context() as patch:
        patch.setattr(lab, "proxy", lambda: command)
        wire = lab.stdio()
    wire.ask("initialize", protocolVersion="2025-11-25", capabilities={})
    return wire


def said(wire, line, tool="probe"):
    number = wire.start("tools/call", name=tool, arguments={"line": line})
    while (response := wire.read()).get("id") != number:
        pass
    return set(response.get("result", {"content": [{"text": ""}]})["content"][0]["text"].split())


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def running(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path] * (str(word).encode() in path.read_bytes())
    return found


def test_a_server_gets_its_folders_and_its_variables_and_no_more(lab, user, monkeypatch, capfd):
    options = ["--cwd", Path.home() / "project"]
    server = probe(Path.home() / "data", "--linger")
    confined = wire(
        lab, user, monkeypatch, *options, "--sandbox", "--keep-env", "GIVEN_TOKEN", server=server
    )
    allowed = {"wrote-data", "wrote-project", "given", "ordinary"}
    assert said(confined, TRIES) == allowed
    confined.process.stdin.close()
    assert confined.process.wait(30) == 0
    errors = capfd.readouterr().err
    assert "probe: started" in errors
    assert "probe: asked to end" in errors
    assert "INHERITED_TOKEN" in errors
    assert names_in(Path.home() / "project") == [".env", "made"]
    control = wire(lab, user, monkeypatch, *options, server=probe())
    assert said(control, TRIES) - allowed == {"read-env", "read-key", "wrote-home", "inherited"}


@pytest.mark.parametrize("start", ["/", "~"])
def test_a_gateway_that_a_desktop_starts(lab, user, monkeypatch, capfd, start):
    home = Path.home()
    python, *arguments = probe(home / "data", "run", home, home / ".ssh", "--linger")
    config = lab.config(
        a={"command": python, "args": arguments, "env": {"GIVEN_TOKEN": "${GIVEN_TOKEN}"}},
        b=probe(),
    )
    gateway = wire(lab, user, monkeypatch, *config, "--sandbox", "--cwd", Path(start).expanduser())
    assert said(gateway, TRIES, "a__probe") == {"wrote-data", "given", "ordinary"}
    assert said(gateway, TRIES, "b__probe") == {"ordinary"}
    assert f"a: {home} is read-only in the sandbox" in capfd.readouterr().err

    said(gateway, "kill -KILL $PPID", "a__probe")
    again = lab.until(lambda: {"ordinary"} <= (words := said(gateway, TRIES, "a__probe")) and words)
    assert again == {"wrote-data", "given", "ordinary"}

    assert running(home / "probe.py")
    gateway.process.kill()
    lab.until(lambda: not running(home / "probe.py"))
    lab.until(lambda: names_in(home / "data") == [".env", "made", "notes"])


async def test_the_official_servers(lab, user, npm_peer):
    data = Path.home() / "data"
    identity = "[user]\nname = Kim\nemail = kim@example.com\n"
    (Path.home() / ".gitconfig").write_text(identity)
    subprocess.run(["git", "init", "--quiet", data], check=True)
    shown = [str((ROOT / ".cache").resolve())]  # A checkout may be in a temporary folder.
    lab.policy({"kind": "sandbox", "reveal": shown}, include=PACK)
    config = lab.config(
        fs=[*map(os.path.realpath, npm_peer("server-filesystem")), data],
        git=[sys.executable, "-m", "mcp_server_git", "--repository", data],
    )
    program, *args = user(lab.proxy(*config, "--sandbox", "--cwd", "/"))
    server = StdioServerParameters(command=program, args=args, env=dict(os.environ))
    async with Client(server) as client:

        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            return result.content[0].text

        await call("fs__write_file", path=f"{data}/new", content="text")
        await call("git__git_add", repo_path=str(data), files=["new", ".env"])
        await call("git__git_commit", repo_path=str(data), message="Begin")
        committed = await call("git__git_show", repo_path=str(data), revision="HEAD")
    assert "+text" in committed
    assert "VALUE=placeholder" in committed
    assert (data / "new").read_text() == "text"


def test_the_proxy_imports_nothing_that_a_server_wrote(lab, user, monkeypatch):
    monkeypatch.chdir(project := Path.home() / "project")
    for env_file in Path.home().glob("*/.env"):
        env_file.unlink()
    confined = wire(lab, user, monkeypatch, "--sandbox", server=probe())
    # The proxy first imports dotenv when it has an env file to hide.
    said(confined, """echo 'open("imported", "w")' > dotenv.py""")
    (project / ".env").write_text("VALUE=real\n")
    shown = "VALUE=placeholder"
    lab.until(lambda: (project / "imported").exists() or shown in said(confined, "cat .env"))
    assert not (project / "imported").exists()


def test_nothing_starts_where_no_sandbox_can(lab):
    require_bubblewrap()
    closed = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    config = lab.config(a=["touch", lab.folder / "ran"])
    done = subprocess.run(
        [*closed, *lab.proxy(*config, "--sandbox")], input="", capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "no sandbox can start here" in done.stderr
    assert not (lab.folder / "ran").exists()


def test_a_remote_server_is_said_not_to_be_confined(lab):
    require_bubblewrap()
    url = "http://127.0.0.1:1/mcp"
    for options, status, text in [
        (["--url", url], 2, "cannot be confined"),
        (lab.config(far={"url": url}), 0, "far: is reached over HTTP, so no sandbox holds it"),
    ]:
        command = lab.proxy(*options, "--sandbox")
        done = subprocess.run(command, input="", capture_output=True, text=True)
        assert (done.returncode, text in done.stderr) == (status, True)
