"""Hiding the sockets and pipes of programs outside, which no read-only mount blocks."""

import contextlib
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from toolveto_sandbox._files.survey import Survey
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._view import holds

_BOUND = re.compile(rb"^\S+(?: +\S+){6} (/.+)$", re.MULTILINE)


class Sockets:
    """Marks those that no rule or host has asked for. `watch` gets the folders to follow."""

    def __init__(self, layout: Layout, survey: Survey, watch: Callable[[str], None]) -> None:
        self._layout, self._survey, self._watch = layout, survey, watch

    def hide_bound(self, *, also_where_writable: bool) -> None:
        """Hide what is bound on this machine. Those in writable folders may be the program's."""
        for name in set(_BOUND.findall(Path("/proc/net/unix").read_bytes())):
            path = os.path.realpath(os.fsdecode(name))
            is_left = self._layout.is_writable(path) and not also_where_writable
            if not is_left and self._survey.at(path).access != "hidden" and _is_socket(path):
                self.hide(path)

    def hide(self, path: str) -> None:
        layout = self._layout
        if path not in layout.granted and not any(holds(it, path) for it in layout.revealed):
            self._watch(os.path.dirname(path))
            self._survey.hide(path, "a way to a program outside")


def _is_socket(path: str) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    return False
