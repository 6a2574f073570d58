"""Which policy applies here. Every command and hook asks this module, which needs no click."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto import Fault, Guard, Policy, PolicyError
from toolveto_cli.errors import InputError
from toolveto_cli.files import config_folder, is_present
from toolveto_cli.trust_list import is_trusted

# These are public. The other names are shared only with toolveto's own hosts.
__all__ = ["Layer", "Resolution", "resolve"]

PACK_PREFIX = "toolveto:"
DEFAULT_PACK = f"{PACK_PREFIX}coding-agent"
POLICY_NAME = "toolveto.toml"
POLICY_VARIABLE = "TOOLVETO_POLICY"


@attrs.frozen
class Layer:
    """One policy in force, and why it was chosen."""

    policy: Policy
    #: Empty for a policy that the caller named.
    role: str = ""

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
        """Lines that tell a person which files were used."""
        return [f"Policy: {layer.describe()}" for layer in self.layers]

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


def resolve(named: str | None = None, *, folder: Path | None = None) -> Resolution:
    """Load the policy for work in `folder`, by default the current one. Opens no plugin.

    Raises PolicyError with the faults of every file, or InputError.
    """
    return load(choose(named, folder, os.environ), os.environ)


def choose(
    named: str | None, folder: Path | None, environ: Mapping[str, str]
) -> tuple[Choice, ...]:
    """The first half of `resolve`: which files apply, without loading them."""
    if named is not None:
        if not named.strip():
            raise InputError("the policy's name is empty. Give a file, or a pack.")
        return (Choice(named),)
    if from_environment := environ.get(POLICY_VARIABLE):
        return (Choice(from_environment, f"from {POLICY_VARIABLE}"),)
    project = find_project_policy(folder or Path.cwd())
    if project and is_trusted(project):
        return (Choice(project, "this project's, trusted"),)
    user = _find_user_policy()
    root = Choice(user, "yours") if user else Choice(DEFAULT_PACK, "the default")
    if project is None:
        return (root,)
    return root, Choice(project, "this project's, untrusted: it can only tighten", trusted=False)


def load(choices: Iterable[Choice], environ: Mapping[str, str]) -> Resolution:
    """The second half of `resolve`."""
    layers = []
    faults: list[Fault] = []
    for reference, role, trusted in choices:
        try:
            policy = Policy.from_file(reference, trusted=trusted, environ=environ)
            layers.append(Layer(policy, role))
        except PolicyError as error:
            faults += error.faults
    if faults:
        raise PolicyError(faults)
    return Resolution(tuple(layers))


def _find_user_policy() -> Path | None:
    """The policy in the user's config folder, if they have written one."""
    path = config_folder() / POLICY_NAME
    return _require_file(path) if is_present(path) else None


def find_project_policy(folder: Path) -> Path | None:
    """The nearest toolveto.toml in or above a folder, other than the user's own."""
    folder = folder.resolve()
    own = config_folder().resolve()
    for each in (folder, *folder.parents):
        if each != own and is_present(each / POLICY_NAME):
            return _require_file(each / POLICY_NAME)
    return None


def _require_file(path: Path) -> Path:
    # Skipping it would drop its rules unnoticed, and reading a pipe or a device could hang.
    if not path.is_file():
        raise InputError(f"{path}: is a broken link, or not a regular file. Repair or remove it.")
    return path
