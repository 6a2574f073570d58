"""A log that goes to Python's `logging`. Each guard, in each process, has its own chain."""

import logging
import os
import threading
import weakref

from toolveto import Shared
from toolveto_audit._chain import START, Sealer


class _Chain:
    """One process's head, and the lock on it."""

    def __init__(self) -> None:
        self.head = START
        self.lock = threading.RLock()


class _Chains(dict[int, _Chain]):
    """One guard's chain in each process. A reloaded policy's rule carries it on."""


_chains = weakref.WeakValueDictionary[tuple[int, str], _Chains]()


class LoggerLog:
    """A log that sends each record to a logger."""

    def __init__(self, shared: Shared, name: str, sealer: Sealer) -> None:
        self._logger = logging.getLogger(f"toolveto.{name}")
        self._sealer = sealer
        # Only its store tells which guard a rule is in. It is held, so that its id is not reused.
        self._shared = shared
        self._by_process = _chains.setdefault((id(shared), name), _Chains())

    def append(self, fields: bytes) -> None:
        logger = self._logger
        if not (logger.isEnabledFor(logging.INFO) and self._has_listener()):
            raise OSError(
                f"nothing handles INFO messages of the logger {logger.name}, so the audit record "
                "would be lost. Add a handler, as logging.basicConfig(level=logging.INFO) does."
            )
        process = os.getpid()
        chain = self._by_process.get(process) or self._by_process.setdefault(process, _Chain())
        with chain.lock:
            line, head = self._sealer.seal(chain.head, fields)
            logger.info("%s", line.decode())
            chain.head = head

    def close(self) -> None:
        """Do nothing, since handlers belong to the application."""

    def _has_listener(self) -> bool:
        logger: logging.Logger | None = self._logger
        while logger:
            if any(handler.level <= logging.INFO for handler in logger.handlers):
                return True
            logger = logger.parent if logger.propagate else None
        return False
