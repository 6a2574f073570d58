"""A log that goes to Python's `logging`. Each guard has a chain of its own."""

import logging
import threading

from toolveto_audit._chain import START, Sealer


class LoggerLog:
    def __init__(self, name: str, sealer: Sealer) -> None:
        self._logger = logging.getLogger(f"toolveto.{name}")
        self._sealer = sealer
        self._head = START
        self._lock = threading.RLock()

    def append(self, fields: bytes) -> None:
        logger = self._logger
        if not (logger.isEnabledFor(logging.INFO) and self._has_listener()):
            raise OSError(
                f"nothing handles INFO messages of the logger {logger.name}, so the audit record "
                "would be lost. Add a handler, as logging.basicConfig(level=logging.INFO) does."
            )
        with self._lock:
            line, head = self._sealer.seal(self._head, fields)
            logger.info("%s", line.decode())
            self._head = head

    def close(self) -> None:
        """Handlers belong to the application."""

    def _has_listener(self) -> bool:
        logger: logging.Logger | None = self._logger
        while logger:
            if any(handler.level <= logging.INFO for handler in logger.handlers):
                return True
            logger = logger.parent if logger.propagate else None
        return False
