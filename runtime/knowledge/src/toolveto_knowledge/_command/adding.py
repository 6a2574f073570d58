"""The commands that write: `add`, `embed` and `delete`."""

import contextlib
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.text import counted
from toolveto_knowledge import (
    Draft,
    EmbedderChanged,
    EmbedderUnavailable,
    KnowledgeBase,
    KnowledgeError,
    NotFound,
    Object,
)
from toolveto_knowledge._command import reading
from toolveto_knowledge._command.opening import all_objects, object_named, real_path
from toolveto_knowledge._command.screening import Policies, Screen
from toolveto_knowledge._command.showing import short_name, write_json

_BATCH_OBJECTS, _BATCH_CHARACTERS = 64, 100_000
_MOST_NAMED = 10
_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 5


class Progress:
    """A count on stderr: one line that changes on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._shown_at, self._width = float("-inf"), 0

    def show(self, verb: str, done: int, total: int) -> None:
        pause = _TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS
        if time.monotonic() - self._shown_at < pause:
            return
        self._shown_at, line = time.monotonic(), f"{verb} {done:,} of {total:,}"
        if self._is_terminal:
            output.write(f"\r{line:{self._width}}", sys.stderr)
            self._width = len(line)
        else:
            output.say(line)

    def clear(self) -> None:
        """Make way for a message."""
        if self._width:
            output.write(f"\r{'':{self._width}}\r", sys.stderr)
            self._width = 0


class _Item(NamedTuple):
    """A draft, and the file or line that it came from."""

    place: str
    draft: Draft


@attrs.define
class _Run:
    """One `add`, with its counts."""

    kb: KnowledgeBase
    policies: Policies
    untrusted: bool
    progress: Progress = attrs.field(factory=Progress)
    counts: Counter[str] = attrs.field(factory=Counter)
    #: The names of what was left out, by the reason.
    skipped: dict[str, list[str]] = attrs.field(factory=lambda: defaultdict(list))
    #: Each id that this run has read, and where.
    _places: dict[str, str] = attrs.field(factory=dict)
    _batch: list[_Item] = attrs.field(factory=list)
    #: The rows whose parent or target was missing, and may be in a later row.
    _waiting: list[_Item] = attrs.field(factory=list)
    #: How many objects were replaced that another file had given, by that file.
    _taken_from: Counter[str] = attrs.field(factory=Counter)

    def add(self, given: Path) -> None:
        source = real_path(given)
        is_folder = os.path.isdir(source)  # noqa: PTH112 (never raises)
        screen = self.policies.screen_for(source if is_folder else source.parent)
        with self._naming_failure(short_name(source)):
            if is_folder:
                self._add_folder(source, screen)
            elif why := screen.objection_to(source) or screen.objection_to(given.absolute()):
                raise InputError(f"was not added, since {why}. Name another policy with -p.")
            elif given.suffix.lower() in reading.ROW_SUFFIXES:
                self._add_rows(source, screen)
            else:
                try:
                    draft = reading.file_draft(source, source)
                except reading.Skipped as skipped:
                    raise InputError(f"is {skipped}. Name a file that has text.") from None
                self._queue(short_name(source), draft, source, screen)
        self._flush()

    def finish(self) -> None:
        """Write the rows that waited for others, and say what was left out."""
        waiting = self._waiting
        # Rows may point at each other, so all that can be written go in one transaction.
        while lost := dict(self._lost(waiting)):
            for place, id in lost.items():
                self._fail(place, f"points at {id!r}, which is not there. Add that too.")
            waiting = [item for item in waiting if item.place not in lost]
        self._write(waiting, may_wait=False)
        for reason, names in self.skipped.items():
            more = len(names) - _MOST_NAMED
            listed = ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
            self._say(f"Skipped ({reason}): {listed}")
        for source, number in self._taken_from.items():
            self._say(
                f"Replaced {counted(number, 'object')} from {short_name(source)} with rows of the "
                "same id. To keep both, give them other ids, or use another --namespace."
            )
        self.progress.clear()

    def _add_folder(self, root: Path, screen: Screen) -> None:
        unread: set[Path] = set()
        forbidden: set[Path] = set()
        kept: set[Path] = set()

        def on_error(path: Path, error: OSError) -> None:
            unread.add(path)
            self._fail(short_name(path), _cause_of(error))

        paths = list(reading.files_under(root, self._skip, on_error))
        for done, path in enumerate(paths):
            self.progress.show("Adding", done, len(paths))
            kept.add(path)  # A file that fails keeps the text that it had.
            with self._naming_failure(short_name(path)):
                try:
                    if why := screen.objection_to(path):
                        forbidden.add(path)
                        raise reading.Skipped(why)
                    self._queue(short_name(path), reading.file_draft(path, root), root, screen)
                except reading.Skipped as skipped:
                    kept.remove(path)
                    self._skip(path, str(skipped))
        self._flush()
        for stored in all_objects(self.kb, kind="document", where={"tags": reading.FILE_TAG}):
            path = Path(stored.id)
            if root not in path.parents or path in kept or not unread.isdisjoint(path.parents):
                continue
            # A hidden or ignored file that was added by its own name stays as long as it exists.
            is_own = stored.fields.get("source") == str(root)
            if is_own or path in forbidden or not os.path.lexists(path):
                self.kb.delete(stored.id, erase=path in forbidden)
                self.counts["removed"] += 1
                self._say(f"Removed {short_name(path)}, which is gone or is now skipped.")

    def _add_rows(self, path: Path, screen: Screen) -> None:
        rows = reading.Rows(path, {kind.name: kind for kind in self.kb.schema().kinds})
        name, total = short_name(path), sum(1 for _ in reading.lines_of(path))
        for done, (number, line) in enumerate(reading.lines_of(path)):
            self.progress.show("Adding", done, total)
            with self._naming_failure(f"{name}:{number}"):
                self._queue(f"{name}:{number}", rows.draft_of(line), path, screen)
        if rows.tagged:
            self._say(f"{name}: kept as KEY=VALUE tags: {', '.join(sorted(rows.tagged))}")
        if rows.dropped:
            self._say(
                f"{name}: not kept, since no field or tag can hold the value: "
                f"{', '.join(sorted(rows.dropped))}. To keep one, put it in the text."
            )

    def _queue(self, place: str, draft: Draft, source: Path, screen: Screen) -> None:
        assert draft.id is not None
        if first := self._places.get(draft.id):
            if first == place:  # The same file was named twice.
                return
            raise InputError(f"has the same id as {first}. Give each row its own.")
        try:
            masked = screen.masked(draft)
        except ToolvetoError as error:
            raise InputError(str(error)) from None
        if draft.fields.get("source") == str(source):  # Later runs look for this path as it is.
            masked = attrs.evolve(masked, fields={**masked.fields, "source": str(source)})
        self.counts["masked"] += masked != draft
        self._places[draft.id] = place
        self._batch.append(_Item(place, masked))
        size = sum(len(item.draft.text) for item in self._batch)
        if len(self._batch) >= _BATCH_OBJECTS or size >= _BATCH_CHARACTERS:
            self._flush()

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        self._write(batch, may_wait=True)

    def _write(self, items: Sequence[_Item], *, may_wait: bool) -> None:
        """Write in one transaction, or else by halves, until what is at fault stands alone."""
        if not items:
            return
        try:
            pairs = [(item.draft, self.kb.get(item.draft.id or "")) for item in items]
            self.kb.put_many([self._with_origin(draft, old) for draft, old in pairs])
        except (EmbedderChanged, EmbedderUnavailable):
            raise
        except KnowledgeError as error:
            if half := len(items) // 2:
                self._write(items[:half], may_wait=may_wait)
                self._write(items[half:], may_wait=may_wait)
            elif may_wait and isinstance(error, NotFound):
                self._waiting += items
            else:
                self._fail(items[0].place, str(error))
            return
        for draft, old in pairs:
            self.counts["existing" if old else "added"] += 1
            before = old.fields.get("source") if old else None
            is_file = reading.FILE_TAG in draft.fields.get("tags", ())
            if before and before != draft.fields.get("source") and not is_file:
                self._taken_from[str(before)] += 1

    def _with_origin(self, draft: Draft, old: Object | None) -> Draft:
        """A draft that stays untrusted if it was, so that a forgotten flag launders nothing."""
        untrusted = self.untrusted or draft.origin.untrusted or bool(old and old.origin.untrusted)
        origin = attrs.evolve(draft.origin, untrusted=untrusted)
        links = draft.links and [attrs.evolve(link, origin=origin) for link in draft.links]
        return attrs.evolve(draft, origin=origin, links=links)

    def _lost(self, waiting: Sequence[_Item]) -> Iterator[tuple[str, str]]:
        """The place of each row that points at nothing stored or waiting, with the missing id."""
        coming = {item.draft.id for item in waiting}
        for place, draft in waiting:
            for id in filter(None, [draft.parent, *(link.target for link in draft.links or ())]):
                if id not in coming and not self.kb.get(id):
                    yield place, id

    @contextlib.contextmanager
    def _naming_failure(self, place: str) -> Iterator[None]:
        """Report what is wrong with one file or line, and go on. Other errors end the run."""
        try:
            yield
        except KnowledgeError:
            raise
        except (InputError, OSError, UnicodeError) as error:
            self._fail(place, _cause_of(error))

    def _fail(self, place: str, cause: str) -> None:
        self.counts["failed"] += 1
        self.progress.clear()
        output.complain(f"{place}: {cause}")

    def _skip(self, path: Path, reason: str) -> None:
        self.counts["skipped"] += 1
        self.skipped[reason].append(short_name(path))

    def _say(self, message: str) -> None:
        self.progress.clear()
        output.say(message)


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot be read ({error.strerror}). Check the path and its permissions."
    if isinstance(error, UnicodeError):
        return "has text or a name that is not UTF-8. Convert it to UTF-8."
    return str(error)


def add(kb: KnowledgeBase, paths: Sequence[Path], *, untrusted: bool, as_json: bool) -> bool:
    """Add what the paths hold, and return whether all of it could be read."""
    with contextlib.ExitStack() as stack:
        run = _Run(kb, Policies(stack), untrusted)
        stack.callback(run.progress.clear)
        for path in paths:
            run.add(path)
        run.finish()
    if kb.has_embedder:
        _fill_in_vectors(kb, replace=False)
    elif own := kb.embedded_with():
        output.say(f"New text has no vectors until a program with {own} calls `kb.embed()`.")
    names = ("added", "existing", "removed", "skipped", "failed", "masked")
    if as_json:
        write_json({name: run.counts[name] for name in names})
    else:
        said = (f"{run.counts[n]:,} {n}" for n in names if run.counts[n] or n == "added")
        output.write(f"{', '.join(said)}.\n")
    if run.counts["added"] and kb.embedded_with() is None:
        output.say("Search matches words alone. To match meaning too, add --embedder local.")
    return not run.counts["failed"]


def embed(kb: KnowledgeBase, *, replace: bool, as_json: bool) -> None:
    if not kb.has_embedder:
        raise InputError("There is no embedder. Pass --embedder local, or --embedder openai:MODEL.")
    number = _fill_in_vectors(kb, replace=replace)
    if as_json:
        write_json({"embedded": number})
    else:
        output.write(f"{counted(number, 'part')} embedded.\n")


def _fill_in_vectors(kb: KnowledgeBase, *, replace: bool) -> int:
    progress = Progress()
    try:
        return kb.embed(replace=replace, progress=lambda *n: progress.show("Embedding", *n))
    finally:
        progress.clear()


def delete(
    kb: KnowledgeBase, names: Sequence[str], sources: Sequence[Path], *, erase: bool, as_json: bool
) -> None:
    """Delete the objects so named, and those from the sources. A wrong name stops it first."""
    ids, count = set(), 0
    for name in names:
        try:
            ids.add(object_named(kb, name).id)
        except NotFound:
            if not (erased := erase and _erase_deleted(kb, name)):
                raise
            count += erased
    for source in sources:
        found = all_objects(kb, where={"source": str(real_path(source))})
        if not found:
            raise NotFound(
                f"Nothing in the namespace {kb.namespace!r} was added from {source}. "
                "`toolveto knowledge show ID` prints an object's source."
            )
        ids.update(each.id for each in found)
    for id in sorted(ids):
        with contextlib.suppress(NotFound):  # It has gone with its parent.
            count += kb.delete(id, erase=erase)
    if as_json:
        write_json({"deleted": count})
    else:
        output.write(f"{counted(count, 'object')} {'erased' if erase else 'deleted'}.\n")


def _erase_deleted(kb: KnowledgeBase, name: str) -> int:
    """Erase what an earlier delete only hid, and return how many objects that was."""
    for id in (name, str(real_path(name))):
        with contextlib.suppress(NotFound):
            return kb.delete(id, erase=True)
    return 0
