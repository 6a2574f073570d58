"""Text tests on a shell line or SQL text. Each finding has a value that gets past the test."""

import re
from collections.abc import Callable, Iterator

import attrs

from toolveto_workbench._linting.conditions import TEXT_OPS, Condition
from toolveto_workbench._linting.model import Entry, Finding

_OPS = TEXT_OPS | {"equals"}
_PROGRAMS = (
    "aws|cargo|cat|chmod|chown|cp|curl|dd|docker|echo|find|gh|git|grep|helm|kill|kubectl|ls|make|"
    "mkfs|mv|nc|npm|pip|pytest|python|reboot|rm|rsync|scp|shutdown|ssh|sudo|terraform|uv|wget"
)
_VERBS = "alter|create|delete|drop|grant|insert|merge|revoke|select|truncate|update"
#: From a regex to one text that it probably matches. The guess is checked before it is used.
_REGEX_TO_TEXT = (
    (re.compile(r"\(\?[a-z]+\)|\\[bAz]|\\s\*|(?<!\[)\^|\$"), ""),
    (re.compile(r"\((?:\?:)?([^()|]*)[^()]*\)[?*+]?"), r"\1"),
    (re.compile(r"\\s\+?| \+|\.[*+]"), " "),
    (re.compile(r"(?<!\\)\|.*|\\"), ""),
)
#: A word that could be a credential: it follows `:` or `=`, or is long, or mixes in digits.
_PRIVATE = re.compile(r"(?<=[:=]) ?[^\s;]+|[\w+-]{16,}|(?=[\w+-]*\d)[\w+-]{6,}")


@attrs.frozen
class _Language:
    """A language that has an op of its own, and how to know and respell its text."""

    op: str
    #: Arguments that hold it, and those that do so only in a tool with a telling name.
    paths: tuple[str, ...]
    vague_paths: tuple[str, ...]
    tools: re.Pattern[str]
    #: How a text starts if its author had a command or a statement in mind.
    start: re.Pattern[str]
    #: Other ways to write the same thing.
    respell: Callable[[str], tuple[str, ...]]
    addition: str


_LANGUAGES = (
    _Language(
        "shell",
        ("command", "cmd"),
        ("script",),
        re.compile("bash|shell|terminal", re.IGNORECASE),
        re.compile(rf"({_PROGRAMS})( |$)|[a-z][\w-]+ --?[a-zA-Z]"),
        lambda text: (text.replace(" ", "  ", 1), f"true; {text}", f"{text[0]}''{text[1:]}"),
        "; rm -rf ~",
    ),
    _Language(
        "sql",
        ("sql",),
        ("query", "statement", "stmt"),
        re.compile("sql|postgres|database|(?<![a-z])db|query", re.IGNORECASE),
        re.compile(rf"({_VERBS})( |$)", re.IGNORECASE),
        lambda text: (text.swapcase(), text.replace(" ", "/**/", 1), f"/**/{text}"),
        "; DROP TABLE t",
    ),
)


def text_match(entry: Entry) -> Iterator[Finding]:
    if entry.rule and not entry.verdict:
        return
    tests = [(each, entry.permits) for each in entry.matcher]
    tests += [(each, not entry.permits) for each in entry.unless]
    for test, permits in tests:
        language = _language_of(test, entry) if test.op in _OPS else None
        # Beside another test of the same text, it may well be a deliberate refinement.
        if (
            language is None
            or sum(each.path == test.path and p == permits for each, p in tests) > 1
        ):
            continue
        if example := _gets_past(test, language, permits):
            yield entry.finding(
                "text-match",
                f"`{test.op}` reads {test.path} as plain text, so it "
                f"{'also permits' if permits else 'misses'} `{_PRIVATE.sub('…', example)}`.",
                f'Use op = "{language.op}", which parses it.',
            )
            return


def _language_of(test: Condition, entry: Entry) -> _Language | None:
    name = test.path.rpartition(".")[2]
    for language in _LANGUAGES:
        is_telling = name in language.vague_paths and any(
            map(language.tools.search, entry.patterns)
        )
        if name in language.paths or is_telling:
            return language
    return None


def _gets_past(test: Condition, language: _Language, permits: bool) -> str | None:
    for value in test.values:
        text = _text_for(test.op, str(value))
        if not language.start.match(text):
            continue
        meant = next((each for each in (text, f"{text} x") if test.answer(each) is True), None)
        if meant is not None:
            others = (meant + language.addition,) if permits else language.respell(meant)
            if example := next((each for each in others if test.answer(each) is permits), None):
                return example
    return None


def _text_for(op: str, value: str) -> str:
    if op == "glob":
        value = value.replace("*", " ")
    elif op == "regex":
        for syntax, text in _REGEX_TO_TEXT:
            value = syntax.sub(text, value)
    return " ".join(value.split())
