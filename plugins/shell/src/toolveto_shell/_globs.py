"""Gitignore-style globs, matched against absolute paths."""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence

import attrs

from toolveto import Call, Regex, policy_files
from toolveto_shell._glob_keys import NameIndex, keys_of_name, keys_of_run
from toolveto_shell._places import (
    SOME_NAME,
    Locator,
    Place,
    absolute,
    fold_case,
    from_drive,
    ignores_case,
    portable,
    resolve,
    tidy,
)

# A glob's own folders may be links. They are resolved again after this long.
_ANCHOR_SECONDS = 1.0
_MOST_PROJECTS = 256
_PROJECT_FILE = "toolveto.toml"
# Rules for different tools often list the same globs.
_MOST_SHARED_GLOBS = 1024

_TOKEN = re.compile(r"\*+|\?|\[[!^]?\]?[^\]/]*\]|\\?.", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[\\]")

#: Follows the links in an absolute path.
_Resolve = Callable[[str], str]


@attrs.frozen
class _Glob:
    """One glob, split into the folders that anchor it and a pattern for the rest."""

    negated: bool
    #: The folders before the first wildcard, starting with `/`, `~` or `.`. None for any depth.
    anchor: str | None
    #: The pattern for what follows the anchor.
    rest: Regex
    #: A word that every match has in it, in lower case.
    clue: str
    #: Whether it has a slash in the middle, which ties it to the project's folder.
    rooted: bool
    #: The patterns for one name each that follow the anchor.
    names: tuple[str, ...]

    @property
    def is_relative(self) -> bool:
        return self.anchor is not None and self.anchor[0] == "."

    @functools.cached_property
    def rest_in_any_case(self) -> Regex:
        return Regex(f"(?i){self.rest.pattern}")

    def keys(self, in_ascii: bool) -> set[Hashable]:
        """What follows the anchor in every match. Beyond ASCII, case leaves only the clue sure."""
        if not (in_ascii and "".join(self.names).isascii()):
            return keys_of_run(self.clue)
        keys: set[Hashable] = set()
        for name in self.names:
            runs = [name.lower()]
            if _WILDCARD.search(name):
                marked = ("/" if each[0] in "*?[" else each[-1] for each in _TOKEN.findall(name))
                runs = "".join(marked).lower().split("/")
            keys |= keys_of_name(runs)
        return keys

    @staticmethod
    @functools.lru_cache(_MOST_SHARED_GLOBS)
    def parse(value: str, exact: bool) -> _Glob:
        negated = value.startswith("!")
        text = from_drive(portable(value[negated:]))
        if not text.strip() or "\0" in text:
            raise ValueError("a path cannot be empty. Remove it.")
        if re.match(r"!?\$", value) or re.search(r"\{.*,.*\}", text):
            raise ValueError(f"{value!r} has a variable or braces. Use ~, ./ and a list instead.")
        names = text.split("/")
        anchor = None
        if names[0] in ("", ".", "..") or text[0] == "~":
            fixed = next((n for n, name in enumerate(names) if _WILDCARD.search(name)), len(names))
            anchor, names = "/".join(names[:fixed]) or "/", names[fixed:]
        names = [name for name in names if name not in ("", ".")]
        if ".." in names:
            raise ValueError(f"{value!r} has .. where it cannot be resolved. Spell the folder out.")
        rooted = anchor is None and len(names) > 1 and names[0] != "**"
        pattern = "".join(_translate(name, last=n == len(names)) for n, name in enumerate(names, 1))
        pattern = f"(?s){'^' if anchor else ''}{pattern}{'$' if exact else '(/|$)'}"
        words = re.split(r"\[[^/]*\]|[*?\\/]", "/".join(names))
        clue = fold_case(max(words, key=len))
        return _Glob(negated, anchor, Regex(pattern), clue, rooted, tuple(names))


def _translate(name: str, *, last: bool) -> str:
    if name == "**":
        return "/.+" if last else "(/.*)?"
    parts = []
    for token in _TOKEN.findall(name):
        if token[0] == "[" and len(token) > 2:
            negated = token[1] in "!^"
            choice = "".join(c if c == "-" else _escape(c) for c in token[1 + negated : -1])
            parts.append(f"[^/{choice}]" if negated else f"[{choice}]")
        else:
            parts.append({"*": "[^/]*", "?": "[^/]"}.get(token[0]) or _escape(token[-1]))
    return "/" + "".join(parts)


def _escape(char: str) -> str:
    return f"\\x{{{ord(char):x}}}"


_OWN_FILE = _Glob.parse("/", exact=False)
# What SQLite keeps beside a database.
_COMPANIONS = ("", "-wal", "-shm", "-journal")


@attrs.frozen
class _Anchored:
    """The globs as they read for one project and one home folder."""

    expires: float
    #: The project's folder as written and as resolved, if a glob is tied to it.
    root: tuple[str, ...]
    #: Each glob, the last first, with its anchor as written and as resolved, and in lower case.
    globs: list[tuple[_Glob, tuple[str, ...], tuple[str, ...]]]
    #: A path can match only if it starts with one of these or has one of those, in lower case.
    starts: tuple[str, ...]
    clues: tuple[str, ...]
    #: How they read for each project around this one, whose policy file is among the layers.
    enclosing: tuple[_Anchored, ...] = ()

    def might_match(self, place: Place) -> bool:
        """Whether a path passes a quick test, which most paths that cannot match fail."""
        for folded in place.folded:
            if folded.startswith(self.starts) or any(map(folded.__contains__, self.clues)):
                return True
        return bool(self.enclosing) and any(each.might_match(place) for each in self.enclosing)

    def singles_out(self, names: Collection[str]) -> bool:
        """Whether a path could escape by having another name in place of a missing one of these."""
        folded = set(map(fold_case, names))
        for glob, anchors, _ in self.globs:
            # An exception that no longer fits only restricts more.
            tried = [SOME_NAME] if glob.negated else [SOME_NAME, *folded]
            for pattern in (name for name in glob.names if name.strip("*")):
                fits = Regex(f"(?is)^{_translate(pattern, last=True)}$").search
                if any(fits(f"/{name}") for name in tried):
                    return True
            for anchor in anchors:
                while anchor and not os.path.lexists(anchor):
                    anchor, _, name = anchor.rpartition("/")
                    if fold_case(name) in folded:
                        return True
        return any(each.singles_out(names) for each in self.enclosing)


class Globs:
    """A list of globs. The last one that matches decides, and `!` makes one an exception."""

    def __init__(self, values: Iterable[str], *, exact: bool, with_policy_files: bool) -> None:
        self._policy_files = policy_files()
        self._files = self._policy_files if with_policy_files else frozenset()
        self._values = tuple(values)
        self._globs = [_Glob.parse(value, exact) for value in self._values]
        if self._globs and self._globs[0].negated:
            raise ValueError("a path with ! is an exception to earlier ones. Put one before it.")
        self._anchored: dict[tuple[str | None, str | None], _Anchored] = {}

    def spelt_out(self) -> list[str]:
        """The globs, and one for each of the policy's files."""
        files = (os.path.join(".", os.path.expanduser(file)) for file in self._files)
        return [*self._values, *(_WILDCARD.sub(r"\\\g<0>", portable(file)) for file in files)]

    def anchored(self, call: Call, home: str) -> _Anchored:
        key = call.root, home
        known = self._anchored.get(key)
        if (
            known is None
            or known.expires < time.monotonic()
            or not (call.root or "").startswith("/")
        ):
            if len(self._anchored) >= _MOST_PROJECTS:
                self._anchored.clear()
            root = absolute(call.root or ".")
            around = self._projects_around(root, resolve)
            enclosing = tuple(
                _anchor(self._in_project(each, resolve), (each.rstrip("/"),)) for each in around
            )
            is_tied = any(each.rooted for each in self._globs)
            roots = _spellings(".", root, resolve) if is_tied else ()
            known = _anchor(self._with_anchors(root, resolve), roots, enclosing)
            self._anchored[key] = known
        return known

    def _projects_around(self, root: str, resolve: _Resolve) -> list[str]:
        """The projects' folders above this one. A session may begin anywhere in a project."""
        if not any(each.is_relative for each in self._globs):
            return []
        files = (each for each in self._policy_files if each.name == _PROJECT_FILE)
        folders = {resolve(absolute(portable(str(each.parent)))).rstrip("/") for each in files}
        return [each or "/" for each in folders if resolve(root).startswith(f"{each}/")]

    def ways(self, root: str, resolve: _Resolve) -> Iterator[tuple[_Glob, str]]:
        """Each glob that can make a path match, with each folder at which it may be anchored."""
        for project in (root, *self._projects_around(root, resolve)):
            for glob, anchors in self._with_anchors(project, resolve):
                if not glob.negated:
                    yield from ((glob, anchor) for anchor in anchors or ("",))

    def _with_anchors(self, root: str, resolve: _Resolve) -> list[tuple[_Glob, tuple[str, ...]]]:
        own = [(_OWN_FILE, portable(str(f)) + end) for f in self._files for end in _COMPANIONS]
        given = [(glob, glob.anchor) for glob in self._globs[::-1]]
        return [(glob, _spellings(at, root, resolve) if at else ()) for glob, at in (*own, *given)]

    def _in_project(self, folder: str, resolve: _Resolve) -> list[tuple[_Glob, tuple[str, ...]]]:
        """The `./` globs and the exceptions, for an enclosing project. Others add nothing there."""
        given = self._with_anchors(folder, resolve)
        return [(glob, anchors) for glob, anchors in given if glob.negated or glob.is_relative]


def _anchor(
    given: list[tuple[_Glob, tuple[str, ...]]],
    roots: tuple[str, ...],
    enclosing: tuple[_Anchored, ...] = (),
) -> _Anchored:
    globs = [(each, anchors, tuple(map(fold_case, anchors))) for each, anchors in given]
    wanted = [(each, folded) for each, _, folded in globs if not each.negated]
    starts = tuple(anchor for _, anchors in wanted for anchor in anchors)
    clues = tuple(each.clue for each, anchors in wanted if not anchors)
    return _Anchored(time.monotonic() + _ANCHOR_SECONDS, roots, globs, starts, clues, enclosing)


def _spellings(path: str, root: str, resolve: _Resolve) -> tuple[str, ...]:
    written = tidy(os.path.join(root, from_drive(portable(os.path.expanduser(path)))))
    return tuple(dict.fromkeys(each.rstrip("/") for each in (written, resolve(written))))


class GlobIndex:
    """Finds which of many lists of globs might match a path, without trying each."""

    def __init__(self, lists: Sequence[Globs]) -> None:
        self._lists = lists
        self._projects: dict[tuple[str, str], _ProjectIndex] = {}

    def for_call(self, call: Call, home: str) -> _ProjectIndex:
        """The index for a call's project. Raises PastLimit."""
        key = absolute(call.root or "."), home
        known = self._projects.get(key)
        if known is None or known.is_outdated():
            if len(self._projects) >= _MOST_PROJECTS:
                self._projects.clear()
            known = self._projects[key] = _ProjectIndex(self._lists, key[0])
        return known


class _ProjectIndex:
    """Lists of globs, filed by the names in them as they read for one project and home folder."""

    def __init__(self, lists: Sequence[Globs], root: str) -> None:
        self._expires = time.monotonic() + _ANCHOR_SECONDS
        self._locator = Locator(Call("", cwd=root))
        resolve = functools.cache(self._resolve)
        self._ways = [
            (position, glob, anchor)
            for position, globs in enumerate(lists)
            for glob, anchor in globs.ways(root, resolve)
        ]
        self._by_alphabet: dict[bool, NameIndex] = {}

    def is_outdated(self) -> bool:
        """Whether an anchor might lead elsewhere by now. It looks as often as the globs do."""
        now = time.monotonic()
        if self._expires < now:
            if self._locator.is_outdated():
                return True
            self._expires = now + _ANCHOR_SECONDS
        return False

    def find(self, place: Place) -> list[int]:
        """The positions of the lists that might match."""
        in_ascii = place.written.isascii() and all(map(str.isascii, place.real))
        index = self._by_alphabet.get(in_ascii)
        if index is None:
            index = self._by_alphabet[in_ascii] = NameIndex(
                (position, glob.keys(in_ascii).union(filter(None, fold_case(anchor).split("/"))))
                for position, glob, anchor in self._ways
            )
        return index.find_in("/".join(place.folded))

    def _resolve(self, path: str) -> str:
        # The locator is quicker for paths that share folders, and remembers what it looked at.
        return path if self._locator.locate(path).real == (path,) else resolve(path)


def match(globs: _Anchored, place: Place, permitting: bool) -> bool:
    """Whether the globs match a path. Permitting judges only the file that it really names."""
    if not globs.might_match(place):
        return False
    if permitting:
        return all(_match(globs, path, True) for path in place.real)
    if _match(globs, place.written, False) or any(match(e, place, False) for e in globs.enclosing):
        return True
    return any(_match(globs, path, False) for path in place.real if path != place.written)


def _match(globs: _Anchored, path: str, permitting: bool) -> bool:
    folded = fold_case(path)
    for glob, anchors, starts in globs.globs:
        if glob.clue not in folded or (starts and not folded.startswith(starts)):
            continue
        if glob.rooted and permitting != glob.negated:
            anchors = globs.root
        if _fits(glob, anchors, path.rstrip("/"), folded.rstrip("/")):
            return not glob.negated
    return False


def _fits(glob: _Glob, anchors: tuple[str, ...], path: str, folded: str) -> bool:
    for anchor in anchors or ("",):
        if f"{folded}/".startswith(f"{fold_case(anchor)}/"):
            if path.startswith(anchor) and glob.rest.search(path[len(anchor) :]):
                return True
            rest = folded[len(fold_case(anchor)) :]
            if glob.rest_in_any_case.search(rest) and ignores_case(path):
                return True
    return False
