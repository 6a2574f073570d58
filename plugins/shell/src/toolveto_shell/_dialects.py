"""Which shell's grammar a script is read with. The readers for Windows load on first use."""

import base64
import re
from collections.abc import Iterator

from toolveto import Call, Opaque
from toolveto_shell._bash import reader as bash
from toolveto_shell._bash.reader import DEFINITION, SUBSHELL, Event, Simple
from toolveto_shell._bash.words import UNKNOWN, Word
from toolveto_shell._limits import Budget
from toolveto_shell._places import expand_home, from_drive

BASH = ("bash",)
WINDOWS = ("powershell", "cmd")

_LOOKED_AT = 300
_CMDLET = (
    r"[A-Z][a-z]+(?:To|From|Each)?-[A-Z][A-Za-z]+"
    r"|(?i:[a-z]+-(?:(?:child)?item|content|location|expression|webrequest|restmethod)"
    r"|format-volume|clear-disk|start-process)"
)
# How a command starts if it was meant for another shell than bash.
_MEANT_FOR = re.compile(
    rf"(?P<powershell>(?:\$\w+ *= *)?(?:{_CMDLET})(?!\S)|\[[\w.]+\]::"
    r"|(?i:(?:gci|iwr|irm) |iex *[($'\"]"
    r"|(?:ri|rd|del|erase|gc) (?:.* )?(?:-[a-z]|[~$]|\.env)"
    r"|(?:rm|rmdir|ls|dir|cp|mv|cat) (?:.* )?(?:-(?:recurse|force|(?:literal)?path)\b|\$env:)"
    r"|(?:cmd|pwsh|powershell)(?:\.exe)? [^\"']* [a-z]:\\"
    # An unquoted Windows path, whose backslashes bash would drop.
    r"|type \.env|(?!(?:rd|del|erase|rmdir|robocopy|xcopy|format|copy|move)\b|.*%)"
    r"[^\"'\n\\]*+(?:(?<=[ >][a-z]:)|(?<=[ >]\.)|(?<=[ >]\.\.))\\[\w.]))"
    r"|(?P<cmd>(?i:(?:rd|del|erase|robocopy|xcopy)(?:\.exe)?[ /]|rmdir(?: .*)? ?/[sq]\b"
    r"|(?:format(?:\.com)?|rmdir|type|copy|move) (?:.* )?\"?(?:[a-z]:(?![^\\ ])|%\w+%)))"
)
# bash finds no program of these names.
_NOT_IN_BASH = re.compile(rf"{_CMDLET}|(?i:gci|iwr|irm|rd|del|erase|where|foreach|ft|fl|[%?])")
_SETS_A_VARIABLE = re.compile(r"\$[A-Za-z][\w:]*(?: *=| in )")
_SYNTAX_ERRORS = ("it does not parse", "it does not parse (its parentheses do not pair up)")
_OPENERS = (SUBSHELL, bash.SUBSTITUTION, bash.GROUP, bash.BRANCH)

# pwsh's options: the shortest form of each, and whether it takes a value.
_PWSH_OPTIONS = {
    "-Command": ("c", True),
    "-CommandWithArgs": ("commandw", True),
    "-File": ("f", True),
    "-EncodedCommand": ("e", True),
    "-ExecutionPolicy": ("ex", True),
    "-EncodedArguments": ("encodeda", True),
    "-WorkingDirectory": ("wo", True),
    "-WindowStyle": ("w", True),
    "-InputFormat": ("inp", True),
    "-OutputFormat": ("o", True),
    "-ConfigurationName": ("config", True),
    "-SettingsFile": ("settings", True),
    "-NoProfile": ("nop", False),
    "-NoLogo": ("nol", False),
    "-NonInteractive": ("noni", False),
    "-NoExit": ("noe", False),
    "-Version": ("v", False),
    "-Help": ("h", False),
}
_PWSH_INITIALS = {
    "cwa": "-CommandWithArgs",
    "ec": "-EncodedCommand",
    "ep": "-ExecutionPolicy",
    "wd": "-WorkingDirectory",
    "if": "-InputFormat",
    "of": "-OutputFormat",
    "?": "-Help",
}
_PWSH_OPTION = re.compile(r"(?:--?|[/\u2013-\u2015])([A-Za-z?]+)")
_CMD_RUNS = re.compile(r"(?:/{1,2}[a-z](?::\w+)?)*?/{1,2}[ckr](.*)", re.IGNORECASE | re.DOTALL)


def of_call(call: Call) -> tuple[str, ...]:
    """The shells that may run a call's line. Any that is not Windows' is read as bash."""
    given = call.context.get("shell")
    if not given:
        return BASH
    names = given if isinstance(given, (list, tuple)) else [given]
    return tuple(dict.fromkeys(name if name in WINDOWS else "bash" for name in names))


