"""The files and folders that are mounted over hidden ones, and the steps that mount the marks."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from toolveto_sandbox._files.contents import Contents
from toolveto_sandbox._files.mounter import Step
from toolveto_sandbox._files.survey import PIN, Survey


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
            # Packagers skip a socket, and would publish a file that stood in for one.
            if mark.access == "hidden" or (path in self._survey.absent and os.path.isdir(path)):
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
            text = self._contents.texts.get(path, b"")
            if Path(mask).read_bytes() != text:
                Path(mask).write_bytes(text)

    def _make(self, path: str) -> str:
        name = self._names[path] = next(self._numbers)
        _make_like(path, mask := f"{self._folder}/{name}")
        if os.path.isdir(mask) and self._survey.above(path).access == "writable":
            # `git clean` and `git stash -u` would fail to remove a folder with no ignored file.
            # Packagers leave out a folder of this name.
            os.mkdir(f"{mask}/__pycache__")
            Path(mask, "__pycache__/.gitignore").write_text("*\n")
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
