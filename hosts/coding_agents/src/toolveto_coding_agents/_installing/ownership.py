"""Whether all users can read what an administrator's hooks rest on, and none can change it."""

import os
import site
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from toolveto import Policy
from toolveto_coding_agents._command_line import own_launcher
from toolveto_coding_agents._setup import Site

_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMROOT")
_MOVE = "Keep toolveto, its Python and the policy where all can read and only root can write."


def exposures(installation: Site, policies: Sequence[Policy]) -> Iterator[str]:
    """The first fault, if any, in each of the settings file, the program and the policy."""
    launcher = installation.command.launcher
    program = [Path(word) for word in launcher if Path(word).is_absolute()]
    libraries = _libraries() if launcher == own_launcher(is_isolated=True) else []
    files = _files_of(policies)
    if os.name == "nt":
        yield from _outside_program_files([*program, *libraries, *files])
        return
    for faults in (
        _faults_on_the_way([installation.path]),
        _faults_on_the_way([*program, *libraries]) or _faults_below(libraries),
        _faults_on_the_way(files),
    ):
        yield from (f"{fault}. {_MOVE}" for fault in faults[:1])


def policy_exposures(policies: Sequence[Policy]) -> Iterator[str]:
    """The first fault, if any, in the files of an administrator's policy."""
    if os.name == "nt":
        yield from _outside_program_files(_files_of(policies))
        return
    for fault in _faults_on_the_way(_files_of(policies))[:1]:
        yield f"{fault}. Keep the policy where all can read and only root can write."


def _files_of(policies: Sequence[Policy]) -> list[Path]:
    """The files on disk. Packs, and the files in a bundle, have names of other forms."""
    return [path for policy in policies for path in map(Path, policy.files) if path.is_absolute()]


def _libraries() -> list[Path]:
    """The folders from which this environment imports."""
    folders = (Path(each) for each in sys.path if each and Path(each).is_dir())
    # The isolated hook ignores the user's own packages, and its script's folder.
    return [each for each in folders if each != Path(site.getusersitepackages())]


def _faults_on_the_way(paths: Sequence[Path]) -> list[str]:
    """The faults of each path and the folders above it, both as it is named and as it resolves."""
    forms = (form for path in paths for form in (path, path.resolve()))
    steps = dict.fromkeys(step for form in forms for step in (*reversed(form.parents), form))
    faults = (_fault(step, is_above=step not in paths) for step in steps if step.exists())
    return list(filter(None, faults))


def _faults_below(folders: Sequence[Path]) -> list[str]:
    paths = (path for folder in folders for path in folder.rglob("*") if path.exists())
    return list(filter(None, map(_fault, paths)))


def _fault(path: Path, *, is_above: bool = False) -> str | None:
    status = path.stat()
    mode, is_folder = status.st_mode, stat.S_ISDIR(status.st_mode)
    is_shared = mode & stat.S_IWOTH or (mode & stat.S_IWGRP and status.st_gid)
    # In a sticky folder, others can add files but cannot replace the one that matters.
    if status.st_uid or (is_shared and not (is_above and mode & stat.S_ISVTX)):
        return f"{path} can be changed by ordinary users"
    if not mode & (stat.S_IXOTH if is_folder else stat.S_IROTH):
        return f"{path} cannot be read by ordinary users"
    return None


def _outside_program_files(paths: Sequence[Path]) -> Iterator[str]:
    """On Windows a file's mode says nothing of who may write it, so its place has to."""
    guarded = [os.environ[name] for name in _WINDOWS_FOLDERS if name in os.environ]
    loose = [path for path in paths if not any(map(path.resolve().is_relative_to, guarded))]
    for path in loose[:1]:
        yield f"{path} may be open to ordinary users. Put it under Program Files."
