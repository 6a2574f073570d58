"""The class through which a coding agent's own permission rules join `toolveto convert`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, TypeVar

from toolveto_common.converting.conversion import Conversion

Agent = TypeVar("Agent")


class PermissionReader(ABC, Generic[Agent]):
    """The finder and translator of one agent's permission rules."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @abstractmethod
    def files(self) -> list[Path]:
        """Where the user and this project may keep them, each overriding those before it."""

    @abstractmethod
    def recognises(self, file: Path) -> bool:
        """Whether a file that is not a policy is in one of its formats. May raise InputError."""

    @abstractmethod
    def read(self, files: Sequence[Path]) -> Conversion:
        """The rules in such files, in a policy's terms. Raises InputError."""
