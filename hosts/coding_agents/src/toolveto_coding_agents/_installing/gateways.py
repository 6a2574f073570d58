"""What `install` and `uninstall` do to an MCP client's files, and what they say."""

import sys
from importlib.util import find_spec
from pathlib import Path

from toolveto_coding_agents._mcp_clients.clients import McpClient, ServerFile
from toolveto_coding_agents._mcp_clients.moving import Moved, move, moved_from, restored, values_of
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, named_policy
from toolveto_common.resolution import POLICY_VARIABLE, source_of


def install(client: McpClient, project: Path | None, dry_run: bool) -> None:
    """Put the servers in each of the client's files, the project's or the user's, behind it."""
    if not (find_spec("toolveto_mcp") and find_spec("toolveto_cli")):
        raise InputError(f"{sys.executable} cannot run the gateway. Install toolveto-mcp there.")
    if not (files := client.files(project)):
        other = ", or try --project" if client.project_file and not project else ""
        where = f"in {project}" if project else "among your settings"
        raise InputError(
            f"{client.name} has no file of MCP servers {where}. Add a server in it first{other}."
        )
    if POLICY_VARIABLE in load_policy(folder=project or Path.home()).chosen.role:
        output.say(f"Warning: the client may not have {POLICY_VARIABLE} set. Use -p to be sure.")
    for file in files:
        _install(file, tuple(map(source_of, named_policy())), dry_run)


def _install(file: ServerFile, policy: tuple[str, ...], dry_run: bool) -> None:
    settings = SettingsFile.read(file.path)
    text = file.parse(settings)
    earlier = moved_from(file, text)
    with settings.explaining():
        moved, left = move(file, text, earlier, policy)
    if moved is None:
        output.say(f"{file.path} has no server that can go behind the gateway, so it is unchanged.")
    elif dry_run:
        _show(settings, moved.after)
    elif earlier and (moved.after, moved.entry) == (text.text, earlier.entry):
        output.say(f"Already installed in {file.path}.")
    else:
        settings.require_writable()
        moved.write()  # First, so that the servers are always in one file or the other.
        settings.write(moved.after)
        if earlier and earlier.path != moved.path:
            earlier.path.unlink()
        _report(file, moved, earlier)
    for name, why in left.items():
        output.say(f'Warning: "{name}" {why}')


def _report(file: ServerFile, moved: Moved, earlier: Moved | None) -> None:
    output.say(f"Installed in {file.path}. Restart {file.client.name} if it is running.")
    output.say(f"Behind the gateway: {', '.join(moved.servers)}. Edit them in {moved.path}.")
    if file.client.is_editor:
        output.say('If you had switched one off in the editor, give it "disabled": true there.')
    if file.project:
        output.say(f"The entry names paths on this machine, so do not commit {file.path.name}.")
    for name in values_of(earlier.entry, "-p") if earlier else ():
        if name not in values_of(moved.entry, "-p"):
            output.say(f"Warning: the gateway no longer uses {name}. To keep it, pass it with -p.")
    output.say(f"`toolveto doctor {file.client.name}` tests that each server still starts.")


def uninstall(client: McpClient, project: Path | None, dry_run: bool) -> bool:
    """Put the servers back in each of the client's files. False if none had been moved."""
    found = False
    for file in filter(is_installed, client.files(project)):
        settings = SettingsFile.read(file.path)
        text = file.parse(settings)
        if not (moved := moved_from(file, text)):
            continue
        found = True
        with settings.explaining():
            new = restored(file, text, moved).text
        if dry_run:
            _show(settings, new)
        else:
            settings.write(new)
            moved.path.unlink()
            output.say(f"Put {', '.join(moved.servers)} back in {file.path}.")
    for other in client.all_files(Path.cwd()):
        if other.project != project and is_installed(other):
            output.say(f"Still in {other.path}. Run `toolveto uninstall {other.options}`.")
    return found


def is_installed(file: ServerFile) -> bool:
    """Whether servers were moved out of a file, or seem to have been."""
    settings = SettingsFile(file.path, None)
    try:
        settings = SettingsFile.read(file.path)
        return moved_from(file, file.parse(settings)) is not None
    except (InputError, OSError):
        return b"toolveto" in (settings.content or b"")


def _show(settings: SettingsFile, new: str) -> None:
    output.write(settings.diff(new))
    output.say(f"Nothing was written to {settings.path}.")
