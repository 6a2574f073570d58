"""Words as a program would receive them, as far as that is known before the line runs."""

import itertools
import re

import attrs

from toolveto_shell._limits import Budget, PastLimit
from toolveto_shell._places import expand_home

# A shell cannot hold a NUL, so a pair of them marks an expansion: "\0name\0/file".
_MARK = "\0"
_MOST_BRACE_WORDS = 100_000
_LONGEST_RANGE = 100
# Copying or scanning this many characters costs about as much as one word.
_CHARACTERS_PER_WORK = 64

_EXPANDS = re.compile(r"[{~*?\[]")
_RANGE = re.compile(
    r"(?:([-+]?\d++)\.\.([-+]?\d++)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.[-+]?(\d++))?", re.ASCII
)
_PADDED = re.compile(r"-?0\d")
_TILDE = re.compile(r"(?:^|(?<==))~([\w.+-]*)(?=/|$)")


def hole(name: str = "") -> str:
    """A stand-in for the value of a variable, or of something that has no name."""
    return f"{_MARK}{name}{_MARK}"


UNKNOWN = hole()
#: What `xargs` or `find` puts into a command, and the variable that stands for it in a script.
FED_VARIABLE = "fed__item"
FED = hole(FED_VARIABLE)
#: Stands for more values or folders than can be listed. A path that depends on it is past a limit.
TOO_MANY = hole("too many")
#: The folder that the command is in, until `Variables` fills it in.
HERE = hole("PWD")
#: A folder that a tool names, as `go env GOPATH` does.
FOUND_FOLDER = hole("found:folder")
#: The folder of a program that `which` finds. If it finds none, the whole word is missing.
FOUND_PROGRAM = hole("found:program")
#: The commands with which a tool sets up a shell, as `pyenv init -` prints them.
SHELL_SETUP = hole("found:setup")


class TooManyWords(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"its braces expand past the limit of {_MOST_BRACE_WORDS:,} words")


def has_hole(text: str) -> bool:
    return _MARK in text


def split_holes(text: str) -> list[str]:
    """Known text and the names of holes, by turns."""
    return text.split(_MARK)


@attrs.define
class Word:
    """One word of a command."""

    #: The word without quotes, and with a hole for each expansion.
    text: str
    #: Whether it has an unquoted expansion, so it could become any number of words.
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


def expand(text: str, bare: str, splits: bool, work: Budget) -> list[Word]:
    """The words after brace and tilde expansion. `bare` has a NUL for each quoted character."""
    if not _EXPANDS.search(bare):
        return [Word(text, splits)]
    pairs = _expand_braces(text, bare, work) if "{" in bare else [(text, bare)]
    return [_finish(*pair, splits) for pair in pairs if pair[0] or len(pairs) == 1]


def _finish(text: str, bare: str, splits: bool) -> Word:
    if "~" in bare and (tilde := _TILDE.search(bare)):
        folder = {"+": ".", "-": UNKNOWN}.get(tilde[1]) or expand_home(tilde[0])
        start, end = tilde.span()
        text = text[:start] + folder + text[end:]
        bare = bare[:start] + _MARK * len(folder) + bare[end:]
    if not ("*" in bare or "?" in bare or 0 <= bare.find("[") < bare.rfind("]") - 1):
        return Word(text, splits)
    pairs = zip(text, bare, strict=True)
    pattern = "".join(f"[{c}]" if b == _MARK and c in "*?[" else c for c, b in pairs)
    return Word(text, splits, pattern)


def _expand_braces(text: str, bare: str, work: Budget) -> list[tuple[str, str]]:
    """The words that braces make. They are counted first, so too many are refused at once."""
    factors: list[list[tuple[str, str]]] = []
    count = 1
    while "{" in bare and ("," in bare or ".." in bare):
        work.spend(len(text) * bare.count("{") // _CHARACTERS_PER_WORK)
        if (found := _first_choice(text, bare)) is None:
            break
        start, end, choices = found
        if len(choices) * count > _MOST_BRACE_WORDS:
            raise TooManyWords
        choices = [each for choice in choices for each in _expand_braces(*choice, work)]
        count *= len(choices)
        factors += [[(text[:start], bare[:start])], choices]
        text, bare = text[end:], bare[end:]
    if not factors:
        return [(text, bare)]
    if count > _MOST_BRACE_WORDS:
        raise TooManyWords
    factors.append([(text, bare)])
    size = sum(count // len(each) * sum(len(part) + 1 for part, _ in each) for each in factors)
    work.spend(count + size // _CHARACTERS_PER_WORK)
    return [
        ("".join(part for part, _ in parts), "".join(part for _, part in parts))
        for parts in itertools.product(*factors)
    ]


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
    if len(span[0]) > _LONGEST_RANGE:
        raise PastLimit(f"a range in its braces is over the limit of {_LONGEST_RANGE} characters")
    first, last = map(ord, span.group(3, 4)) if span[3] else map(int, span.group(1, 2))
    step = int(span[5] or 1) or 1
    if abs(last - first) // step >= _MOST_BRACE_WORDS:
        raise TooManyWords
    numbers = range(first, last + 1, step) if last >= first else range(first, last - 1, -step)
    if span[3]:
        return list(map(chr, numbers))
    ends = span.group(1, 2)
    width = max(map(len, ends)) if any(map(_PADDED.match, ends)) else 0
    return [str(number).zfill(width) for number in numbers]
