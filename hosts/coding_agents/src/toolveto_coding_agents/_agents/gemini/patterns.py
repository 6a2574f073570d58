"""Gemini's regexes, which read a call's arguments as JSON text, as tests of the values."""

import itertools
import math
import re
from typing import NamedTuple

from toolveto_common.converting.commands import ANY, END, MAY_START, CommandPattern

_MOST_ALTERNATIVES = 256
_GAP = r"(?:\\s\*| \*| \?)?"
_NUL = r"(?:\\x00|\\0)?"
_ARGUMENT = re.compile(rf'(?:\.\*)?{_NUL}"(\w+)"{_GAP}:{_GAP}"(.*?){_NUL}', re.DOTALL)
_TOKEN = re.compile(r'\\[sS][+*]?|\\b|\\.|\[\^"\]\*|\.\*|\((?:\?:)?[^()]*\)(?![?*+{])| \+|.')
_LITERAL = re.compile(r"[\w /=:,@~%-]|\\[^\w\\\"]")
#: What would match differently in JSON text than in the value itself.
_READS_JSON = re.compile(r'"|\\\\|\\x00|\\0|(?<![\[\\])\^|(?<!\\)\$')


class ArgumentRegex(NamedTuple):
    """A regex for the start of one argument's JSON text. A `"` in it is the value's end."""

    name: str
    body: str


def argument_of(args_pattern: str) -> ArgumentRegex | None:
    """The argument that a pattern such as `"file_path":".*\\.env"` is about, if it is one."""
    found = _ARGUMENT.fullmatch(re.sub(r'\\([":])', r"\1", args_pattern))
    if not found or len(_alternatives(found[2])) > 1:
        return None
    return ArgumentRegex(found[1], found[2])


def of_any_value(args_pattern: str) -> str | None:
    """The same regex, if it has nothing of JSON's syntax and so looks inside any value."""
    return (
        None
        if re.search(r"[:{]", args_pattern.replace("(?:", ""))
        else _of_value(args_pattern, "$")
    )


def of_argument(body: str) -> str | None:
    """A regex for the argument's own value, if the body says no more than that."""
    regex = _of_value(body, "$")
    return None if regex is None else f"^(?:{regex})"


def of_overrun(body: str) -> str | None:
    """A regex for what follows the last `.*`, which Gemini may find in a later argument."""
    _, wildcard, tail = re.sub(r'\.[*+]"?$', "", body).replace(".+", ".*").rpartition(".*")
    return _of_value(tail, "$") if wildcard else None


def of_line(body: str) -> str | None:
    """A regex that finds, anywhere in a shell line, a command that starts as the body says."""
    regex = _of_value(body, END)
    return None if regex is None else f"{MAY_START}(?:{regex})"


def _of_value(body: str, end: str) -> str | None:
    stem = body.removesuffix('"')
    if _READS_JSON.search(re.sub(r'\[\^[^\]\\]*"[^\]\\]*\]', "", stem)):
        return None
    # In JSON text a line break is two characters, which a dot matches.
    return f"(?s){stem}{end if stem != body else ''}"


def commands_of(body: str, *, permitting: bool) -> list[CommandPattern] | None:
    """The commands that a regex of only words, choices and `.*` stands for."""
    texts = _texts(body, permitting)
    return None if texts is None else [_command(text) for text in texts]


def _command(text: str) -> CommandPattern:
    if text.endswith('"'):
        return CommandPattern(text[:-1], is_prefix=False)
    stem = text.rstrip(ANY)
    if stem.endswith((" ", "\b")):
        return CommandPattern(stem.rstrip(" \b"), is_prefix=True)
    return CommandPattern(stem + ANY, is_prefix=False)


def _texts(regex: str, permitting: bool) -> list[str] | None:
    texts: list[str] = []
    for alternative in _alternatives(regex):
        tokens = _TOKEN.findall(alternative)
        choices = [_choices(token, permitting) for token in tokens]
        if not all(choices) or math.prod(map(len, choices)) > _MOST_ALTERNATIVES:
            return None
        texts += map("".join, itertools.product(*choices))
    is_plain = not any(re.search('["\b].', text.rstrip(ANY)) for text in texts)
    return texts if is_plain else None


def _choices(token: str, permitting: bool) -> list[str]:
    if token.startswith("(") and len(token) > 1:
        return _texts(token[1:-1].removeprefix("?:"), permitting) or []
    if token in (r"\s", r"\s+", " +"):
        return [" "]
    if token == ".*" or (token == '[^"]*' and not permitting):
        return [ANY]
    if token == r"\b":
        # `rm\b` also matches `rm-x`.
        return ["\b" if permitting else ANY]
    if token == '"' or _LITERAL.fullmatch(token):
        return [token[-1]]
    return []


def _alternatives(regex: str) -> list[str]:
    """The regex, split at each `|` that is outside all brackets."""
    parts, depth = [""], 0
    for token in re.findall(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|.", regex, re.DOTALL):
        depth += {"(": 1, ")": -1}.get(token, 0)
        if token == "|" and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts
