"""Which policy applies here. Every command and hook asks this module, which needs no click."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto import Fault, Guard, Policy, PolicyError, PolicyText
from toolveto_common.errors import InputError
from toolveto_common.files import config_folder, database_in, is_present, state_folder
from toolveto_common.trust_list import Texts, trust_file, trusted_texts
from toolveto_common.watching import Watch, appears, signature, when_still

# These are public. The other names are shared only with toolveto's own hosts.
__all__ = ["Layer", "Resolution", "resolve"]

PACK_PREFIX = "toolveto:"
DEFAULT_PACK = f"{PACK_PREFIX}coding-agent"
POLICY_NAME = "toolveto.toml"
POLICY_VARIABLE = "TOOLVETO_POLICY"

#: How long a file may be missing while an editor that has moved it aside writes the new one.
ABSENCE_SECONDS = 0.05
_MOST_NAMED = 10
_PROJECT_DATABASE = ".toolveto/state.db"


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
    #: For a trusted project, the texts that were trusted.
    texts: Texts = ()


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
    """The first half of `resolve`: which files apply, without loading them."""
    if named is not None:
        if not named.strip():
            raise InputError("the policy's name is empty. Give a file, or a pack.")
        return (Choice(named),)
    if from_environment := environ.get(POLICY_VARIABLE):
        return (Choice(from_environment, f"from {POLICY_VARIABLE}"),)
    project = find_project_policy(folder or Path.cwd(), absence_seconds)
    root = _nearest_trusted(project) or _users_own(absence_seconds)
    if project is None or project == root.reference:
        return (root,)
    return root, Choice(project, "this project's, untrusted: it can only tighten", trusted=False)


def _nearest_trusted(project: Path | None) -> Choice | None:
    """A file that is added below a trusted one is an edit too, so it must not displace it."""
    if project is None:
        return None
    trusted = trusted_texts()
    for path in (folder / POLICY_NAME for folder in project.parents):
        if texts := trusted.get(str(path)):
            whose = "this project's" if path == project else "the enclosing project's"
            return Choice(path, f"{whose}, trusted", texts=texts)
    return None


def _users_own(absence_seconds: float) -> Choice:
    path = config_folder() / POLICY_NAME
    has_own = _is_file(path, absence_seconds)
    return Choice(path, "yours") if has_own else Choice(DEFAULT_PACK, "the default")


def load(choices: Sequence[Choice], environ: Mapping[str, str]) -> Resolution:
    """The second half of `resolve`. It waits for files that are being saved."""
    return when_still(functools.partial(load_watched, choices, environ))


def load_watched(choices: Sequence[Choice], environ: Mapping[str, str], watch: Watch) -> Resolution:
    """One attempt at `load`, which counts only if `watch` sees no file change."""
    layers = []
    faults: list[Fault] = []
    for choice in choices:
        try:
            layers.append(_load_layer(choice, environ, watch))
        except PolicyError as error:
            faults += error.faults
    if faults:
        raise PolicyError(faults)
    return Resolution(_with_a_store_for_untrusted_rules(layers))


def _load_layer(choice: Choice, environ: Mapping[str, str], watch: Watch) -> Layer:
    from_file = functools.partial(
        Policy.from_file,
        choice.reference,
        trusted=choice.trusted,
        environ=environ,
        # Whoever writes these decides which policy applies, and XDG_CONFIG_HOME can move them.
        protect=(trust_file(), config_folder() / POLICY_NAME),
    )
    if not choice.texts:
        return Layer(from_file(read=watch.read), choice.role)
    read_trusted = functools.partial(_read_trusted, dict(choice.texts))
    if all(_still_holds(path, text, watch) for path, text in choice.texts):
        return Layer(from_file(read=read_trusted), choice.role)
    if not is_present(Path(choice.reference)):
        deletion = "the file's deletion, which takes --revoke"
        return Layer(from_file(read=read_trusted), f"{choice.role}, since deleted", (deletion,))
    policy = from_file(read=watch.read, baseline=read_trusted)
    assert policy.edit is not None
    return Layer(policy, f"{choice.role}, with edits that can only tighten", policy.edit.waiting)


def _read_trusted(texts: Mapping[Path, PolicyText], path: Path) -> PolicyText:
    if path not in texts:
        raise ValueError("is not one of the files that were trusted. Run `toolveto trust`.")
    return texts[path]


def _still_holds(path: Path, text: PolicyText, watch: Watch) -> bool:
    watch.await_quiet(path)
    try:
        return path.is_file() and watch.read(path) == text
    except ValueError:
        return False


def _with_a_store_for_untrusted_rules(layers: list[Layer]) -> tuple[Layer, ...]:
    """An untrusted text picks no store, so its per-user quota would restart with each process."""
    root, *forks = layers
    has_store = "state" in root.policy.root_settings or root.policy.default_store
    in_need = next((layer.policy for layer in layers if _needs_a_store(layer.policy)), None)
    if has_store or in_need is None:
        return tuple(layers)
    store = _store_for(in_need)["state"]
    return attrs.evolve(root, policy=attrs.evolve(root.policy, default_store=store)), *forks


def _needs_a_store(policy: Policy) -> bool:
    return any(getattr(rule.plugin, "store_url", None) for rule in policy.rules)


def _store_for(untrusted: Policy) -> Mapping[str, Any]:
    """Root settings. An edit gets the store that it will have once trusted, so counts go on.

    A stranger's folder is not written to, nor is a place that a link in the project leads to.
    """
    folder = Path(untrusted.name).parent
    database = folder / _PROJECT_DATABASE
    if untrusted.edit and not any(map(Path.is_symlink, (database, database.parent))):
        state = {"state": {"url": f"sqlite:///{_PROJECT_DATABASE}"}}
        return Policy.from_dict(state, folder=folder).root_settings
    return database_in(state_folder() / "projects", untrusted.name)


def find_project_policy(folder: Path, absence_seconds: float = ABSENCE_SECONDS) -> Path | None:
    """The nearest toolveto.toml in or above a folder, other than the user's own.

    One that is trusted counts even if it has been deleted.
    """
    folder = folder.resolve()
    own = config_folder().resolve()
    trusted = trusted_texts()
    for each in (folder, *folder.parents):
        path = each / POLICY_NAME
        if each != own and (_is_file(path, absence_seconds) or trusted.get(str(path))):
            return path
    return None


def _is_file(path: Path, absence_seconds: float) -> bool:
    """False if nothing has this name. Raises InputError if something other than a file has."""
    if not appears(path, absence_seconds):
        return False
    # Skipping it would drop its rules unnoticed, and reading a pipe or a device could hang.
    found = signature(path)
    if (found and not found.is_file) or (not found and path.is_symlink()):
        raise InputError(f"{path}: is a broken link, or not a regular file. Repair or remove it.")
    return True
