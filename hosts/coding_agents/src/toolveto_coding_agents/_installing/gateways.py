"""What `install` and `uninstall` do to an MCP client's files, and what they say."""

import sys
from importlib.util import find_spec
from pathlib import Path

from toolveto_coding_agents._mcp_clients.clients import McpClient, ServerFile
from toolveto_coding_agents._mcp_clients.moving import (
    VARIABLE,
    Moved,
    added_variables,
    move,
    moved_from,
    options_in,
    orphans_of,
    restored,
    values_of,
)
from toolveto_coding_agents._settings_file import JsonText, SettingsFile
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.masking import mask_secrets
from toolveto_common.options import load_policy, named_policy
from toolveto_common.resolution import POLICY_VARIABLE, source_of


def install(client: McpClient, project: Path | None, dry_run: bool, *, sandbox: bool) -> None:
    """Put the servers in each of the client's files, the project's or the user's, behind it."""
    if not (find_spec("toolveto_mcp") and find_spec("toolveto_cli")):
        raise InputError(f"{sys.executable} cannot run the gateway. Install toolveto-mcp there.")
    if sandbox:
        from toolveto_sandbox.confinement import require_sandbox

        require_sandbox()  # Otherwise the entry would stop every server.
    if not (files := client.files(project)):
        other = ", or try --project" if client.project_file and not project else ""
        where = f"in {project}" if project else "among your settings"
        raise InputError(
            f"{client.name} has no file of MCP servers {where}. Add a server in it first{other}."
        )
    for file in files:
        _install(file, tuple(map(source_of, named_policy())), dry_run, sandbox)


def _install(file: ServerFile, policy: tuple[str, ...], dry_run: bool, sandbox: bool) -> None:
    settings = SettingsFile.read(file.path)
    text = file.parse(settings)
    earlier = moved_from(file, text)
    kept = options_in(file.servers(text)[file.entry_name])[0]["-p"] if earlier else []
    if kept and not policy:
        output.say(f"Policy: {', '.join(kept)} (kept from the entry; -p replaces it)")
    elif POLICY_VARIABLE in load_policy(folder=file.project or Path.home()).chosen.role:
        output.say(f"Warning: the client may not have {POLICY_VARIABLE} set. Use -p to be sure.")
    with settings.explaining():
        moved, left = move(file, text, earlier, policy, sandbox=sandbox)
    if moved is None:
        output.say(f"{file.path} has no server that can go behind the gateway, so it is unchanged.")
    elif dry_run:
        _show(file, text, moved.after)
    elif earlier and (moved.after, moved.entry) == (text.text, earlier.entry):
        output.say(f"Already installed in {file.path}.")
    else:
        settings.require_writable()
        moved.write()  # First, so that the servers are always in one file or the other.
        settings.write(moved.after)
        _report(file, moved, earlier)
    for name, why in left.items():
        output.say(f'Warning: "{name}" {why}')
    _report_orphans(file)


def _report_orphans(file: ServerFile) -> None:
    for warning in orphans_of(file):
        output.say(f"Warning: {warning}")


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
    for file in client.files(project):
        _report_orphans(file)
        if not is_installed(file):
            continue
        settings = SettingsFile.read(file.path)
        text = file.parse(settings)
        if not (moved := moved_from(file, text)):
            continue
        found = True
        if added := added_variables(file, text, moved):
            raise InputError(
                f'{file.path}: the entry "{file.entry_name}" sets {", ".join(added)}, which would '
                f"be lost with it. Copy what the servers need to their entries in {moved.path}, "
                'then take each out of that "env".'
            )
        with settings.explaining():
            new = restored(file, text, moved).text
        if dry_run:
            _show(file, text, new)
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


def _show(file: ServerFile, text: JsonText, new: str) -> None:
    before = SettingsFile(file.path, _without_secrets(file, text).encode())
    output.write(before.diff(_without_secrets(file, JsonText(new, text.allows_trailing_commas))))
    output.say(f"Nothing was written to {file.path}.")


def _without_secrets(file: ServerFile, text: JsonText) -> str:
    """A client's file with the values of `env` and `headers` hidden, and other secrets masked."""
    places = [
        (file.client.key, name, key, each)
        for name, entry in file.servers(text).items()
        for key in ("env", "headers")
        if isinstance(entry, dict) and isinstance(entry.get(key), dict)
        for each, value in entry[key].items()
        if not (VARIABLE.fullmatch(str(value)) and ":-" not in value)  # A default may be a secret.
    ]
    for place in places:
        text = text.with_source(place, '"(hidden)"')
    return str(mask_secrets(text.text))
