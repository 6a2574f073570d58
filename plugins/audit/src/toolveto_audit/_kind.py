"""Kind `audit`: one chained JSON line for every decision, result and stop."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

import toolveto
from toolveto import Context, Event, PluginError
from toolveto.catalog import Catalog
from toolveto_audit._chain import Sealer, check_key
from toolveto_audit._pruning import PrunedLog
from toolveto_audit._record import Recorder
from toolveto_audit._retention import STEPS, Retention
from toolveto_audit._sources import index_folder, lock_path, rotation_folder
from toolveto_audit._store_log import StoreLog

if TYPE_CHECKING:
    from toolveto_audit._file_log import FileLog

#: Where else records can be sent: attrs classes with `send(line)`. They may have the fields `name`
#: and `address`, and the methods `check_ready()` and `close()`.
destinations = Catalog("toolveto.audit_destinations", "audit destination")

_DEFAULT_PATH = Path("audit.jsonl")
_DEFAULT_NAME = "audit"
_NOT_SENT = ("file", "store", "nowhere")
_SMALLEST_CAP = 16 * 1024


class _Log(Protocol):
    def append(self, fields: bytes) -> None: ...
    def check_ready(self) -> None: ...
    def close(self) -> None: ...


@toolveto.kind("audit", effect="inspect", blocking=True)
@attrs.define(eq=False)
class Audit:
    """The rule that records every event. A call that cannot be recorded is denied."""

    #: "nowhere" keeps no log, and stops a host from keeping its default one.
    to: Literal["file", "store", "stdout", "syslog", "otel", "logging", "nowhere"] | str = "file"
    path: Path = _DEFAULT_PATH
    name: str = _DEFAULT_NAME
    key: str | None = attrs.field(default=None, repr=False)
    fsync: bool = False
    max_bytes: int | None = None
    address: str | None = None
    keep_days: int | None = None
    keep_bytes: int | None = None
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
            raise ValueError('name is not for to = "file". Name a file with path.')
        if self.key is not None:
            check_key(self.key)
        self._check_retention()
        if self.to not in _NOT_SENT:
            self._destination()
        elif self.address is not None:
            raise ValueError(f'address is not for to = "{self.to}". Remove it, or change to.')

    def _check_retention(self) -> None:
        if self.keep_days is not None and self.keep_days < 1:
            raise ValueError("keep_days must be above 0. Leave it out to keep every record.")
        if self.keep_bytes is not None:
            if self.keep_bytes < _SMALLEST_CAP:
                raise ValueError(f"keep_bytes is in bytes, and must be {_SMALLEST_CAP} or more.")
            if self.max_bytes and self.keep_bytes < 2 * self.max_bytes:
                raise ValueError("keep_bytes must hold two files of max_bytes. Remove max_bytes.")
        if self.is_pruned and self.to not in ("file", "store"):
            raise ValueError(
                f'keep_days and keep_bytes cannot prune what was sent to = "{self.to}". '
                "Remove them, and set a limit where the records are kept."
            )

    def _destination(self) -> Any:
        """A new sender for this rule, which has not connected yet. Raises ValueError."""
        try:
            cls = destinations.load(self.to)
        except PluginError as error:
            raise ValueError(f"{error} to may also be {', '.join(_NOT_SENT)}.") from None
        takes = attrs.fields_dict(cls)
        given = {"name": self.name} if "name" in takes or self.name != _DEFAULT_NAME else {}
        if self.address is not None:
            given["address"] = self.address
        if unwanted := sorted(given.keys() - takes):
            raise ValueError(f'{unwanted[0]} is not for to = "{self.to}". Remove it.')
        if "address" in takes.keys() - given and takes["address"].default is attrs.NOTHING:
            raise ValueError(f'to = "{self.to}" needs an address. Add one.')
        return cls(**given)

    @property
    def is_pruned(self) -> bool:
        return bool(self.keep_days or self.keep_bytes)

    @property
    def files(self) -> tuple[Path | str, ...]:
        if self.to == "store":
            return (f"{self._store_index}/",)
        if self.to != "file":
            return ()
        folders = rotation_folder(self.path), index_folder(self.path)
        return self.path, lock_path(self.path), *(f"{folder}/" for folder in folders)

    @property
    def _store_index(self) -> Path:
        digest = hashlib.sha256(self.name.encode(errors="replace")).hexdigest()
        return Path(".toolveto", f"audit-{digest[:12]}.index")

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

    def index_folder(self, folder: Path) -> Path:
        """Where readers keep this log's index, given the policy's folder."""
        if self.to == "store":
            return (folder / self._store_index).absolute()
        return index_folder(self.path_from(folder))

    def open(self, ctx: Context) -> None:
        sealer = Sealer(self.key)
        if ctx.dry_run or self.to == "nowhere":
            self._log = None
        elif self.to in _NOT_SENT:
            self._log = self._kept_log(ctx, sealer)
        else:
            from toolveto_audit._streams import StreamLog  # Importing logging slows a hook's start.

            identity = self.to, self.name, self.address
            self._log = StreamLog(self._destination(), ctx.shared, identity, sealer)

    def _kept_log(self, ctx: Context, sealer: Sealer) -> _Log:
        log: FileLog | StoreLog
        if self.to == "store":
            log = StoreLog(ctx.shared, self.name, sealer)
        else:
            from toolveto_audit import _file_log  # filelock is slow to import.

            log = _file_log.FileLog(
                self.path_from(ctx.folder),
                sealer,
                fsync=self.fsync,
                max_bytes=self.max_bytes or (self.keep_bytes and self.keep_bytes // STEPS),
                is_pruned=self.is_pruned,
            )
        retention = Retention(self.keep_days, self.keep_bytes, sealer, ctx.clock)
        return PrunedLog(log, retention, self.index_folder(ctx.folder)) if self.is_pruned else log

    def check_ready(self) -> None:
        """Raise if a record could not be written now."""
        if self._log:
            self._log.check_ready()

    def close(self) -> None:
        if self._log:
            self._log.close()

    @toolveto.hookimpl
    def observe(self, event: Event) -> None:
        if self._log:
            self._log.append(self._recorder.fields(event))
            self._recorder.note_written(event)
