"""The resident process, which keeps guards loaded between hooks. `_launch` starts it."""

import asyncio
import contextlib
import functools
import os
import socket
import sys
import sysconfig
import time
from pathlib import Path

from toolveto.watching import signature
from toolveto_coding_agents import _client as client
from toolveto_coding_agents._client import ACCEPTED, LEAVING
from toolveto_coding_agents._launch import BACKLOG
from toolveto_coding_agents._service import Service
from toolveto_coding_agents._wire import packed_reply, read_body, request_in

_IDLE_SECONDS = 900.0
_TICK_SECONDS = 2.0


class Resident:
    """The server on the hooks' socket."""

    def __init__(self, socket_path: Path, lock: int, idle_seconds: float) -> None:
        self._socket_path = socket_path
        self._lock = lock
        self._idle_seconds = idle_seconds
        self._service = Service()
        #: The files and folders that hold the code in use, as they were when it was imported.
        self._code = {path: signature(path) for path in (client.__file__, *_IMPORT_PATH)}
        self._last_used = time.monotonic()
        self._busy = 0
        self._is_leaving = False

    async def serve(self, listener: socket.socket) -> None:
        """Answer hooks until the process is idle, outdated or told to leave."""
        server = await asyncio.start_unix_server(self._attend, sock=listener, backlog=BACKLOG)
        with contextlib.closing(server), contextlib.closing(self._service):
            while not self._is_leaving or self._busy:
                await asyncio.sleep(min(_TICK_SECONDS, self._idle_seconds))
                is_idle = time.monotonic() - self._last_used > self._idle_seconds
                is_idle = is_idle and not self._service.has_running_commands()
                if (is_idle and not self._busy) or not self._socket_path.exists():
                    self._leave()

    def _leave(self) -> None:
        """Give up the socket, so that the next hook starts a new process at once."""
        if not self._is_leaving:
            self._is_leaving = True
            self._socket_path.unlink(missing_ok=True)
            os.close(self._lock)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._busy += 1
        try:
            body = await read_body(reader)
            if not body or any(signature(path) != was for path, was in self._code.items()):
                self._leave()
            if self._is_leaving:
                writer.write(LEAVING)
            else:
                writer.write(ACCEPTED)
                reply = await packed_reply(self._service.answer(request_in(body)), reader)
                for path in _editable(len(sys.modules)) - self._code.keys():
                    self._code[path] = signature(path)
                writer.write(reply)
            writer.close()
            await writer.wait_closed()
        except (OSError, EOFError, ValueError):
            writer.close()
        finally:
            self._busy -= 1
            self._last_used = time.monotonic()


@functools.lru_cache(maxsize=1)
def _editable(_module_count: int) -> set[str]:
    """The imported files that an edit can change with no install, as after `pip install -e`."""
    files = (getattr(each, "__dict__", {}).get("__file__") for each in sys.modules.copy().values())
    return {file for file in files if file and not file.startswith(_LIBRARIES)}


_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
#: These folders change when any package is installed or removed.
_IMPORT_PATH = tuple(sys.path)

if __name__ == "__main__":
    name, listener, lock = sys.argv[1:]
    idle = float(os.environ.get("TOOLVETO_IDLE_SECONDS") or _IDLE_SECONDS)
    resident = Resident(Path(name).absolute(), int(lock), idle)
    asyncio.run(resident.serve(socket.socket(fileno=int(listener))))
