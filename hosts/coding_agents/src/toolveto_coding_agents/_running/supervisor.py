"""The socket on which `toolveto run` hears the hooks inside, and the thread that answers them."""

import contextlib
import os
import select
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from toolveto_coding_agents._client import SUPERVISOR_SOCKET
from toolveto_coding_agents._launch import BACKLOG
from toolveto_coding_agents._running.plan import Plan

_CLOSING_SECONDS = 5.0


class Supervisor:
    """A private folder with a socket and tickets, which the sandbox shows read-only."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._opened = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as opened:
            self.folder = Path(tempfile.mkdtemp(prefix="toolveto-hooks-")).resolve()
            opened.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._listener = opened.enter_context(socket.socket(socket.AF_UNIX))
            # The folder's own path may be too long for a socket.
            opened.callback(os.close, folder := os.open(self.folder, os.O_RDONLY))
            self._listener.bind(f"/proc/self/fd/{folder}/{Path(SUPERVISOR_SOCKET).name}")
            self._listener.listen(BACKLOG)
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._opened.close()

    def start(self, first_process: Callable[[], int | None]) -> None:
        """Answer until this is closed. `first_process` gives the id of process 1 in the sandbox."""
        ended, ending = os.pipe()
        thread = threading.Thread(target=self._serve, args=(first_process, ended), daemon=True)
        thread.start()
        self._opened.callback(thread.join, _CLOSING_SECONDS)
        self._opened.callback(os.close, ending)

    def _serve(self, first_process: Callable[[], int | None], ended: int) -> None:
        # If this fails, the socket closes, and so each hook denies at once.
        with self._listener, open(ended, "rb", 0):
            # Most commands send no event, and are spared the imports.
            if ended not in select.select([self._listener.fileno(), ended], [], [])[0]:
                from toolveto_coding_agents._running.service import serve

                serve(self._plan, self.folder, self._listener, first_process(), ended)
