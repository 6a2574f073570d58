"""`toolveto convert`: turn a coding agent's rules, a JSON policy or loom's YAML into TOML."""

import codecs
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from toolveto import Policy, PolicyError
from toolveto_common import output, portable
from toolveto_common.converting.settings import short_name
from toolveto_common.converting.writing import write_policy
from toolveto_common.errors import InputError
from toolveto_common.files import create_file, is_present
from toolveto_common.options import refuse_policy_option
from toolveto_common.text import counted

_ONE_AT_A_TIME = "Convert one agent at a time, and list the results in one policy's `include`."


@click.command()
@click.argument("sources", metavar="FILE... | AGENT", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "target",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write here, not to stdout.",
)
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
def convert(sources: tuple[str, ...], target: Path | None, force: bool) -> None:
    """Turn a coding agent's permission rules, a JSON policy or loom's YAML into a TOML policy.

    Give files of Claude Code, Codex or Gemini CLI, or name the agent (claude-code, codex or
    gemini) to take your files and this project's. What cannot be carried over exactly is listed.

    FILE is read as Teradata loom's config if its name ends in .yaml or .yml.
    """
    refuse_policy_option()
    converted = _convert(sources)
    text = converted.toml
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{converted.source}: has the lone surrogate {text[error.start]!a}, "
            "which TOML cannot hold. Remove it."
        ) from None
    summary = f"Converted {counted(converted.rules, 'rule')} from {converted.source}"
    if target is None or str(target) == "-":
        is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
        output.write(_escaped(text, ascii_only=not is_utf8))
    else:
        create_file(target, _escaped(text, ascii_only=False), force=force)
        summary += f" into {target}"
    for line in converted.notes:
        output.say(line)
    output.say(f"{summary}.")


class _Converted(NamedTuple):
    """A policy's text, what it came from, and the lines that list what differs from that."""

    toml: str
    source: str
    rules: int
    notes: Sequence[str] = ()


def _convert(sources: Sequence[str]) -> _Converted:
    first, *others = sources
    files = list(map(Path, sources))
    if others:
        if any(name in portable.agent_names() and not Path(name).is_file() for name in sources):
            raise InputError(f"an agent's name must be the only argument. {_ONE_AT_A_TIME}")
        return _from_agent(_one_owner(files), files)
    if not files[0].is_file() and first in portable.agent_names():
        return _from_usual_files(first)
    try:
        policy = _load(first)
    except PolicyError:
        if agent := _owner(files[0]):
            return _from_agent(agent, files)
        raise
    return _Converted(policy.to_toml(), policy.source, len(policy.document["rules"]))


def _from_usual_files(name: str) -> _Converted:
    try:
        agent = portable.agent_named(name)
    except portable.UnknownAgent as error:
        raise InputError(str(error)) from None
    if not (reader := agent.permission_reader()):
        raise InputError(f"{name}: its own rules cannot be converted. Start with `toolveto init`.")
    usual = list(dict.fromkeys(reader.files()))
    if files := list(filter(is_present, usual)):
        return _from_agent(agent, files)
    raise InputError(f"{name}: has none of {', '.join(map(str, usual))}. Name its files.")


def _owner(file: Path) -> Any:
    """The coding agent in whose format a file is, or None."""
    for agent in portable.agents() if file.is_file() else ():
        with contextlib.suppress(InputError):
            if (reader := agent.permission_reader()) and reader.recognises(file):
                return agent
    return None


def _one_owner(files: Sequence[Path]) -> Any:
    owners = [_owner(file) for file in files]
    for file, owner in zip(files, owners, strict=True):
        if owner is None:
            raise InputError(
                f"{file}: cannot be read as a coding agent's rules. Convert it alone to see why."
            )
        if owner is not owners[0]:
            # What one agent allows, the policy would then allow in the other too.
            raise InputError(
                f"{file}: is {owner.name}'s, but {files[0]} is {owners[0].name}'s. "
                + _ONE_AT_A_TIME
            )
    return owners[0]


def _from_agent(agent: Any, files: Sequence[Path]) -> _Converted:
    conversion = agent.permission_reader().read(files)
    names = ", ".join(map(short_name, files))
    if not conversion.entries and not conversion.notes:
        raise InputError(
            f"{names}: no permission rule of {conversion.title}'s is there. "
            "Name another file, or start with `toolveto init`."
        )
    written = write_policy(conversion, files)
    return _Converted(written.toml, names, written.rules, written.notes)


def _load(file: str) -> Policy:
    path = Path(file).absolute()
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Policy.from_file(file)
    from toolveto_cli._loom import policy_from_loom  # PyYAML is slow to import.

    return policy_from_loom(path)


def _escaped(toml: str, *, ascii_only: bool) -> str:
    """The same TOML, safe to show. Only its quoted strings can hold what is escaped here."""

    def spell(char: str) -> str:
        if char in "\n\t" or (char.isprintable() and (char.isascii() or not ascii_only)):
            return char
        return f"\\u{ord(char):04x}" if char <= "\uffff" else f"\\U{ord(char):08x}"

    return toml.translate({ord(char): spell(char) for char in set(toml)})
