"""`toolveto bundle`: sign a policy and its files as one file, or make the key that signs."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolveto import Policy, PolicyText, catalog
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.files import is_present, read_text, replace_file
from toolveto_common.options import not_blank, refuse_policy_option
from toolveto_common.text import counted, printable

if TYPE_CHECKING:
    from toolveto_bundles import Bundle

KEY_VARIABLE = "TOOLVETO_BUNDLE_KEY"

_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("file", required=False, type=_FILE)
@click.option("-o", "--output", "target", type=_FILE, metavar="FILE", help="The bundle to write.")
@click.option(
    "--key-file",
    type=_FILE,
    metavar="FILE",
    help=f"The private key. By default, the text of {KEY_VARIABLE}.",
)
@click.option("--name", callback=not_blank, help="The bundle's name. By default, the policy's.")
@click.option(
    "--serial",
    type=click.IntRange(0, 2**53),
    metavar="N",
    help="A number above every earlier release's. By default, the time in microseconds.",
)
@click.option(
    "--new-key",
    type=_FILE,
    metavar="FILE",
    help="Write a new private key to FILE and print its public key, instead.",
)
def bundle(
    file: Path | None,
    target: Path | None,
    key_file: Path | None,
    name: str | None,
    serial: int | None,
    new_key: Path | None,
) -> None:
    """Sign a policy and its files, for a server to hand out.

    The bundle holds FILE and every file that it includes or extends, but no value from the
    environment. Prints the public key, which a policy gives beside the bundle's url.
    """
    catalog.sources.load("https")  # Says what to install, if the plugin is missing.
    import toolveto_bundles

    refuse_policy_option()
    if new_key and not (file or target or key_file):
        if is_present(new_key):
            raise InputError(f"{new_key}: already exists, and may be a key in use. Name another.")
        replace_file(new_key, key := toolveto_bundles.new_private_key(), mode=0o600)
        output.say(f"Wrote the private key to {printable(str(new_key))}. Its public key is:")
        output.write(f"{toolveto_bundles.public_key_of(key)}\n")
        return
    if new_key or not (file and target):
        raise click.UsageError("give a policy FILE and -o, or else only --new-key.")
    key, public_key = _read_key(key_file)
    earlier = _serial_of(target, public_key)
    if serial is None:
        serial = max(time.time_ns() // 1000, earlier + 1)
    elif serial <= earlier:
        raise InputError(f"{target}: has serial {earlier}. Give a higher one, or no --serial.")
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print while it is imported.
        built = _collect(file, name, serial)
    try:
        replace_file(target, built.sign(key).decode())
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    files = counted(len(built.files), "file")
    output.say(printable(f"Wrote {target}: {built.name}, {files}, serial {serial}. Public key:"))
    output.write(f"{public_key}\n")


def _read_key(file: Path | None) -> tuple[str, str]:
    """The private key, and the public one."""
    from toolveto_bundles import public_key_of

    key = read_text(file) if file else os.environ.get(KEY_VARIABLE)
    if key is None:
        raise InputError(
            f"no key signs the bundle. Pass --key-file, or set {KEY_VARIABLE}. "
            "`toolveto bundle --new-key FILE` makes one."
        )
    try:
        return key, public_key_of(key)
    except ValueError as error:
        raise InputError(f"{file or KEY_VARIABLE}: {error}") from None


def _serial_of(target: Path, public_key: str) -> int:
    """The serial of the bundle that is about to be replaced, or -1."""
    from toolveto_bundles import Bundle

    text = read_text(target) if is_present(target) else ""
    if text and not text.startswith("toolveto-bundle "):  # It may be the policy, or the key.
        raise InputError(f"{target}: is not a bundle. Remove it, or name another file with -o.")
    with contextlib.suppress(ValueError):
        return Bundle.verify(text.encode(), [public_key]).serial
    return -1


def _collect(file: Path, name: str | None, serial: int) -> Bundle:
    """A bundle of the files that a policy reads as it loads. Raises PolicyError or InputError."""
    from toolveto_bundles import Bundle

    entry = file.expanduser().absolute()
    files: dict[str, str] = {}

    def read(path: Path) -> PolicyText:
        found = PolicyText.read(path)
        if path.is_relative_to(entry.parent):  # So is a path that goes on with `..`.
            place = Path(os.path.normpath(path.relative_to(entry.parent))).as_posix()
            if files.setdefault(place, found.text) != found.text:
                raise ValueError(f"is a second file at {place}, through a link. Name its target.")
        return found

    own_name, unset = Policy.check_file(entry, read=read)
    if not (name := name or own_name):
        raise InputError(
            f"{file}: has no name, which keeps another policy's bundle from being taken for "
            'this one. Add a line such as name = "payments-production", or pass --name.'
        )
    built = Bundle(name=name, serial=serial, entry=entry.name, files=files)
    # A deployment has the bundle in another folder, and none of this machine's files.
    elsewhere = Path(entry.anchor, "bundle", *entry.parent.parts[1:])
    Policy.check_file(elsewhere / entry.name, read=functools.partial(built.read, elsewhere))
    if unset:
        names = printable(", ".join(sorted(unset)))
        output.say(f"Each deployment must set {names}. Unset here, so their uses were not checked.")
    return built
