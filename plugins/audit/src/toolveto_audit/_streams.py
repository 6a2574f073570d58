"""Logs that are sent away, and cannot be read back. Each guard has its own chain in a process."""

import logging
import os
import sys
import threading
import weakref
from typing import Protocol

import attrs

from toolveto import Shared
from toolveto_audit._chain import START, Sealer


class Destination(Protocol):
    """Where a rule sends its lines. `check_ready()` and `close()` are optional."""

    def send(self, line: str) -> None:
        """Deliver one record, or raise. It is never called by two threads at once."""


class _Chain:
    """One process's head, and the lock on it."""

    def __init__(self) -> None:
        self.head = START
        self.lock = threading.RLock()


class _Chains(dict[int, _Chain]):
    """One guard's chain in each process. A reloaded policy's rule carries it on."""


_chains = weakref.WeakValueDictionary[tuple[int, object], _Chains]()


class StreamLog:
    """A log that hands each line to a destination. `identity` tells it from a guard's others."""

    def __init__(
        self, destination: Destination, shared: Shared, identity: object, sealer: Sealer
    ) -> None:
        self._destination = destination
        self._sealer = sealer
        # Only its store tells which guard a rule is in. It is held, so that its id is not reused.
        self._shared = shared
        self._by_process = _chains.setdefault((id(shared), identity), _Chains())

    def append(self, fields: bytes) -> None:
        process = os.getpid()
        chain = self._by_process.get(process) or self._by_process.setdefault(process, _Chain())
        with chain.lock:
            line, head = self._sealer.seal(chain.head, fields)
            self._destination.send(line.decode())
            chain.head = head

    def check_ready(self) -> None:
        if check := getattr(self._destination, "check_ready", None):
            check()

    def close(self) -> None:
        if close := getattr(self._destination, "close", None):
            close()


@attrs.frozen
class Logger:
    """The destination `logging`: the Python logger `toolveto.NAME`."""

    name: str

    def send(self, line: str) -> None:
        self.check_ready()
        self._logger.info("%s", line)

    def check_ready(self) -> None:
        logger = self._logger
        if not (logger.isEnabledFor(logging.INFO) and self._has_listener()):
            raise OSError(
                f"nothing handles INFO messages of the logger {logger.name}, so the audit record "
                "would be lost. Add a handler, as logging.basicConfig(level=logging.INFO) does."
            )

    @property
    def _logger(self) -> logging.Logger:
        return logging.getLogger(f"toolveto.{self.name}")

    def _has_listener(self) -> bool:
        logger: logging.Logger | None = self._logger
        while logger:
            if any(handler.level <= logging.INFO for handler in logger.handlers):
                return True
            logger = logger.parent if logger.propagate else None
        return False


@attrs.frozen
class Stdout:
    """The destination `stdout`. A server that speaks on stdout has pointed that at stderr."""

    def send(self, line: str) -> None:
        # `sys.stdout` is not used, since any thread may redirect it for a moment.
        stream = sys.__stdout__
        try:
            if stream is None:
                raise ValueError("it is closed")
            stream.write(f"{line}\n")
            stream.flush()
        except (OSError, ValueError) as error:
            raise _stdout_fault(error) from error

    def check_ready(self) -> None:
        import select

        if sys.__stdout__ is None or sys.__stdout__.closed:
            raise _stdout_fault("it is closed")
        if sys.platform != "win32":
            poller = select.poll()
            poller.register(sys.__stdout__, select.POLLOUT)
            found = poller.poll(_PATIENCE_MILLISECONDS)
            if not found or found[0][1] & (select.POLLERR | select.POLLHUP):
                raise _stdout_fault("nothing is reading it")


_PATIENCE_MILLISECONDS = 2000


def _stdout_fault(cause: object) -> OSError:
    return OSError(
        f"cannot write the audit log to standard output ({cause}). "
        "Restart the program with a reader on its output."
    )
