"""Words as a program would receive them, as far as that is known before the line runs."""

from __future__ import annotations

import re

import attrs

from toolveto_shell.places import expand_home

# A shell cannot hold a NUL, so a pair of them marks an expansion: "\0name\0/file".
_MARK = "\0"
_MAX_BRACE_WORDS = 256
_MAX_BRACES = 64

_EXPANDS = re.compile(r"[{~*?\[]")
_GLOB = re.compile(r"[*?]|\[.+\]")
_RANGE = re.compile(
    r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?\d+)?|([A-Za-z])\.\.([A-Za-z])(?:\.\.-?\d+)?"
)
_TILDE = re.compile(r"(?:^|(?<==))~([\w.+-]*)(?=/|$)")


def hole(name: str = "") -> str:
    """Stands for the value of a variable, or of something that has no name."""
    return f"{_MARK}{name}{_MARK}"


UNKNOWN = hole()
#: What `xargs` or `find` puts into a command, and the variable that stands for it in a script.
FED_VARIABLE = "fed__item"
FED = hole(FED_VARIABLE)


def has_hole(text: str) -> bool:
    return _MARK in text


def split_holes(text: str) -> list[str]:
    """Known text and the names of holes, by turns."""
    return text.split(_MARK)


@attrs.define
class Word:
    #: Without quotes, and with a hole for each expansion.
    text: str
    #: It has an unquoted expansion, so it could become any number of words.
    splits: bool = False
    #: The pattern, if the shell would match it against file names.
    glob: str | None = None

    @property
    def computed(self) -> bool:
        return _MARK in self.text

    @property
    def could_be_flag(self) -> bool:
        """Whether what it expands to might start with a dash."""
        return self.splits or self.text.startswith(_MARK)


def expand(text: str, bare: str, splits: bool) -> list[Word]:
    """Brace and tilde expansion. `bare` is the text with each quoted character made a NUL."""
    if not _EXPANDS.search(bare):
        return [Word(text, splits)]
    pairs = _expand_braces(text, bare) if "{" in bare else [(text, bare)]
    if pairs is None:
        return [Word(UNKNOWN, splits=True)]
    return [_finish(*pair, splits) for pair in pairs if pair[0] or len(pairs) == 1]


def _finish(text: str, bare: str, splits: bool) -> Word:
    if "~" in bare and (tilde := _TILDE.search(bare)):
        folder = {"+": ".", "-": UNKNOWN}.get(tilde[1]) or expand_home(tilde[0])
        start, end = tilde.span()
        text = text[:start] + folder + text[end:]
        bare = bare[:start] + _MARK * len(folder) + bare[end:]
    if not _GLOB.search(bare[:4096]):
        return Word(text, splits)
    pairs = zip(text, bare, strict=True)
    pattern = "".join(f"[{c}]" if b == _MARK and c in "*?[" else c for c, b in pairs)
    return Word(text, splits, pattern)


def _expand_braces(text: str, bare: str) -> list[tuple[str, str]] | None:
    """None if there would be too many words to judge."""
    if "," not in bare and ".." not in bare:
        return [(text, bare)]
    if bare.count("{") > _MAX_BRACES:
        return None
    done = []
    pending = [(text, bare)]
    while pending:
        text, bare = pending.pop()
        found = _first_choice(text, bare)
        if found is None:
            done.append((text, bare))
            continue
        start, end, choices = found
        if len(done) + len(pending) + len(choices) > _MAX_BRACE_WORDS or len(text) > 4096:
            return None
        for choice, bare_choice in reversed(choices):
            pending.append(
                (text[:start] + choice + text[end:], bare[:start] + bare_choice + bare[end:])
            )
    return done


def _first_choice(text: str, bare: str) -> tuple[int, int, list[tuple[str, str]]] | None:
    """The leftmost pair of braces that expands: its span and what it stands for."""
    for opening in re.finditer(r"\{", bare):
        cuts, depth = [opening.start()], 0
        for mark in re.compile("[{},]").finditer(bare, opening.end()):
            if mark[0] == "{":
                depth += 1
            elif depth:
                depth -= mark[0] == "}"
            elif mark[0] == ",":
                cuts.append(mark.start())
            elif len(cuts) > 1:
                spans = zip(cuts, [*cuts[1:], mark.start()], strict=True)
                return cuts[0], mark.end(), [(text[a + 1 : b], bare[a + 1 : b]) for a, b in spans]
            elif span := _RANGE.fullmatch(bare, opening.end(), mark.start()):
                return cuts[0], mark.end(), [(each, each) for each in _steps(span)]
    return None


def _steps(span: re.Match[str]) -> list[str]:
    if span[3]:
        first, last = ord(span[3]), ord(span[4])
    else:
        first, last = int(span[1]), int(span[2])
        if abs(last - first) > 16:
            return [span[1], span[2]]  # The numbers between would be judged alike.
    way = 1 if last >= first else -1
    return [chr(n) if span[3] else str(n) for n in range(first, last + way, way)]
