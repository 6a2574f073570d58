"""The agents' patterns for commands, which match text, as tests of a shell line."""

from __future__ import annotations

import glob
import re
import shlex
from collections.abc import Iterable

import attrs

from toolveto import Call, Policy, PolicyError, Selector
from toolveto_common.converting.conversion import Conversion, Entry, Test, Verdict
from toolveto_common.converting.secrets import may_give_secret

#: Any text, in a pattern. No command can hold this character.
ANY = "\0"
SHELL = ("bash",)

# Where a command may start and end in a line.
MAY_START = r"(^|[^\w.-])"
END = r"($|[\s;&|)`<>\x22\x27])"

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.|\$HOME\b""")
_SYNTAX = re.compile(r"""[;&|<>(){}$`'"\\\n]|(^|\s)#""")
_BARE = re.compile(r"[\w@%+=:,./~*?\[\]$^!-]+")
_ASSIGNMENTS = re.compile(r"""^(\w+=('[^']*'|"[^"]*"|\S)*\s+)+""")
_NAMEABLE = re.compile(rf"[\w .,:/~@*{ANY}-]{{1,60}}")
#: An agent asks about a substitution or a redirect even where it allows each command.
_PLAIN_LINE = Test("command", "regex", ("^([^`$<>]|2>&1)*$",))


@attrs.frozen
class CommandPattern:
    """The text of a command, with ANY for each wildcard."""

    text: str
    #: Whether more arguments may follow.
    is_prefix: bool

    @staticmethod
    def of_words(words: Iterable[str]) -> CommandPattern:
        return CommandPattern(shlex.join(words), is_prefix=True)

    @property
    def label(self) -> str:
        """As much of it as is safe to repeat in a note."""
        if _NAMEABLE.fullmatch(self.text) and not self.has_secret:
            return self.text.replace(ANY, "*")
        program = re.match(r"[a-z][a-z-]{0,19} ", _ASSIGNMENTS.sub("", self.text))
        return f"{program[0] if program else ''}..."

    @property
    def has_secret(self) -> bool:
        return may_give_secret(self.text.replace(ANY, "*"))

    @property
    def sample(self) -> str:
        """A command that it matches."""
        return self.text.replace(ANY, "x")

    @property
    def value(self) -> str | None:
        """The same words as a value of the `shell` op, if they are those of one plain command."""
        if _SYNTAX.search(_QUOTED.sub("", self.text)):
            return None
        words = [glob.escape(word).replace(ANY, "*") for word in shlex.split(self.text)]
        if not words or any("|" in word for word in words):
            return None
        return " ".join(word if _BARE.fullmatch(word) else shlex.quote(word) for word in words)

    @property
    def regex(self) -> str:
        """A regex that finds its text in a line."""
        escaped = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", self.text.strip(ANY))
        body = re.sub(r"\s+", r"\\s+", escaped).replace(ANY, "(?s:.*)")
        head = "" if self.text.startswith(ANY) else MAY_START
        return head + body + ("" if self.text.endswith(ANY) else END)


def convert_command(
    conversion: Conversion, verdict: Verdict, pattern: CommandPattern, place: str, reason: str = ""
) -> list[Entry]:
    """The entries for a rule about a command. Whatever differs from the rule is noted."""
    place = f"{place} ({pattern.label})"
    if not pattern.text.strip():
        conversion.note("dropped", place, "It names no command.")
        return []
    if verdict == "allow":
        test = permitting_test(conversion, pattern, place)
        return [Entry(verdict, SHELL, place, test, (_PLAIN_LINE,))] if test else []
    if pattern.has_secret:
        conversion.note("widened", place, "It may hold a secret, so only the words before count.")
        pattern = _before_secret(pattern)
    if not pattern.text.strip(f"{ANY} "):
        return [Entry(verdict, SHELL, place, reason=reason)]
    tests = _restricting_tests(conversion, pattern, place)
    return [Entry(verdict, SHELL, place, test, reason=reason) for test in tests]


def permitting_test(conversion: Conversion, pattern: CommandPattern, place: str) -> Test | None:
    """A test that permits no command beyond the pattern's. None, with a note, if there is none."""
    if pattern.has_secret:
        conversion.note("dropped", place, "It may hold a secret.")
        return None
    if pattern.text.endswith(ANY):
        # `ls*` also matches `lsof`, but to permit a program the op needs its name.
        is_program = " " not in pattern.text
        pattern = CommandPattern(pattern.text.rstrip(ANY) if is_program else pattern.text, True)
        if is_program:
            conversion.note("narrowed", place, "It now covers only the program of that very name.")
    value = pattern.value
    if value is None:
        cause = "It is not one plain command: it has an operator, an expansion or an open quote."
        conversion.note("dropped", place, cause)
        return None
    options = (("as_written", True), *([] if pattern.is_prefix else [("exact", True)]))
    test = Test("command", "shell", (value,), options)
    selector = _selector(test)
    if not (selector and selector.covers(_call(pattern.sample))):
        cause = "The `shell` op cannot permit it: it runs other commands, or its words are unclear."
        conversion.note("dropped", place, cause)
        return None
    if pattern.is_prefix and not selector.covers(_call(f"{pattern.sample} x")):
        cause = (
            "The `shell` op does not permit it with just any arguments, such as a command to run."
        )
        conversion.note("narrowed", place, cause)
    if ANY in pattern.text.rstrip(ANY):
        conversion.note("narrowed", place, "A wildcard in it now stands within one word.")
    return test


def _restricting_tests(conversion: Conversion, pattern: CommandPattern, place: str) -> list[Test]:
    """Tests that between them find every command that the pattern matches."""
    stem = CommandPattern(pattern.text.rstrip(ANY), is_prefix=True)
    # The op has no wildcard for a flag's name, nor one that spans words.
    ends_in_flag = stem.text != pattern.text and stem.text.rpartition(" ")[2].startswith("-")
    value = None if ANY in stem.text else (stem if ends_in_flag else pattern).value
    by_words = Test("command", "shell", (value or "",))
    selector = _selector(by_words) if value else None

    def finds(*endings: str) -> bool:
        calls = (_call(pattern.sample + ending) for ending in endings)
        return all(selector and selector.selects(call, surely=True) for call in calls)

    if ends_in_flag or not finds("", " x", " -x y", ' "$x"'):
        cause = "It is matched as text anywhere in the line, since its words are not fixed."
        conversion.note("widened", place, cause)
        by_text = Test("command", "regex", (pattern.regex,))
        return [by_words, by_text] if selector else [by_text]
    if not pattern.is_prefix and not pattern.text.endswith(ANY):
        conversion.note("widened", place, "It now also covers the command with more arguments.")
    return [by_words]


def _before_secret(pattern: CommandPattern) -> CommandPattern:
    """The pattern's leading words, up to the first that is not a plain name."""
    kept: list[str] = []
    for word in _ASSIGNMENTS.sub("", pattern.text).split():
        longer = CommandPattern(" ".join([*kept, word]), is_prefix=True)
        if not re.fullmatch(r"[\w./][\w./-]*", word) or longer.has_secret:
            break
        kept.append(word)
    return CommandPattern(" ".join(kept), is_prefix=True)


def _selector(test: Test) -> Selector | None:
    rule = {"kind": "denylist", "scope": SHELL, "matcher": test.as_table()}
    try:
        return Policy.from_dict({"rules": [rule]}).rules[0].selector
    except PolicyError:
        return None


def _call(command: str) -> Call:
    return Call("bash", {"command": command})
