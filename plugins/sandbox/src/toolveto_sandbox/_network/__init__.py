"""The network of a sandbox that does not share the machine's."""

import contextlib
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from toolveto import Guard, Rule
from toolveto_sandbox import Needs


class Network:
    """The ways in and out of a sandbox that has a network namespace of its own."""

    #: The loopback ports on which to listen inside.
    ports: Sequence[int] = ()

    @contextlib.contextmanager
    def serve(self, listeners: Mapping[int, socket.socket]) -> Iterator[dict[str, str]]:
        """Serve the sockets that listen inside. Yields the variables that the program needs."""
        yield {}

    def rows(self) -> list[tuple[str, str]]:
        """What can be reached, and why."""
        return [("no host", "no sandbox rule sets network")]

    def enforces(self, rule: Rule) -> bool:
        """Whether a rule holds for the program's connections."""
        return False


def network_for(guard: Guard, needs: Needs, root: Path, session: str) -> Network | None:
    """The network that a policy gives a program. None means that it shares the machine's."""
    return Network() if needs.is_bare else None