def read(source: str, work: Budget, shells: tuple[str, ...], *, may_guess: bool) -> list[Event]:
    """A script's events. If several shells may run it, those of each."""
    if "bash" not in shells:
        return _read_for_windows(source, work, shells)
    events = bash.read(source, work)
    others = tuple(each for each in shells if each != "bash")
    if not others and may_guess:
        others = _guess(events)
    if not others:
        return events
    for_windows = _read_for_windows(source, work, others)
    return [DEFINITION, ";", SUBSHELL, *for_windows, ")", ";", *_left_to_bash(events)]


def _guess(events: list[Event]) -> tuple[str, ...]:
    found = None
    for event in events:
        if isinstance(event, Simple) and (hint := _MEANT_FOR.match(event.text, 0, _LOOKED_AT)):
            found = found if found == "powershell" else hint.lastgroup
    return (found,) if found else ()


def _read_for_windows(source: str, work: Budget, shells: tuple[str, ...]) -> list[Event]:
    from toolveto_shell._windows import cmd, powershell

    readings = [(cmd.read if each == "cmd" else powershell.read)(source, work) for each in shells]
    if len(readings) == 1:
        return readings[0]
    return [DEFINITION, ";", *(e for each in readings for e in (SUBSHELL, *each, ")", ";"))]


def _left_to_bash(events: list[Event]) -> Iterator[Event]:
    """What bash itself would still do with a line that was meant for another shell."""
    simples = [each for each in events if isinstance(each, Simple)]
    for simple in simples:
        if simple.words and _NOT_IN_BASH.fullmatch(simple.words[0].text):
            simple.words = []
        if "$null" in simple.text:
            simple.redirects = [each for each in simple.redirects if each.target.text != "\0null\0"]
    assigning = [each for each in simples if _SETS_A_VARIABLE.match(each.text)]
    # To bash, `$name = 1` runs $name, which is harmless only if no command can have set it.
    if len(assigning) == sum(bool(each.words or each.assignments) for each in simples):
        for simple in assigning:
            simple.words = []
    depth = 0
    for event in events:
        depth += (event in _OPENERS) - (event in (")", "}"))
        if depth < 0:
            depth = 0
        elif not (isinstance(event, Opaque) and event.why in _SYNTAX_ERRORS):
            yield event


def in_usual_form(words: list[Word], shell: str) -> list[Word]:
    """The words that start pwsh or cmd, with options as the tables spell them and one script."""
    return _pwsh_words(words) if shell == "powershell" else _cmd_words(words)


def _cmd_words(words: list[Word]) -> list[Word]:
    for at, word in enumerate(words[1:], 1):
        if runs := _CMD_RUNS.fullmatch(word.text):
            texts = [text for text in (runs[1], *(each.text for each in words[at + 1 :])) if text]
            # The shell that starts cmd puts the quotes back, and cmd drops a lone outer pair.
            quoted = [f'"{text}"' if " " in text and texts[1:] else text for text in texts]
            return [words[0], Word("--run"), *([Word(" ".join(quoted))] if texts else [])]
    if any(word.computed for word in words[1:]):
        return [words[0], Word("--run"), Word(UNKNOWN)]
    return [words[0], *(Word("-?") for word in words[1:] if word.text == "/?")]


def _pwsh_words(words: list[Word]) -> list[Word]:
    found, rest = words[:1], words[:0:-1]
    while rest and (option := _PWSH_OPTION.fullmatch(rest[-1].text)):
        word, given = rest.pop(), option[1].lower()
        fitting = (
            name
            for name, (shortest, _) in _PWSH_OPTIONS.items()
            if given.startswith(shortest) and name[1:].lower().startswith(given)
        )
        name = _PWSH_INITIALS.get(given) or next(fitting, None)
        if name == "-File":
            return found + rest[::-1]
        if name == "-Command":
            return found + (_as_script(rest[::-1]) or [Word(name)])
        if name == "-CommandWithArgs":
            return found + _as_script(rest[-1:])
        if name == "-EncodedCommand":
            found += [Word(name), *(_as_script([_decoded(rest.pop())]) if rest else [])]
        elif name == "-WorkingDirectory" and rest:
            found += [Word(name), Word(from_drive(expand_home(rest.pop().text.replace("\\", "/"))))]
        elif name == "-Version" and rest and rest[-1].text[:1].isdigit():
            rest.pop()  # Windows PowerShell takes the version to run.
        else:
            found.append(Word(name) if name else word)
            found += [rest.pop()] if name and _PWSH_OPTIONS[name][1] and rest else []
    # Windows PowerShell takes a command where pwsh takes a file.
    takes_command = "powershell" in words[0].text.lower().rpartition("/")[2]
    return found + (_as_script(rest[::-1]) if takes_command else rest[::-1])


def _as_script(words: list[Word]) -> list[Word]:
    text = " ".join(word.text for word in words)
    return words if text in ("", "-") else [Word("-Command"), Word(text)]


def _decoded(word: Word) -> Word:
    try:
        text = base64.b64decode(word.text).decode("utf-16-le")
    except ValueError:
        return Word(UNKNOWN)
    return Word(UNKNOWN if word.computed or "\0" in text else text)
