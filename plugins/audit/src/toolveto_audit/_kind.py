"""Kind `audit`: one chained JSON line for every decision, result and stop."""

from pathlib import Path
from typing import Literal, Protocol

import attrs

import toolveto
from toolveto import Context, Event
from toolveto_audit._chain import Sealer, check_key
from toolveto_audit._record import Recorder
from toolveto_audit._sources import StoreLog, lock_path, rotation_folder

_DEFAULT_PATH = Path("audit.jsonl")
_DEFAULT_NAME = "audit"


class _Log(Protocol):
    def append(self, fields: bytes) -> None: ...
    def close(self) -> None: ...


@toolveto.kind("audit", effect="inspect", blocking=True)
@attrs.define(eq=False)
class Audit:
    """The rule that records every event. A call that cannot be recorded is denied."""

    #: "nowhere" keeps no log, and stops a host from keeping its default one.
    to: Literal["file", "store", "logging", "nowhere"] = "file"
    path: Path = _DEFAULT_PATH
    name: str = _DEFAULT_NAME
    key: str | None = attrs.field(default=None, repr=False)
    fsync: bool = False
    max_bytes: int | None = None
    #: Where records go, or None if they go nowhere, as in a dry run.
    _log: _Log | None = attrs.field(init=False, repr=False)
    _recorder: Recorder = attrs.field(init=False, repr=False, factory=Recorder)

    def __attrs_post_init__(self) -> None:
        if self.path.name in ("", "..") or "\0" in str(self.path):
            raise ValueError('its path does not name a file. Give one, as in path = "audit.jsonl".')
        if self.max_bytes is not None and self.max_bytes < 1:
            raise ValueError("max_bytes must be above 0. Leave it out to keep one file.")
        if self.to != "file" and (self.path != _DEFAULT_PATH or self.fsync or self.max_bytes):
            raise ValueError(
                f'path, fsync and max_bytes are for a file, not for to = "{self.to}". '
                "Remove them, or add a second audit rule for the file."
            )
        if self.to == "file" and self.name != _DEFAULT_NAME:
            raise ValueError('name is for to = "store" or "logging". Name a file with path.')
        if self.key is not None:
            check_key(self.key)

    @property
    def files(self) -> tuple[Path | str, ...]:
        if self.to != "file":
            return ()
        return self.path, lock_path(self.path), f"{rotation_folder(self.path)}/"

    @property
    def idle_hooks(self) -> tuple[str, ...]:
        return ("observe",) if self.to == "nowhere" else ()

    @property
    def store_url(self) -> str | None:
        """A log in the store must outlast its process, even if the policy has no [state]."""
        return "sqlite:///.toolveto/state.db" if self.to == "store" else None

    def path_from(self, folder: Path) -> Path:
        # The path is absolute, so that the log stays put if the process changes its folder.
        return (folder / self.path.expanduser()).absolute()

    def open(self, ctx: Context) -> None:
        sealer = Sealer(self.key)
        if ctx.dry_run or self.to == "nowhere":
            self._log = None
        elif self.to == "file":
            from toolveto_audit._file_log import FileLog  # filelock is slow to import.

            path = self.path_from(ctx.folder)
            self._log = FileLog(path, sealer, fsync=self.fsync, max_bytes=self.max_bytes)
        elif self.to == "store":
            self._log = StoreLog(ctx.shared, self.name, sealer)
        else:
            from toolveto_audit._logger import LoggerLog  # Importing logging slows a hook's start.

            self._log = LoggerLog(ctx.shared, self.name, sealer)

    def close(self) -> None:
        if self._log:
            self._log.close()

    @toolveto.hookimpl
    def observe(self, event: Event) -> None:
        if self._log:
            self._log.append(self._recorder.fields(event))
            self._recorder.note_written(event)
