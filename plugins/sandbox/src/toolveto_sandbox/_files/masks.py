"""What is shown in place of each hidden path, and the steps that mount the marks."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path

from toolveto_sandbox._files.janitor import STUB_TIME, open_exactly
from toolveto_sandbox._files.mounter import Step
from toolveto_sandbox._files.stubs import text_for
from toolveto_sandbox._files.survey import PIN, Survey
from toolveto_sandbox._git import Index, checkout_of, is_blob
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._placeholders import example_names, placeholder_text

TRACKED = "git tracks it, so it is not hidden"

_COPY = "it holds only placeholders"
_MOST_ENV_BYTES = 1 << 20


class Contents:
    """Decides what each hidden file shows, and releases those that need no hiding."""

    def __init__(self, layout: Layout, survey: Survey, index: Index) -> None:
        self._layout, self._survey, self._index = layout, survey, index
        #: The text of each mask that is not empty.
        self.texts: dict[str, bytes] = {}
        self._placeholders: set[bytes] = set()

    def settle(self, paths: Iterable[str]) -> None:
        survey = self._survey
        files = [it for it in paths if self._is_hidden_by_rule(it) and os.path.isfile(it)]
        # Where nothing can be committed, a mask does no harm.
        blobs = self._index.tracked(filter(self._layout.is_writable, files))
        for path in files:
            self.texts.pop(path, None)
            with contextlib.suppress(OSError), _opened(path) as file:
                if path not in blobs:
                    self._stand_in(path, file.read(_MOST_ENV_BYTES))
                elif is_blob(file, blobs[path]):
                    # In a checkout within the project, git must be able to remove it again.
                    is_own = checkout_of(path) == checkout_of(self._layout.root)
                    survey.release(path, TRACKED, heeds_writing=is_own)
                else:  # git then sees no change, and what is not in git stays hidden.
                    self.texts[path] = self._index.text(path, blobs[path])

    def is_released(self, path: str) -> bool:
        mark = self._survey.marks.get(path)
        return mark is not None and mark.why in (TRACKED, _COPY)

    def _is_hidden_by_rule(self, path: str) -> bool:
        mark = self._survey.marks.get(path)
        is_hidden = mark is not None and mark.access == "hidden" and path not in self._survey.absent
        return is_hidden and self._survey.is_by_rule(path)

    def _stand_in(self, path: str, content: bytes) -> None:
        if content in self._placeholders:  # As after `cp .env build/`, which must stay removable.
            self._survey.release(path, _COPY, heeds_writing=False)
            return
        found = self._survey.found_as.get(path, path)
        # A link that is named like an env file must not get a key file read as one.
        folder, name = os.path.split(path if self._survey.is_denied(path) else found)
        examples = (self._example(os.path.join(folder, each)) for each in example_names(name))
        if text := placeholder_text(name, content, next(filter(None, examples), b"")):
            self.texts[path] = text
            self._placeholders.add(text)

    def _example(self, path: str) -> bytes:
        with contextlib.suppress(OSError), _opened(path) as file:
            # A hard link may be the hidden file itself.
            if self._survey.at(path).access != "hidden" and os.fstat(file.fileno()).st_nlink == 1:
                return file.read(_MOST_ENV_BYTES)
        return b""


class Masks:
    """The files and folders that are mounted over hidden ones. `folder` is `inside` in there."""

    def __init__(self, survey: Survey, contents: Contents, folder: str, inside: str) -> None:
        self._survey, self._contents = survey, contents
        self._folder, self._inside = folder, inside
        self._names: dict[str, str] = {}
        self._numbers = map(str, itertools.count())
        os.mkdir(folder)

    def steps(self, paths: Iterable[str]) -> Iterator[Step]:
        """The steps that bring these paths into line with their marks, each folder's first."""
        for path in sorted(paths, key=lambda path: path.split("/")):
            mark, earlier = self._survey.marks.get(path), self._names.pop(path, None)
            if mark is None:
                continue
            if mark.access == "hidden" or path in self._survey.absent:
                yield "protect", path, self._make(path)
                continue
            is_released = self._contents.is_released(path)
            if earlier and is_released:
                yield "uncover", path, f"{self._inside}/{earlier}"
            if mark.access == "read-only" or mark == PIN or not is_released:
                self._make_room(path)
                yield "protect" if mark.access == "read-only" else "show", path, path

    def fill(self, path: str) -> None:
        """Give a file's mask the text that it should have now."""
        if (name := self._names.get(path)) and os.path.isfile(mask := f"{self._folder}/{name}"):
            is_stub = path in self._survey.absent
            text = text_for(path) if is_stub else self._contents.texts.get(path, b"")
            if Path(mask).read_bytes() != text:
                Path(mask).write_bytes(text)
            if is_stub:  # So toolveto inside does not take it for an empty policy.
                os.utime(mask, (STUB_TIME, STUB_TIME))

    def _make(self, path: str) -> str:
        name = self._names[path] = next(self._numbers)
        _make_like(path, mask := f"{self._folder}/{name}")
        if os.path.isdir(mask) and self._survey.above(path).access == "writable":
            # `git clean` and `git stash -u` would fail to remove a folder that looked empty.
            Path(mask, ".gitignore").write_text("*\n")
        self.fill(path)
        return f"{self._inside}/{name}"

    def _make_room(self, path: str) -> None:
        """Give an exception something to be mounted on, in the mask of the folder above it."""
        cover = self._survey.marks.nearest(os.path.dirname(path))
        if cover and cover in self._names:
            _make_like(path, f"{self._folder}/{self._names[cover]}{path[len(cover) :]}")


def _make_like(path: str, mask: str) -> None:
    if os.path.isdir(path):
        os.makedirs(mask, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(mask), exist_ok=True)
        # git would take a script that had lost its mode for a changed one.
        Path(mask).touch(0o755 if os.access(path, os.X_OK) else 0o644)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BufferedReader]:
    with open(open_exactly(path, os.O_RDONLY), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileNotFoundError(path)
        yield file
