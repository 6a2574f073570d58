"""A log that nobody asked for: small, bounded, and never a reason to deny a call."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from toolveto import ARTIFACT, ENVELOPE, Event, Result
from toolveto_audit._chain import Sealer
from toolveto_audit._pruning import PrunedLog
from toolveto_audit._record import Recorder
from toolveto_audit._retention import STEPS, Retention
from toolveto_audit._sources import index_folder

_KEEP_BYTES = 32 * 1024 * 1024
_PATIENCE_SECONDS = 0.5

# These three are in characters.
_ARGUMENTS_ROOM = 4000
_RESULT_ROOM = 400
_SMALLEST_SHARE = 40


class RecentLog:
    """An observer that keeps the newest records in a file, which `Log.of_recent` reads.

    Of an argument that is named in `contents`, or that repeats such an argument, only the length
    is kept. The guard has masked each event, so no secret is cut in half.
    """

    def __init__(self, path: Path, contents: Collection[str] = ()) -> None:
        from toolveto_audit._file_log import FileLog  # filelock is slow to import.

        sealer = Sealer(None)
        file = FileLog(
            path,
            sealer,
            fsync=False,
            max_bytes=_KEEP_BYTES // STEPS,
            is_pruned=True,
            patience=_PATIENCE_SECONDS,
        )
        self._file = PrunedLog(
            file, Retention(None, _KEEP_BYTES, sealer, time.time), index_folder(path)
        )
        self._contents = frozenset(contents)
        self._recorder = Recorder()
        #: Why the last record was lost, or None if it was written.
        self.fault: str | None = None

    def observe(self, event: Event) -> None:
        try:
            self._file.append(self._fields(event))
        except Exception as error:
            self.fault = str(error.__cause__ or error)
        else:
            self._recorder.note_written(event)
            self.fault = None

    def close(self) -> None:
        self._file.close()

    def _fields(self, event: Event) -> bytes:
        decision = event.decision
        given = {} if self._recorder.repeats_call(event) else event.call.args
        kept = self._without_contents(given)
        args = _within(kept, _ARGUMENTS_ROOM)
        decision = attrs.evolve(decision, call=attrs.evolve(decision.call, args=args))
        result = event.result and self._outcome(event.result)
        fields = self._recorder.fields(attrs.evolve(event, decision=decision, result=result))
        is_whole = args is kept and self._contents.isdisjoint(given)
        return fields if is_whole else fields + b',"abridged":true'

    def _without_contents(self, args: Mapping[str, Any]) -> dict[str, Any]:
        # A hook's call has each text twice: under its portable name, and under the agent's own.
        contents = [value for name, value in args.items() if name in self._contents and value]
        return {
            name: f"[{len(str(value)):,} characters]" if value in contents else value
            for name, value in args.items()
        }

    def _outcome(self, result: Result) -> Result:
        """A result with only the start of its error, which may hold all that a command printed."""
        notes = {k: v for k, v in result.metadata.items() if k not in (ENVELOPE, ARTIFACT)}
        error = result.error and attrs.evolve(
            result.error,
            message=self._brief(result.error.message),
            suggestion=self._brief(result.error.suggestion),
            details=self._brief(result.error.details),
        )
        return Result(None, error, self._brief(notes))

    def _brief(self, value: Any) -> Any:
        return value and _within(value, _RESULT_ROOM)


def _within(value: Any, room: int) -> Any:
    """A value that takes about `room` characters at most. The same object if it already does."""
    if len(text := str(value)) <= room:
        return value
    if not isinstance(value, (Mapping, list, tuple)):
        return text[:room] + "…"
    most = room // (2 * _SMALLEST_SHARE)  # An item needs room for a name and a value.
    if not isinstance(value, Mapping):
        return _sharing(list(value[:most]), room)
    names = [str(name)[:_SMALLEST_SHARE] for name in list(value)[:most]]
    items = _sharing(list(value.values())[:most], room - len(str(names)))
    return dict(zip(names, items, strict=True))


def _sharing(items: list[Any], room: int) -> list[Any]:
    """Items that share some room, so that only the longest are cut."""
    shortest_first = sorted(range(len(items)), key=lambda at: len(str(items[at])))
    for done, at in enumerate(shortest_first):
        items[at] = _within(items[at], max(room, 0) // (len(items) - done))
        room -= len(str(items[at]))
    return items
