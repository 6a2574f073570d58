"""Which paths are worth putting to the rules. It may name too many, but never too few."""

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from toolveto import Call
from toolveto_sandbox._files.denials import Denials
from toolveto_sandbox._layout import Layout

_WILDCARD = re.compile(r"[*?\[]")
_ESCAPE = re.compile(r"\\(.)")
# `secrets/**` is found, and masked, as the folder.
_ALL_CONTENTS = re.compile(r"(/\*\*)*(/\*)?/*\Z")
_NOTHING = r"(?!)"


class Named(NamedTuple):
    """A path that a glob spells out, whether or not it exists."""

    path: str
    #: For a glob that matches in any folder, its text. The path has it in just one of them.
    floating: str = ""


class Candidates:
    """The paths that a policy's globs may match."""

    def __init__(self, denials: Denials, layout: Layout) -> None:
        self._root, self._home = layout.root, layout.home
        self._text_ops = denials.text_ops()
        self._call = Call("read", cwd=layout.root)
        globs = dict.fromkeys(map(self._tidy, denials.globs()))
        self._anchored = [each for each in globs if each.startswith("/")]
        self._floating = [each for each in globs if not each.startswith("/")]
        #: Whether a name passes the quickest test.
        self.has_name = _name_test([os.path.basename(each) for each in globs])
        self._has_path = _any_of(
            each.replace("/**/", "/*")
            for each in (*self._anchored, *(f"*/{each}" for each in self._floating))
        )
        if self._text_ops:
            self.has_name = re.compile("").match

    def includes(self, path: str) -> bool:
        if self._has_path(path):
            return True
        spellings = (path, path.removeprefix(f"{self._root}/"))
        return any(op.matches(it, self._call, False) for op in self._text_ops for it in spellings)

    def named(self) -> Iterator[Named]:
        """The paths that can be found without a search."""
        for each in self._anchored:
            if "**" not in each and not each.startswith(("/proc/", "/dev/")):
                found = glob.glob(each, include_hidden=True) if _WILDCARD.search(each) else [each]
                yield from map(Named, found)
        for each in self._floating:
            name = each.removeprefix("**/")
            if not _WILDCARD.search(name):
                is_rooted = name == each and "/" in name
                yield Named(os.path.join(self._root, name), "" if is_rooted else name)
                yield Named(os.path.join(self._home, name), name)

    def trees(self) -> Iterator[str]:
        """The folders that must be searched for a glob such as `/srv/**/*.pem`."""
        for each in self._anchored:
            if "**" in each:
                fixed = itertools.takewhile(lambda it: not _WILDCARD.search(it), each.split("/"))
                yield os.path.realpath("/".join(fixed) or "/")

    def _tidy(self, written: str) -> str:
        """A glob as `fnmatch` spells it, and absolute if it is anchored."""
        text = _ALL_CONTENTS.sub("", written.removeprefix("!"), count=1)
        text = _ESCAPE.sub(lambda escaped: glob.escape(escaped[1]), text).replace("[^", "[!")
        first, slash, rest = text.partition("/")
        if first in ("", ".", "..") or first.startswith("~"):
            start = os.path.join(self._root, os.path.expanduser(first)) if first else "/"
            return os.path.normpath(f"{glob.escape(start).rstrip('/')}{slash}{rest}" or "/")
        return text


def _name_test(globs: list[str]) -> Callable[[str], object]:
    """A test that passes every name that a glob matches, and few others.

    It runs for each file of a project, so it compares only a glob's plain start or end.
    """
    names, starts, ends, others = set(), set(), set(), []
    for each in map(str.lower, globs):
        start, *rest = re.split(r"[*?\[\]]", each)
        if not each.isascii() or (rest and not (start or rest[-1])):
            others.append(each)
        elif not rest:
            names.add(each)
        elif len(start) >= len(rest[-1]):
            starts.add(start)
        else:
            ends.add(rest[-1])
    any_start, any_end, is_other = tuple(starts), tuple(ends), others and _any_of(others)

    def has_name(name: str) -> object:
        name = name.lower()
        if name in names or name.startswith(any_start) or name.endswith(any_end):
            return True
        return not name.isascii() or (is_other and is_other(name))

    return has_name


def _any_of(globs: Iterable[str]) -> Callable[[str], object]:
    pattern = "|".join(map(fnmatch.translate, dict.fromkeys(globs))) or _NOTHING
    return re.compile(pattern, re.IGNORECASE).match
