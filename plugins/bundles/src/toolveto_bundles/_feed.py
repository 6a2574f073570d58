"""Following one URL: what its server last gave, and when to ask again."""

import os
import random
import threading
import time
from collections.abc import Mapping

from toolveto_bundles._download import Download, too_slow
from toolveto_bundles._format import Signed, verified

#: Every so many polls send no ETag. nginx gives the same one to files of one size and second.
_POLLS_PER_FULL_FETCH = 10


class Feed:
    """The polling of one URL. It outlives a load, and has a thread only while it fetches."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        public_keys: tuple[str, ...],
        poll_seconds: float,
        timeout_seconds: float,
    ) -> None:
        self._url, self._headers, self._public_keys = url, headers, public_keys
        self._poll_seconds, self._timeout_seconds = poll_seconds, timeout_seconds
        #: The last well-signed bundle that the server gave. It is replaced only by another one.
        self.served: Signed | None = None
        #: Why the last fetch gave no such bundle, or "".
        self.failure = ""
        #: Whether a poll has asked for a load, which then has no need to fetch.
        self.has_news = False
        self._etag = ""
        self._polls = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._fetching = threading.Lock()
        self._due = time.monotonic() + self._poll_seconds * random.uniform(0.8, 1.0)

    def poll(self) -> None:
        """Start a fetch if one is due. It never blocks."""
        if self._pid != os.getpid():  # A fetch's thread stays in the parent.
            self._start_afresh()
        if time.monotonic() >= self._due and self._fetching.acquire(blocking=False):
            self._polls += 1
            self._start(self._etag if self._polls % _POLLS_PER_FULL_FETCH else "")

    def fetch(self, seconds: float) -> None:
        """Fetch now, and wait this long at most. A later answer still counts when it comes."""
        if self._pid != os.getpid():
            self._start_afresh()
        deadline = time.monotonic() + seconds
        # A fetch that is under way may have been answered before the release that is wanted.
        if self._fetching.acquire(timeout=seconds):
            self._start("")
            if self._fetching.acquire(timeout=max(0, deadline - time.monotonic())):
                self._fetching.release()
                return
        self.failure = self.failure or too_slow(seconds)

    def _start(self, etag: str) -> None:
        try:
            threading.Thread(None, self._run, "toolveto-bundle", (etag,), daemon=True).start()
        except RuntimeError:  # The process is out of threads, or is ending.
            self._fetching.release()

    def _run(self, etag: str) -> None:
        started = time.monotonic()
        download = Download(self._url, self._headers, etag, self._timeout_seconds)
        timer = threading.Timer(self._timeout_seconds, download.cut_off)
        try:
            timer.start()
            if answer := download.run():
                signed, self._etag = verified(answer[0], self._public_keys), answer[1]
                if signed != self.served:
                    self.served = signed
            self.failure = ""
        except ValueError as error:
            is_late = time.monotonic() - started >= self._timeout_seconds
            self.failure = too_slow(self._timeout_seconds) if is_late else str(error)
        finally:
            timer.cancel()
            # The jitter spreads out a fleet that was started together.
            self._due = time.monotonic() + self._poll_seconds * random.uniform(0.8, 1.0)
            self._fetching.release()
