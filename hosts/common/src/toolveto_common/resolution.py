"""Which policy applies here. Every command and hook asks this module, which needs no click.

State that must outlive a process, and for which the policy names no store, is kept as follows.

| whose state                       | file                                                       |
|-----------------------------------|------------------------------------------------------------|
| a trusted policy's, or its edit's | the one that its rule declares, beside the policy          |
| a git worktree's                  | the main checkout's, so that a new worktree resets no count|
| an untrusted policy's             | one in the user's state folder, never in the stranger's    |
| a host's that pauses to ask       | one in the user's state folder                             |
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto import Fault, Guard, Policy, PolicyError, PolicyText
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, is_present, state_folder
from toolveto_common.trust_list import POLICY_NAME as POLICY_NAME
from toolveto_common.trust_list import Trust, nearest_trust, trust_file
from toolveto_common.watching import Watch, appears, signature, when_still

PACK_PREFIX = "toolveto:"
DEFAULT_PACK = f"{PACK_PREFIX}coding-agent"
POLICY_VARIABLE = "TOOLVETO_POLICY"

#: How long a file may be missing while an editor that has moved it aside writes the new one.
ABSENCE_SECONDS = 0.05
_MOST_NAMED = 10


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
        return self.policy.name + role + (f", including {included}" if included else "")


@attrs.frozen
class Resolution:
    """The policies in force: the root, then any that can only tighten it."""

    layers: tuple[Layer, ...]
    #: The policy file whose state this shares: in a git worktree, the main checkout's.
    state_owner: str | None = None

    def describe(self) -> list[str]:
        """Lines that tell a person which files were used, and what in them is waiting for trust."""
        lines = [f"Policy: {layer.describe()}" for layer in self.layers]
        return lines + self.describe_waiting()

    def describe_waiting(self) -> list[str]:
        """A line that says what is waiting for trust, if anything is."""
        waiting = self.layers[0].waiting
        if not waiting:
            return []
        more = len(waiting) - _MOST_NAMED
        named = "; ".join(waiting[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
        return [f"Waiting for `{self.trust_command()}`: {named}."]

    def trust_command(self) -> str:
        """The command that trusts the root. The bare one would trust a nearer file, if any."""
        root, *forks = self.layers
        folder = [str(Path(root.policy.name).parent)] if forks else []
        return shlex.join(["toolveto", "trust", *folder])

    def for_pausing_host(self, host: str) -> Resolution:
        """The same policies for a host that pauses to ask, and goes on in another process."""
        root, *forks = self.layers
        policy = _with_durable_store(root.policy, host, self.state_owner)
        return attrs.evolve(self, layers=(attrs.evolve(root, policy=policy), *forks))

    @contextlib.contextmanager
    def guard(self, **options: Any) -> Iterator[Guard]:
        """A guard for all the layers, closed afterwards. Takes the options of Guard."""
        root, *forks = (layer.policy for layer in self.layers)
        with contextlib.ExitStack() as opened:
            guard = opened.enter_context(Guard(root, **options))
            for policy in forks:
                guard = opened.enter_context(guard.fork(policy, name=policy.name))
            yield guard


class Choice(NamedTuple):
    """A file or a pack that is to be one layer."""

    reference: str | Path
    role: str = ""
    trusted: bool = True
    #: Set for a project's policy that the user has trusted.
    trust: Trust | None = None


def resolve(named: str | None = None, *, folder: Path | None = None) -> Resolution:
    """Load the policy for work in `folder`, by default the current one. Opens no plugin.

    Raises PolicyError with the faults of every file, or InputError.
    """
    return load(choose(named, folder, os.environ), os.environ)


def choose(
    named: str | None,
    folder: Path | None,
    environ: Mapping[str, str],
    absence_seconds: float = ABSENCE_SECONDS,
) -> tuple[Choice, ...]:
    """The files that apply, the root first. This is the first half of `resolve`."""
    if named is not None:
        if not named.strip():
            raise InputError("the policy's name is empty. Give a file, or a pack.")
        return (Choice(named),)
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
    """The nearest toolveto.toml in or above a folder, other than the user's own.

    One that is trusted counts even if it has been deleted.
    """
    return _look_around(folder, absence_seconds)[0]


def _look_around(folder: Path, absence_seconds: float) -> tuple[Path | None, Trust | None]:
    """The nearest project policy, and the nearest trusted one."""
    folder = folder.resolve()
    own = config_folder().resolve()
    folders = [each for each in (folder, *folder.parents) if each != own]
    trust = nearest_trust(folders)
    for path in (each / POLICY_NAME for each in folders):
        if _is_file(path, absence_seconds) or (trust and path == trust.path):
            return path, trust
    return (trust.path if trust else None), trust


def _is_file(path: Path, absence_seconds: float) -> bool:
    """Whether a file has this name. Raises InputError if anything else has it."""
    if not appears(path, absence_seconds):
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
    layers: list[Layer] = []
    faults: list[Fault] = []
    # The root is loaded last, so that its rules guard the other layers' files as well as its own.
    for choice in reversed(choices):
        files = (name for layer in layers for name in layer.policy.files)
        later = [Path(name) for name in files if not name.startswith(PACK_PREFIX)]
        try:
            layers.insert(0, _load_layer(choice, environ, watch, [*protect, *later]))
        except PolicyError as error:
            faults[:0] = error.faults
    if faults:
        raise PolicyError(faults)
    trust = choices[0].trust
    owner = str(trust.granted_to) if trust else layers[0].policy.name
    root = _with_default_store([layer.policy for layer in layers], trust)
    return Resolution((attrs.evolve(layers[0], policy=root), *layers[1:]), owner)


def _load_layer(
    choice: Choice, environ: Mapping[str, str], watch: Watch, protect: Sequence[Path]
) -> Layer:
    trust, role = choice.trust, choice.role
    from_file = functools.partial(
        Policy.from_file,
        choice.reference,
        trusted=choice.trusted,
        environ=environ,
        # Whoever writes these picks the policy or forges an approval, and XDG_* can move them.
        protect=(
            trust_file(),
            config_folder() / POLICY_NAME,
            state_folder(),
            *(trust.rests_on if trust else ()),
            *protect,
        ),
    )
    if not trust:
        return Layer(from_file(read=watch.read), role)
    if all(_still_holds(path, text, watch) for path, text in trust.texts):
        return Layer(from_file(read=trust.read), role)
    if is_present(trust.path):
        policy = from_file(read=watch.read, baseline=trust.read)
        assert policy.edit is not None
        return Layer(policy, f"{role}, with edits that can only tighten", policy.edit.waiting)
    if trust.is_inherited:  # The file may be untracked, or newer than the worktree's branch.
        return Layer(from_file(read=trust.read), f"{role}, absent from this worktree")
    deletion = "the file's deletion, which takes --revoke"
    return Layer(from_file(read=trust.read), f"{role}, since deleted", (deletion,))


def _still_holds(path: Path, text: PolicyText, watch: Watch) -> bool:
    """Whether a file, once it is quiet, has the text that was trusted."""
    watch.await_quiet(path)
    try:
        return path.is_file() and watch.read(path) == text
    except ValueError:
        return False


def _with_default_store(policies: Sequence[Policy], trust: Trust | None) -> Policy:
    """The first of some layers, with the store that they all need. `trust` is its own."""
    root = policies[0]
    if "state" not in root.root_settings and not root.default_store:
        root = attrs.evolve(root, default_store=_store_for_untrusted_rules(policies))
    if not trust or not trust.is_inherited:
        return root

    def in_main_checkout(store: Any) -> Any:
        return store and attrs.evolve(store, folder=trust.in_main_checkout(store.folder))

    settings = {
        k: in_main_checkout(v) if k == "state" else v for k, v in root.root_settings.items()
    }
    default = in_main_checkout(root.default_store)
    return attrs.evolve(root, root_settings=settings, default_store=default)


def _with_durable_store(root: Policy, host: str, state_owner: str | None) -> Policy:
    """A root with a durable store, and with no terminal approver: the host asks for itself."""
    settings = dict(root.root_settings)
    if "approver" in settings and settings["approver"].name == "terminal":
        del settings["approver"]
    if "state" not in settings or settings["state"].name == "memory":
        settings["state"] = _private_store(host, state_owner or root.name)
    return attrs.evolve(root, root_settings=settings)


def _store_for_untrusted_rules(policies: Sequence[Policy]) -> Any:
    """The store that some rule declares, or None. The loader gives an untrusted text none."""
    for policy in policies:
        if url := next(filter(None, (rule.declared.store_url for rule in policy.rules)), None):
            if policy.edit:
                return _store(url, Path(policy.name).parent)
            return _private_store("projects", policy.name)
    return None


def _private_store(subfolder: str, policy_name: str) -> Any:
    """A store for one policy alone, in the user's state folder."""
    name = hashlib.sha256(os.fsencode(policy_name)).hexdigest()[:16]
    return _store(f"sqlite:///{name}.db", state_folder() / subfolder)


def _store(url: str, folder: Path) -> Any:
    return Policy.from_dict({"state": {"url": url}}, folder=folder).root_settings["state"]
