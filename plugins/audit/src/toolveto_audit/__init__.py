"""Kind `audit`: one JSON line for every decision, result and stop."""

from pathlib import Path

import attrs

import toolveto
from toolveto import Context, Event
from toolveto_audit._file import LogFile
from toolveto_audit._json import to_line
from toolveto_audit._record import to_record

__all__: list[str] = []


@toolveto.kind("audit", effect="inspect", blocking=True)
@attrs.define(eq=False)
class Audit:
    """Appends to `path`. A call that cannot be recorded is denied."""

    path: Path = Path("audit.jsonl")
    #: None in a dry run.
    _file: LogFile | None = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.path.name in ("", "..") or "\0" in str(self.path):
            raise ValueError('its path does not name a file. Give one, as in path = "audit.jsonl".')

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def open(self, ctx: Context) -> None:
        # Absolute, so that the log stays put if the process changes its folder.
        path = (ctx.folder / self.path.expanduser()).absolute()
        self._file = None if ctx.dry_run else LogFile(path)

    def close(self) -> None:
        if self._file:
            self._file.close()

    @toolveto.hookimpl
    def observe(self, event: Event) -> None:
        if self._file:
            self._file.append(to_line(to_record(event)))
