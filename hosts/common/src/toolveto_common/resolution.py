"""Which policy applies here. Every command and hook asks this module, which needs no click."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto import Guard, Policy, PolicyFile, PolicyText
from toolveto.watching import Watch, appears, signature, when_still
from toolveto_common import _placing
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, is_present, state_folder, system_folder
from toolveto_common.trust_list import POLICY_NAME as POLICY_NAME
from toolveto_common.trust_list import Trust, nearest_trust, trust_file

PACK_PREFIX = "toolveto:"
DEFAULT_PACK = f"{PACK_PREFIX}coding-agent"
#: As a base, this stands for the user's own policy. Where there is none, it gives the default pack.
USER_PACK = f"{PACK_PREFIX}user"
POLICY_VARIABLE = "TOOLVETO_POLICY"
SYSTEM_ROLE = "the system's"

#: How long a file may be missing while an editor that has moved it aside writes the new one.
ABSENCE_SECONDS = 0.05
_MOST_NAMED = 10

#: What the caller names: a file or a pack, or several, the lowest layer first.
Named = str | Sequence[str] | None


@attrs.frozen
class Layer:
    """One policy in force, and why it was chosen."""

    policy: Policy
    #: Empty for a policy that the caller named.
    role: str = ""
    #: What has changed in a trusted policy's files, and is not in force until it is trusted too.
    waiting: tuple[str, ...] = ()

    def describe(self) -> str:
        """Its files and its role, on one line."""
        included = ", ".join(map(self.policy.hide, self.policy.files[1:]))
        role = f" ({self.role})" if self.role else ""
        return (
            self.policy.hide(self.policy.source)
            + role
            + (f", including {included}" if included else "")
        )


@attrs.frozen
class Resolution:
    """The policy in force, as layers of which each can only tighten those before it."""

    layers: tuple[Layer, ...]
    #: The layer that the caller or the folder chose. Bases lie under it, and strangers' above.
    chosen: Layer
    #: The policy whose state this shares: a base's, or in a git worktree the main checkout's.
    state_owner: str
    #: For each base from a URL that is not the newest, why not.
    source_faults: tuple[str, ...] = ()

    @property
    def policy(self) -> Policy:
        """The top layer, which has the others as its bases, and the settings of them all."""
        return self.layers[-1].policy

    def describe(self) -> list[str]:
        """Lines that tell a person which files were used, and what is not in force yet."""
        return self.describe_files() + describe_faults(self.source_faults)

    def describe_files(self) -> list[str]:
        """A line for each layer, and one for what is waiting for trust."""
        lines = [f"Policy: {layer.describe()}" for layer in self.layers]
        return lines + self.describe_waiting()

    def describe_waiting(self) -> list[str]:
        """A line that says what is waiting for trust, if anything is."""
        waiting = self.chosen.waiting
        if not waiting:
            return []
        more = len(waiting) - _MOST_NAMED
        named = "; ".join(waiting[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
        return [f"Waiting for `{self.trust_command()}`: {named}."]

    def trust_command(self) -> str:
        """The command that trusts the chosen file. The bare one would trust a nearer one."""
        source = self.chosen.policy.source
        folder = [] if source == self.policy.source else [str(Path(source).parent)]
        return shlex.join(["toolveto", "trust", *folder])

    def for_pausing_host(self, host: str) -> Resolution:
        """The same policies for a host that pauses to ask, and goes on in another process."""
        return self._with_top(_placing.with_durable_store(self.policy, host, self.state_owner))

    def refuse_log_on_stdout(self, host: str) -> None:
        """Raise InputError if an audit rule would write into the output of `host`."""
        for rule in (rule for layer in self.policy.layers for rule in layer.rules):
            if rule.kind == "audit" and rule.plugin.to == "stdout":
                raise InputError(
                    f'{rule.source or rule.id}: to = "stdout" would mix audit records into the '
                    f'output of {host}. Use to = "file" or "syslog".'
                )

    def guard(self, **options: Any) -> Guard:
        """A guard for all the layers. Takes the options of Guard."""
        return Guard(self.policy, **options)

    def _with_top(self, policy: Policy) -> Resolution:
        top = attrs.evolve(self.layers[-1], policy=policy)
        chosen = top if self.chosen is self.layers[-1] else self.chosen
        return attrs.evolve(self, layers=(*self.layers[:-1], top), chosen=chosen)


def describe_faults(source_faults: Sequence[str]) -> list[str]:
    """A warning for each base from a URL that is not the newest."""
    return [f"Warning: the last good bundle is in force. {fault}" for fault in source_faults]


class Choice(NamedTuple):
    """A file or a pack that is to be one layer."""

    reference: str | Path
    role: str = ""
    trusted: bool = True
    #: Set for a project's policy that the user has trusted.
    trust: Trust | None = None
    #: Reads the files of one that has no `trust`, in place of the load's Watch.
    read: Callable[[Path], PolicyText] | None = None


def resolve(named: Named = None, *, folder: Path | None = None) -> Resolution:
    """Load the policy for work in `folder`, by default the current one. Opens no plugin.

    Raises PolicyError with the faults of every file, or InputError.
    """
    return load(choose(named, folder, os.environ), os.environ)


#: A function that gives the environment in which to load some files.
EnvironFor = Callable[[Sequence[Choice]], Mapping[str, str]]


class Follower:
    """The policy for a folder, chosen and loaded anew at each change, for a guard that watches."""

    def __init__(self, named: Named, folder: Path, environ_for: EnvironFor | None = None) -> None:
        self._environ_for = environ_for or (lambda _choices: os.environ)
        self._choose = functools.partial(choose, named, folder, os.environ)
        self._outcome: object = None

    def load(self, watch: Watch) -> Resolution:
        """One attempt at `resolve`, after which `watch` also tells when other files apply."""
        watch.checks.append(self.is_outdated)
        before, self._outcome = self._outcome, self._outcome_now()
        # An editor may have moved a file aside, which must not pass for its removal.
        seconds = Watch.QUIET_SECONDS if before and before != self._outcome else ABSENCE_SECONDS
        self._outcome = choices = self._choose(seconds)
        return load_watched(choices, self._environ_for(choices), watch)

    def is_outdated(self) -> bool:
        return self._outcome_now() != self._outcome

    def _outcome_now(self) -> object:
        try:
            return self._choose(0)
        except InputError as error:
            return str(error)


def choose(
    named: Named,
    folder: Path | None,
    environ: Mapping[str, str],
    absence_seconds: float = ABSENCE_SECONDS,
) -> tuple[Choice, ...]:
    """The files that apply, the lowest first. This is the first half of `resolve`."""
    chosen = _choose_over_the_system(named, folder, environ, absence_seconds)
    return *system_choices(absence_seconds), *chosen


def system_choices(absence_seconds: float = ABSENCE_SECONDS) -> tuple[Choice, ...]:
    """The administrator's policy, if there is one. It lies under every other."""
    path = system_folder() / POLICY_NAME
    return (Choice(path, SYSTEM_ROLE),) if _is_file(path, absence_seconds) else ()


