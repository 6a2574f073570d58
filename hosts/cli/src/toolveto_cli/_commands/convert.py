"""`toolveto convert`: turn a JSON policy, or loom's YAML, into TOML."""

import codecs
import sys
from pathlib import Path

import click

from toolveto import Policy
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import create_file
from toolveto_common.options import refuse_policy_option
from toolveto_common.text import counted


@click.command()
@click.argument("file")
@click.option(
    "-o",
    "--output",
    "target",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write here, not to stdout.",
)
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
def convert(file: str, target: Path | None, force: bool) -> None:
    """Turn a JSON policy, or Teradata loom's YAML, into TOML.

    FILE is read as loom's config if its name ends in .yaml or .yml.
    """
    refuse_policy_option()
    policy = _load(file)
    text = policy.to_toml()
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{policy.name}: has the lone surrogate {text[error.start]!a}, "
            "which TOML cannot hold. Remove it."
        ) from None
    rules = counted(len(policy.document["rules"]), "rule")
    if target is None or str(target) == "-":
        is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
        output.write(_escaped(text, ascii_only=not is_utf8))
        output.say(f"Converted {rules} from {policy.name}.")
    else:
        create_file(target, _escaped(text, ascii_only=False), force=force)
        output.say(f"Converted {rules} from {policy.name} into {target}.")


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
