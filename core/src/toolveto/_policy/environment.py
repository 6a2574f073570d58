"""What a policy may read from outside itself while it loads."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Set
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import attrs

from toolveto._policy.checking import fold

TRUST_HINT = "If you have read the project's policy and trust it, run `toolveto trust` there."


@attrs.define
class Environment:
    """What `{ env = "NAME" }` may read during one load, and what the load has used."""

    trusted: bool
    variables: Mapping[str, str]
    secrets: set[str] = attrs.Factory(set)
    secret_texts: set[str] = attrs.Factory(set)
    files: set[Path] = attrs.Factory(set)

    def read(self, name: object) -> str:
        if not self.trusted:
            raise ValueError(f"an untrusted policy cannot read the environment. {TRUST_HINT}")
        value = self.variables.get(str(name))
        if not value:
            raise ValueError(f"the environment variable {name} is not set. Set it.")
        self.secrets.add(value)
        return value

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _environment.set(self)
        try:
            yield
        finally:
            _environment.reset(token)


# Unset outside a load, so a value that comes from a call can never name a variable.
_environment: ContextVar[Environment | None] = ContextVar("environment", default=None)


def policy_files() -> Set[Path]:
    """The files that make up the policy being loaded, and those that its plugins write.

    For a plugin to call while it is being built. The set is complete when the load is.
    """
    environment = _environment.get()
    return environment.files if environment else frozenset()


def policy_environ() -> Mapping[str, str]:
    """The variables of the policy being loaded, which a resident host takes from its client."""
    environment = _environment.get()
    return environment.variables if environment else os.environ


def reads_environment(value: Any) -> bool:
    """Whether `{ env = "NAME" }` is anywhere in a value."""
    if isinstance(value, Mapping):
        return _names_a_variable(value) or any(map(reads_environment, value.values()))
    return isinstance(value, (list, tuple)) and any(map(reads_environment, value))


def _names_a_variable(value: Any) -> bool:
    return isinstance(value, Mapping) and [fold(key) for key in value] == ["env"]


def from_env(value: Any, *, is_text: bool = False) -> str | None:
    """The variable's text, if the value is `{ env = "NAME" }`.

    `is_text` says that the setting takes any text, and not only a number, a flag or a choice.
    """
    if isinstance(value, str):
        return None
    environment = _environment.get()
    if environment and _names_a_variable(value):
        text = environment.read(*value.values())
        if is_text:
            environment.secret_texts.add(text)
        return text
    return None
