"""Calls kept on disk, since learning reads them three times and a pipe can be read only once."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import IO

from toolveto import Call, thaw


class Spool:
    """`file` must be a temporary one that only this process can write."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0

    def add(self, place: str, call: Call) -> None:
        pickle.dump(
            (place, call.tool, thaw(call.args), call.cwd, call.root, call.excess), self._file
        )
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[str, Call]]:
        self._file.seek(0)
        for _ in range(self._count):
            place, tool, args, cwd, root, excess = pickle.load(self._file)
            yield place, Call(tool, args, cwd=cwd, root=root, excess=excess)
