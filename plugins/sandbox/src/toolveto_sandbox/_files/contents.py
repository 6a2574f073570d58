"""What each hidden file shows: placeholders, the text that git has, or nothing."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from io import BufferedReader

from toolveto_sandbox._files.janitor import open_exactly
from toolveto_sandbox._files.survey import Survey
from toolveto_sandbox._git import Index, checkout_of, is_blob
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._placeholders import example_names, placeholder_text

TRACKED = "git tracks it, so it is not hidden"

_COPY = "it is a copy of what may be read"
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
        found = self._survey.found_as.get(path, path)
        # A link that is named like an env file must not get a key file read as one.
        folder, name = os.path.split(path if self._survey.is_denied(path) else found)
        examples = (self._example(os.path.join(folder, each)) for each in example_names(name))
        example = next(filter(None, examples), b"")
        # As after `cp .env build/` or `cp .env.example .env`. Such a copy must stay removable.
        is_copy = content in self._placeholders or (example and content == example)
        if is_copy and self._survey.is_new(path):
            self._survey.release(path, _COPY, heeds_writing=False)
        elif text := placeholder_text(name, content, example):
            self.texts[path] = text
            self._placeholders.add(text)

    def _example(self, path: str) -> bytes:
        with contextlib.suppress(OSError), _opened(path) as file:
            # A hard link may be the hidden file itself.
            if self._survey.at(path).access != "hidden" and os.fstat(file.fileno()).st_nlink == 1:
                return file.read(_MOST_ENV_BYTES)
        return b""


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BufferedReader]:
    with open(open_exactly(path, os.O_RDONLY), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileNotFoundError(path)
        yield file
