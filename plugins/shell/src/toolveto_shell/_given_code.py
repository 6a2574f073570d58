"""The code that a command is given, by flag, operand or input, and the reader of its language."""

import functools
import re

from toolveto.catalog import Catalog
from toolveto_shell._bash.words import UNKNOWN
from toolveto_shell._command import Command
from toolveto_shell._invocation import Invocation
from toolveto_shell._limits import Budget
from toolveto_shell._permission import is_only_itself
from toolveto_shell.languages import Reader

_readers = Catalog("toolveto.shell_languages", "shell language")

_ECHO_FLAGS = re.compile(r"-[neE]+")
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}
_CONVERSION = re.compile(r"(%.?)", re.DOTALL)


@functools.cache
def reader_of(language: str) -> Reader | None:
    return _readers.load(language) if language in _readers.names() else None


def texts_of(call: Invocation, command: Command, work: Budget) -> list[str]:
    """All the code that a command gives to its program, or to one that it launches."""
    texts = in_arguments(call)
    given = call.facts.code_input and in_input(command, work)
    return [*texts, given] if given else texts


def in_arguments(call: Invocation) -> list[str]:
    """The code in a command's own words. Flags' values are lines of one text, as with `perl -e`."""
    facts = call.facts
    lines = [value.text for flag, value in call.values if flag.role in ("code", "rest")]
    texts = ["\n".join(lines)] if lines else []
    texts += (value.text for flag, value in call.values if flag.role == "query")
    operands = [each.word.text for each in call.arguments if not each.attached]
    if facts.script_operand and not call.has(facts.script_flags):
        texts += operands[:1]
    if facts.code_after is not None:
        texts += operands[facts.code_after :]
    return texts


def in_input(command: Command, work: Budget) -> str | None:
    """The text of a command's input: None if it has none, and a hole if it is not literal."""
    given = next((r for r in reversed(command.redirects) if r.operator[0] == "<"), None)
    if given:
        return given.target.text if given.operator.startswith("<<") else UNKNOWN
    return _printed_by(command.upstream, work) if command.upstream else None


def _printed_by(source: Command, work: Budget) -> str:
    if not source.fills_pipe or len(source.chain) != 1 or not is_only_itself(source.chain[0]):
        return UNKNOWN
    name, words = source.chain[0].name, source.chain[0].words[1:]
    texts = [UNKNOWN if word.glob else word.text for word in words]
    if any(not each.operator.startswith("<<") for each in source.redirects):
        return UNKNOWN
    if name == "cat" and source.redirects and texts in ([], ["-"]):
        return source.redirects[-1].target.text
    if name == "echo":
        start = next((n for n, text in enumerate(texts) if not _ECHO_FLAGS.fullmatch(text)), 0)
        text = " ".join(texts[start:])
        return _unescaped(text) if "e" in "".join(texts[:start]).rpartition("E")[2] else text
    if name == "printf" and texts and not texts[0].startswith("-"):
        return _formatted(texts[0], texts[1:], work)
    return UNKNOWN


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], UNKNOWN), text)


def _formatted(template: str, values: list[str], work: Budget) -> str:
    """What `printf` prints. It uses its template again while values are left."""
    parts = _CONVERSION.split(_unescaped(template))
    if not set(parts[1::2]) <= {"%s", "%%"}:
        return UNKNOWN
    slots = parts[1::2].count("%s")
    rounds = max(-(-len(values) // slots), 1) if slots else 1
    work.spend(rounds * len(template))
    left = iter(values)
    return "".join(
        next(left, "") if part == "%s" else "%" if part == "%%" else part for part in parts * rounds
    )
