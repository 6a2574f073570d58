"""What the command in a substitution prints, as far as that is known before it runs."""

import functools
import os
import posixpath
import re
import sys
import tomllib
from pathlib import Path

from toolveto_shell._bash.words import (
    FOUND_FOLDER,
    FOUND_PROGRAM,
    SHELL_SETUP,
    UNKNOWN,
    Word,
    has_hole,
)
from toolveto_shell._command import Command
from toolveto_shell._permission import is_only_itself
from toolveto_shell._places import FRESH_NAME, portable, temporary_folder, tidy

_DATA = Path(__file__).with_name("data") / "outputs" / "outputs.toml"
# With no other characters, a word that is printed back cannot become several, or a command.
_PLAIN = re.compile(r"[\w./=:@+,-]+")
_CHANGES_ANY_OUTPUT = ("SHELL", "XDG_")
_ONLY_HIDES_ERRORS = re.compile(r"[^<>]*(2>\s*/dev/null[^<>]*)?")


@functools.cache
def _described() -> dict[str, dict[str, str]]:
    tables = tomllib.loads(_DATA.read_text("utf-8"))
    del tables["version"]
    return tables


def printed_by(command: Command, *, repositories_unchanged: bool) -> str:
    """The output of a command that is alone in a substitution. It has holes where it is unknown."""
    call = command.chain[-1]
    forms = _described().get(call.name)
    if not forms or command.assignments or not _ONLY_HIDES_ERRORS.fullmatch(command.text):
        return UNKNOWN
    texts = [word.text for word in call.words[1:]]
    # A path that one such command found may be given to another.
    spelt = [text.replace(FOUND_PROGRAM, "/").replace(FOUND_FOLDER, "/") for text in texts]
    if not all(_PLAIN.fullmatch(text.replace(FRESH_NAME, "_")) for text in spelt):
        return UNKNOWN
    arguments = " ".join(spelt).replace(FRESH_NAME, "_")
    kind = next((kind for kind, form in forms.items() if re.fullmatch(form, arguments)), None)
    if kind is None or _is_steered(command, any_value=kind == "repository"):
        return UNKNOWN
    if kind == "setup":
        return UNKNOWN if spelt != texts else SHELL_SETUP
    if kind == "folder" or (kind == "parent" and spelt != texts):
        return FOUND_FOLDER
    if kind == "program" and spelt == texts:
        return f"{FOUND_PROGRAM}/{posixpath.basename(texts[-1])}"
    if kind == "python":
        return f"{FOUND_PROGRAM}/python"
    if spelt != texts or not is_only_itself(call):
        return UNKNOWN
    if kind == "parent":
        return posixpath.dirname(texts[-1].rstrip("/") or "/") or "."
    if kind == "name":
        return posixpath.basename(texts[-1].rstrip("/")) or "/"
    if kind == "repository":
        return _repository(command) if repositories_unchanged else UNKNOWN
    return _fresh_path(command)


def _is_steered(command: Command, *, any_value: bool) -> bool:
    """Whether the line sets one of the program's variables, to what may be more than a path."""
    program = command.chain[-1].name.upper()
    command.line.paths.spend(len(command.line.assigned) // 32)
    return any(
        any_value or not all(map(_is_plain_path, values))
        for name, values in command.line.assigned.items()
        if program in name.upper() or name.startswith(_CHANGES_ANY_OUTPUT)
    )


def _is_plain_path(value: Word) -> bool:
    return bool(_PLAIN.fullmatch(value.text.replace(FOUND_FOLDER, "/").replace(FRESH_NAME, "_")))


def _repository(command: Command) -> str:
    """The top of the checkout that holds the command's folder. Outside one, git prints nothing."""
    line = command.line
    if len(command.folders) > 1 or has_hole(command.folders[0]):
        return UNKNOWN
    if any(name in os.environ for name in command.chain[-1].program.elsewhere):
        return UNKNOWN
    folder = Path(line.locator.locate(command.folders[0]).real[-1])
    for parent in (folder, *folder.parents):
        if os.path.lexists(parent / ".git"):
            return portable(str(parent))
    # A call may be judged on another machine than the one that has its project.
    root = line.call.root
    if root and not os.path.lexists(root) and folder.is_relative_to(root):
        return portable(root)
    return "" if os.path.isdir(folder) else UNKNOWN


def _fresh_path(command: Command) -> str:
    """The path that `mktemp` makes. If it may fail, it may print nothing, so that is unknown."""
    line, call = command.line, command.chain[-1]
    folder = next((value.text for flag, value in call.values if flag.role == "list"), None)
    template = next((each.word.text for each in call.arguments), None)
    takes_prefix = sys.platform == "darwin" and "-t" in call.flags
    if template is not None and "XXX" not in template and not takes_prefix:
        return UNKNOWN
    if folder is None and (template is None or call.has(("-t", "--tmpdir"))):
        given = line.assigned["TMPDIR"][-1].text if "TMPDIR" in line.assigned else None
        folder = given or temporary_folder()
    folder = posixpath.join(folder or "", posixpath.dirname(template or ""))
    if has_hole(folder) or any(map(has_hole, command.folders)):
        return UNKNOWN
    parents = (tidy(posixpath.join(line.locator.cwd, at, folder)) for at in command.folders)
    if not all(os.path.isdir(each) or each in line.fresh_folders for each in parents):
        return UNKNOWN
    name = f"tmp.{FRESH_NAME}{len(line.locator.fresh)}"
    line.locator.fresh.add(name)
    path = posixpath.join(folder, name)
    if "-d" in call.flags and len(command.folders) == 1:
        line.fresh_folders.add(tidy(posixpath.join(line.locator.cwd, command.folders[0], path)))
    return path
