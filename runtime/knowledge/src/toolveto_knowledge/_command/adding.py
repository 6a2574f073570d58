"""`toolveto knowledge add`: bringing a namespace up to date with folders, files and rows."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.masking import mask_secrets
from toolveto_common.text import counted
from toolveto_knowledge import (
    Draft,
    EmbedderChanged,
    EmbedderUnavailable,
    KnowledgeBase,
    KnowledgeError,
    NotFound,
    Object,
    Origin,
)
from toolveto_knowledge._command import reading
from toolveto_knowledge._command.embedding import fill_in_vectors
from toolveto_knowledge._command.opening import all_objects, real_path
from toolveto_knowledge._command.progress import Progress
from toolveto_knowledge._command.screening import KeptOut, Policies, Screen
from toolveto_knowledge._command.showing import short_name, write_json

_BATCH_OBJECTS, _BATCH_CHARACTERS = 64, 100_000
_MOST_NAMED = 10


class _Item(NamedTuple):
    """A draft, and the file or line that it came from."""

    place: str
    draft: Draft
    #: Whether a rule must know when its file is read.
    is_watched: bool


@attrs.define
class _Run:
    """One `add`, with its counts."""

    kb: KnowledgeBase
    policies: Policies
    #: Whether --trusted was given, so that no object keeps the origin that it had.
    clears_marks: bool
    #: Whether each marked file or folder is untrusted. The nearest one counts.
    marks: Mapping[str, bool]
    #: The ids of the objects that were deleted when the run began.
    deleted: frozenset[str]
    progress: Progress = attrs.field(factory=Progress)
    counts: Counter[str] = attrs.field(factory=Counter)
    #: What was left out, and why.
    skipped: dict[Path, str] = attrs.field(factory=dict)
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
        with self._naming_failure(short_name(source), source):
            if is_folder:
                self._add_folder(source, screen)
            else:
                screen.check_path(source)
                screen.check_path(given.absolute())
                if given.suffix.lower() in reading.ROW_SUFFIXES:
                    self._add_rows(source, screen)
                else:
                    try:
                        self._add_file(source, source, screen)
                    except reading.Skipped as skipped:
                        raise InputError(f"is {skipped}. Name a file that has text.") from None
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
        by_reason = defaultdict(list)
        for path, reason in self.skipped.items():
            if str(path) not in self._places:  # It was added after all, by its own name.
                by_reason[reason].append(short_name(path))
                self.counts["skipped"] += 1
        for reason, names in by_reason.items():
            more = len(names) - _MOST_NAMED
            listed = ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
            self._say(f"Skipped ({reason}): {listed}")
        for source, number in self._taken_from.items():
            self._say(
                f"Replaced {counted(number, 'object')} from {source} with rows of the "
                "same id. To keep both, give them other ids, or use another --namespace."
            )
        self.progress.clear()

    def _add_folder(self, root: Path, screen: Screen) -> None:
        unread: set[Path] = set()
        kept_out: dict[Path, KeptOut] = {}
        kept: set[Path] = set()

        def on_error(path: Path, error: OSError) -> None:
            unread.add(path)
            self._fail(short_name(path), _cause_of(error))

        paths = list(reading.files_under(root, self._skip, on_error))
        for done, path in enumerate(paths):
            self.progress.show("Adding", done, len(paths))
            kept.add(path)  # A file that fails keeps the text that it had.
            with self._naming_failure(short_name(path), path):
                try:
                    screen.check_path(path)
                    self._add_file(path, root, screen)
                except (reading.Skipped, KeptOut) as why:
                    kept.remove(path)
                    self._skip(path, str(why))
                    if isinstance(why, KeptOut):
                        kept_out[path] = why
        self._flush()
        if kept_out and not kept:
            self._fail(short_name(root), "the policy keeps out every file. Name another with -p.")
        for stored in all_objects(self.kb, kind="document", where={"tags": reading.FILE_TAG}):
            path = Path(stored.id)
            if root not in path.parents or path in kept or not unread.isdisjoint(path.parents):
                continue
            if path in kept_out:
                if kept_out[path].by_own_policy:
                    erasing = f"To erase its text too, run `delete --erase {short_name(path)}`."
                    self._remove(path, f"since {kept_out[path]}. {erasing}")
            # A hidden or ignored file that was added by its own name stays as long as it exists.
            elif stored.fields.get("source") == str(root) or not os.path.lexists(path):
                self._remove(path, "which is gone or is now skipped.")

    def _remove(self, path: Path, why: str) -> None:
        """Hide a file's object. If the file comes back, so do its links and what it contains."""
        with contextlib.suppress(NotFound):  # It has gone with its parent.
            inside = self.kb.delete(str(path)) - 1
            self.counts["removed"] += 1
            more = f" and {counted(inside, 'object')} in it" if inside else ""
            self._say(f"Removed {short_name(path)}{more}, {why}")

    def _add_file(self, path: Path, source: Path, screen: Screen) -> None:
        draft, text = reading.file_draft(path, source)
        screen.check_text(path, text)
        self._queue(short_name(path), draft, path, text, screen)

    def _add_rows(self, path: Path, screen: Screen) -> None:
        rows = reading.Rows(path, {kind.name: kind for kind in self.kb.schema().kinds})
        name, total = short_name(path), sum(1 for _ in reading.lines_of(path))
        for done, (number, line) in enumerate(reading.lines_of(path)):
            self.progress.show("Adding", done, total)
            with self._naming_failure(f"{name}:{number}"):
                screen.check_text(path, line)
                self._queue(f"{name}:{number}", rows.draft_of(line), path, line, screen)
        if rows.tagged:
            self._say(f"{name}: kept as KEY=VALUE tags: {', '.join(sorted(rows.tagged))}")
        if rows.dropped:
            self._say(
                f"{name}: not kept, since no field or tag can hold the value: "
                f"{', '.join(sorted(rows.dropped))}. To keep one, put it in the text."
            )

    def _queue(self, place: str, draft: Draft, file: Path, text: str, screen: Screen) -> None:
        """Mask a draft that was made from this text of a file, and have it written."""
        assert draft.id is not None
        if first := self._places.get(draft.id):
            if first == place:  # The same file was named twice.
                return
            raise InputError(f"has the same id as {first}. Give each row its own.")
        try:
            masked = screen.masked(draft)
        except ToolvetoError as error:
            raise InputError(str(error)) from None
        places = list(map(str, (file, *file.parents)))
        if (source := draft.fields.get("source")) in places:  # Later runs look for it as it is.
            masked = attrs.evolve(masked, fields={**masked.fields, "source": source})
        self.counts["masked"] += masked != draft
        self._places[draft.id] = place
        if next((self.marks[each] for each in places if each in self.marks), False):
            origin = attrs.evolve(draft.origin or Origin(), untrusted=True)
            masked = attrs.evolve(masked, origin=origin)
        self._batch.append(_Item(place, masked, screen.is_watched(file, text)))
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
            with self._restoring(items) as restored:
                pairs = [(item, self.kb.get(item.draft.id or "")) for item in items]
                same = {old.id for item, old in pairs if old and self._has_text(old, item.draft)}
                written = self.kb.put_many([self._with_origin(item, old) for item, old in pairs])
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
        for (_, old), new in zip(pairs, written, strict=True):
            if old is None or old.id in restored:
                self.counts["added"] += 1
                continue
            is_same = old.id in same and (old.title, old.fields) == (new.title, new.fields)
            self.counts["unchanged" if is_same else "changed"] += 1
            before = old.fields.get("source")
            if before != new.fields.get("source") and not _is_file(new):
                self._taken_from[short_name(str(before or "another program"))] += 1

    def _has_text(self, old: Object, draft: Draft) -> bool:
        return self.kb.text(old.id) == (draft.text or "".join(draft.parts or ()))

    @contextlib.contextmanager
    def _restoring(self, items: Sequence[_Item]) -> Iterator[list[str]]:
        """Bring back the deleted objects of files, since a put alone would drop their links."""
        ids = (item.draft.id for item in items if _is_file(item.draft))
        restored = []
        try:
            for id in ids:
                # It may have been erased since, or be inside an object that is still deleted.
                with contextlib.suppress(KnowledgeError):
                    if id and id in self.deleted and self.kb.without_embedder().restore(id):
                        restored.append(id)
            yield restored
        except BaseException:
            for id in reversed(restored):  # The policy may forbid the text that they had.
                self.kb.delete(id)
            raise

    def _with_origin(self, item: _Item, old: Object | None) -> Draft:
        """A draft that keeps the marks of the object that it replaces, unless they are cleared."""
        draft, given = item.draft, item.draft.origin or Origin()
        before = Origin() if old is None or self.clears_marks else old.origin
        untrusted, read = given.untrusted or before.untrusted, given.read
        if (item.is_watched or "read" in before.read) and "read" not in read:
            # Untrusted text that names no tool stands for every tool, and must go on doing so.
            read = (*(read or (["*"] if untrusted else [])), "read")
        origin = attrs.evolve(given, untrusted=untrusted, read=read)
        links = draft.links and [attrs.evolve(link, origin=origin) for link in draft.links]
        return attrs.evolve(draft, origin=origin, links=links)

    def _lost(self, waiting: Sequence[_Item]) -> Iterator[tuple[str, str]]:
        """The place of each row that points at nothing stored or waiting, with the missing id."""
        coming = {item.draft.id for item in waiting}
        for place, draft, _ in waiting:
            for id in filter(None, [draft.parent, *(link.target for link in draft.links or ())]):
                if id not in coming and not self.kb.get(id):
                    yield place, id

    @contextlib.contextmanager
    def _naming_failure(self, place: str, file: Path | None = None) -> Iterator[None]:
        """Report what is wrong with one file or line, and go on. Other errors end the run."""
        try:
            yield
        except KnowledgeError:
            raise
        except KeptOut as why:
            self._fail(place, f"was not added, since {why}. Name another policy with -p.")
        except (InputError, OSError, UnicodeError) as error:
            is_stored = file and self._is_stored(file)
            self._fail(place, _cause_of(error) + (" Its older text stays." if is_stored else ""))

    def _is_stored(self, file: Path) -> bool:
        with contextlib.suppress(KnowledgeError):  # Its name can be no id.
            return self.kb.get(str(file)) is not None
        return False

    def _fail(self, place: str, cause: str) -> None:
        self.counts["failed"] += 1
        self.progress.clear()
        output.complain(mask_secrets(f"{place}: {cause}"))

    def _skip(self, path: Path, reason: str) -> None:
        self.skipped[path] = reason

    def _say(self, message: str) -> None:
        self.progress.clear()
        output.say(mask_secrets(message))