def _choose_over_the_system(
    named: Named, folder: Path | None, environ: Mapping[str, str], absence_seconds: float
) -> tuple[Choice, ...]:
    if names := [named] if isinstance(named, str) else named:
        if not all(name.strip() for name in names):
            raise InputError("the policy's name is empty. Give a file, or a pack.")
        return tuple(map(Choice, names))
    if from_environment := environ.get(POLICY_VARIABLE):
        return (Choice(from_environment, f"from {POLICY_VARIABLE}"),)
    project, trust = _look_around(folder or Path.cwd(), absence_seconds)
    # A file that is added below a trusted one is an edit too, so it must not displace it.
    if trust:
        whose = "this project's" if trust.path == project else "the enclosing project's"
        where = f" as {trust.granted_to}" if trust.is_inherited else ""
        root = Choice(trust.path, f"{whose}, trusted{where}", trust=trust)
    elif _is_file(own := config_folder() / POLICY_NAME, absence_seconds):
        root = Choice(own, "yours")
    else:
        root = Choice(DEFAULT_PACK, "the default")
    if project is None or project == root.reference:
        return (root,)
    return root, Choice(project, "this project's, untrusted: it can only tighten", trusted=False)


def find_project_policy(folder: Path, absence_seconds: float = ABSENCE_SECONDS) -> Path | None:
    """The nearest toolveto.toml in or above a folder, other than the user's or the system's.

    One that is trusted counts even if it has been deleted.
    """
    return _look_around(folder, absence_seconds)[0]


def _look_around(folder: Path, absence_seconds: float) -> tuple[Path | None, Trust | None]:
    """The nearest project policy, and the nearest trusted one."""
    folder = folder.resolve()
    taken = config_folder().resolve(), system_folder()
    folders = [each for each in (folder, *folder.parents) if each not in taken]
    trust = nearest_trust(folders)
    for path in (each / POLICY_NAME for each in folders):
        if _is_file(path, absence_seconds) or (trust and path == trust.path):
            return path, trust
    return (trust.path if trust else None), trust


