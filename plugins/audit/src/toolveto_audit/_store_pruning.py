"""Deleting the oldest records of a log in the store."""

from __future__ import annotations

from collections.abc import Iterator

from toolveto_audit._retention import HOUR, STEPS, Dated, Retention
from toolveto_audit._store_log import StoreLog

_MOST_ROWS_IN_A_CUT = 5000
_SAMPLED_ROWS = 500
#: A store's noted size is measured again if it is this many times what a sample suggests.
_DOUBTFUL_RATIO = 4


class StorePruner:
    """What deletes rows, in short transactions that leave the head alone. Any number may run."""

    def __init__(self, log: StoreLog, retention: Retention) -> None:
        self._log = log
        self._retention = retention
        self._step = (retention.size or 0) // STEPS
        self._written = 0

    def has_grown(self, size: int) -> bool:
        self._written += size
        if not self._step or self._written < self._step // 2:
            return False
        self._written = 0
        return True

    def steps(self) -> Iterator[None]:
        log, retention = self._log, self._retention
        while retention.size and log.measure_more():
            yield
        if self._size_is_doubtful():
            log.forget_size()
            while log.measure_more():
                yield
        # A log is let go some way past where it is cut to, so that checkpoints are few.
        oldest = self.oldest()
        is_too_old = retention.days and not (oldest and oldest.time >= retention.expiry(HOUR))
        if not (is_too_old or self._excess(log.extent().size) > self._step):
            return
        newest = log.head().seq
        while last := self._last_to_drop(newest):
            if log.head() != last.head:
                [kept] = log.read(range(last.head.seq + 1, last.head.seq + 2))
                if log.first_number() > last.head.seq:
                    return  # Another process is pruning.
                retention.require_sequel(last, kept)
            log.append(retention.checkpoint(last))
            while log.drop_some(last.head.seq):
                yield
            yield

    def oldest(self) -> Dated | None:
        return self._retention.date(next(self._log.lines()))

    def _size_is_doubtful(self) -> bool:
        """Whether the noted size calls for a cut that a sample of the rows does not bear out."""
        first, measured, size = self._log.extent()
        if self._excess(size) <= self._step:
            return False
        rows = range(first, measured + 1)
        stride = len(rows) // _SAMPLED_ROWS + 1
        estimate = stride * sum(map(len, self._log.read(rows[::stride])))
        return size > estimate * (_DOUBTFUL_RATIO if stride > 1 else 1)

    def _excess(self, size: int) -> int:
        return size - (STEPS - 2) * self._step if self._step else 0

    def _last_to_drop(self, newest: int) -> Dated | None:
        extent, expiry, last = self._log.extent(), self._retention.expiry(), None
        excess = self._excess(extent.size)
        for line in self._log.read(range(extent.first, newest + 1)):
            if not line and self._log.extent().first != extent.first:
                return None  # Another process is pruning.
            if record := self._retention.date(line):
                if excess <= 0 and record.time >= expiry:
                    break
                last = record
                if last.head.seq - extent.first >= _MOST_ROWS_IN_A_CUT:
                    break
            excess -= len(line)
        # An old record that was copied to a later row must not be cut again and again.
        return last if last and last.head.seq >= extent.first else None
