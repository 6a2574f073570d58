"""What a confined program may do with each path."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

Access = Literal["writable", "read-only", "hidden"]
STRICTNESS: dict[Access, int] = {"writable": 0, "read-only": 1, "hidden": 2}


class Mark(NamedTuple):
    """The access to a path and to all that is under it, and the reason."""

    access: Access
    why: str

    @property
    def strictness(self) -> int:
        return STRICTNESS[self.access]


class View(dict[str, Mark]):
    """Marks by absolute path. The nearest one at or above a path holds for it."""

    def nearest(self, path: str) -> str | None:
        return next((each for each in lineage(path) if each in self), None)

    def at(self, path: str) -> Mark | None:
        nearest = self.nearest(path)
        return None if nearest is None else self.get(nearest)


def lineage(path: str) -> Iterator[str]:
    """A path, and then each folder above it."""
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def holds(folder: str, path: str) -> bool:
    """Whether a path is a folder itself, or lies under it."""
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")