def _is_file(given: Draft | Object) -> bool:
    tags = given.fields.get("tags")
    return isinstance(tags, list | tuple) and reading.FILE_TAG in tags


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot be read ({error.strerror}). Check the path and its permissions."
    if isinstance(error, UnicodeError):
        return "has text or a name that is not UTF-8. Convert it to UTF-8."
    return str(error)


def add(kb: KnowledgeBase, paths: Sequence[Path], *, untrusted: bool | None, as_json: bool) -> bool:
    """Add what the paths hold, and return whether all of it could be read.

    Unless `untrusted` is None, it becomes the mark of each path and of all that is in it.
    """
    if untrusted is not None:
        for source in map(real_path, paths):
            within = [each for each in kb.source_marks() if Path(each).is_relative_to(source)]
            kb.mark_sources({**dict.fromkeys(within), str(source): untrusted})
    deleted = frozenset(each.id for each in kb.deleted_objects())
    with contextlib.ExitStack() as stack:
        run = _Run(kb, Policies(stack), untrusted is False, kb.source_marks(), deleted)
        stack.callback(run.progress.clear)
        for path in paths:
            run.add(path)
        run.finish()
    if kb.has_embedder:
        fill_in_vectors(kb, replace=False)
    elif own := kb.embedded_with():
        output.say(f"New text has no vectors until a program with {own} calls `kb.embed()`.")
    names = ("added", "changed", "unchanged", "removed", "skipped", "failed", "masked")
    if as_json:
        write_json({name: run.counts[name] for name in names})
    else:
        said = (f"{run.counts[n]:,} {n}" for n in names if run.counts[n] or n == "added")
        output.write(f"{', '.join(said)}.\n")
    if run.counts["added"] and kb.embedded_with() is None:
        output.say("Search matches words alone. To match meaning too, add --embedder local.")
    return not run.counts["failed"]