def _is_file(path: Path, absence_seconds: float) -> bool:
    """Whether a file has this name. Raises InputError if anything else has it."""
    if not (is_present(path) or (appears(path, absence_seconds) and is_present(path))):
        return False
    # Skipping it would drop its rules unnoticed, and reading a pipe or a device could hang.
    found = signature(path)
    if (found and not found.is_file) or (not found and path.is_symlink()):
        raise InputError(f"{path}: is a broken link, or not a regular file. Repair or remove it.")
    return True


def load(choices: Sequence[Choice], environ: Mapping[str, str]) -> Resolution:
    """The chosen files, loaded once none is being saved. This is the second half of `resolve`."""
    return when_still(functools.partial(load_watched, choices, environ))


def load_watched(
    choices: Sequence[Choice],
    environ: Mapping[str, str],
    watch: Watch,
    protect: Sequence[Path] = (),
) -> Resolution:
    """One attempt at `load`, which counts only if `watch` sees no file change.

    `protect` adds to the files that rules with `policy_files` guard.
    """
    files = [_file_for(choice, watch) for choice in choices]
    own = config_folder() / POLICY_NAME
    has_own = os.path.lexists(own)
    rests_on = (path for choice in choices if choice.trust for path in choice.trust.rests_on)
    # Whoever writes these picks the policy or forges an approval, and XDG_* can move them.
    deciding = trust_file(), own, state_folder(), system_folder()
    stack = [file for file, _, _ in files]
    has_system = choices[0].role == SYSTEM_ROLE
    if has_own:
        stack.insert(has_system, PolicyFile(own, only_if_extended=True, stands_for=USER_PACK))
    policy = Policy.from_files(
        stack,
        environ=environ,
        protect=(*deciding, *rests_on, *protect),
        watch=watch,
    )
    if not has_own and any(each.source == USER_PACK for each in policy.layers):
        watch.await_quiet(own)
        if os.path.lexists(own):  # An editor had moved it aside.
            return load_watched(choices, environ, watch, protect)
    if has_system:
        policy = _placing.with_system_state(policy, source_of(choices[0].reference))
    notes = {source_of(file.path): (role, waiting) for file, role, waiting in files}
    layers = []
    for each in policy.layers:
        role, waiting = notes.get(
            each.source, ("yours" if each.source == str(own) else "a base", ())
        )
        layers.append(Layer(each, role, each.edit.waiting if each.edit else waiting))
    named = [each for each in choices if not each.role]
    choice = named[-1] if named else next(each for each in choices if each.role != SYSTEM_ROLE)
    source = source_of(choice.reference)
    chosen = next((layer for layer in layers if layer.policy.source == source), layers[-1])
    owner = _placing.owner_of_state(chosen.policy, choice.trust)
    resolution = Resolution(tuple(layers), chosen, owner, tuple(watch.source_faults()))
    return resolution._with_top(_placing.with_default_store(policy, choice.trust))


def source_of(reference: str | Path) -> str:
    """A pack's name, or a file's absolute path, as its layer's `source` gives it."""
    is_pack = str(reference).startswith(PACK_PREFIX)
    return str(reference if is_pack else Path(reference).expanduser().absolute())


def _file_for(choice: Choice, watch: Watch) -> tuple[PolicyFile, str, tuple[str, ...]]:
    """How to read a choice, its role, and what waits for trust if the file has been deleted."""
    trust, role = choice.trust, choice.role
    if not trust:
        return PolicyFile(choice.reference, trusted=choice.trusted, read=choice.read), role, ()
    as_trusted = PolicyFile(choice.reference, read=trust.read)
    if all(_still_holds(trust.on_disk(path), text, watch) for path, text in trust.texts):
        return as_trusted, role, ()
    if is_present(trust.path):
        edited = PolicyFile(
            choice.reference, read=lambda path: watch.read(trust.on_disk(path)), baseline=trust.read
        )
        return edited, f"{role}, with edits that can only tighten", ()
    if trust.is_inherited:  # The file may be untracked, or newer than the worktree's branch.
        return as_trusted, f"{role}, absent from this worktree", ()
    return (
        as_trusted,
        f"{role}, since deleted",
        (f"the deletion of {trust.path}. Its rules hold until you add --revoke",),
    )


def _still_holds(path: Path, text: PolicyText, watch: Watch) -> bool:
    """Whether a file, once it is quiet, has the text that was trusted."""
    watch.await_quiet(path)
    try:
        return path.is_file() and watch.read(path) == text
    except ValueError:
        return False
