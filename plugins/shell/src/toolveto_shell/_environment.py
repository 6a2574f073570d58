"""Whether a line reads the environment, where any variable may hold a secret."""

import os
import re

from toolveto_shell._bash.words import FED_VARIABLE, split_holes
from toolveto_shell._command import Command, Line

_PUBLIC = re.compile(
    r"HOME|PWD|OLDPWD|PATH|USER|LOGNAME|E?UID|PPID|HOSTNAME|SHELL|SHLVL|TERM|LANG|LC_[A-Z]+|TZ|CI"
    r"|TMPDIR|TE?MP|EDITOR|VISUAL|PAGER|COLUMNS|LINES|OSTYPE|RANDOM|SECONDS|LINENO|PIPESTATUS|IFS"
    r"|REPLY|BASH_(VERSION|SOURCE|REMATCH)|ZSH_VERSION|XDG_[A-Z]+_(HOME|DIRS?)|VIRTUAL_ENV|NODE_ENV"
    r"|(JAVA|CARGO|RUSTUP|ANDROID)_HOME|GO(PATH|ROOT|BIN|OS|ARCH)|PYTHONPATH|NVM_(DIR|BIN)"
    r"|CONDA_(PREFIX|DEFAULT_ENV)|AWS_(PROFILE|REGION)|USERPROFILE|USERNAME|(LOCAL)?APPDATA|CD"
    rf"|PROGRAMFILES|SYSTEMROOT|WINDIR|COMPUTERNAME|ERRORLEVEL|{FED_VARIABLE}"
)
_NAMED_LIKE_A_SECRET = re.compile(
    r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH(?!OR_)|COOKIE|DSN|_PAT$|_PWD|_UR[LI]$|WEBHOOK"
)
_ANY_VARIABLE = re.compile(r"\$\{!|/environ\b|/proc/[^/]{1,40}/(?:env|e?[*?\[])")
# The holes of these expansions have no names, so the names are taken from the text.
_WITH_OPERATOR = re.compile(r"\$\{(?!\w+\})")
_IN_BASH = re.compile(r"\$\{?#?(?!(?i:env):)([A-Za-z_]\w*)")
_IN_POWERSHELL = re.compile(r"[$@]\{?(?:\w+:)?env:(\w*)", re.IGNORECASE)
_IN_CMD = re.compile(r"[%!](\w+)(?=[%!:])")


def may_read_a_secret(command: Command) -> bool:
    """Whether its line expands a variable that is neither the line's own nor known to be public."""
    line = command.line
    if may_read_a_secret not in line.cache:
        while outer := command.within or (command.script and command.script.outer):
            command = outer
        line.cache[may_read_a_secret] = _reads_environment(line, command.text)
    return bool(line.cache[may_read_a_secret])


def _reads_environment(line: Line, source: str) -> bool:
    commands = [each for each in line.pieces if isinstance(each, Command)]
    calls = {id(call): call for each in commands for call in each.chain}.values()
    words = [word for call in calls for word in call.words]
    words += [redirect.target for each in commands for redirect in each.redirects]
    words += [value for each in commands for _, value in each.assignments]
    words += [value for values in line.assigned.values() for value in values]
    text = "\n".join([source, *(word.text for word in words)])
    if _ANY_VARIABLE.search(text):
        return True
    on_windows = _IN_POWERSHELL.findall(text)
    if "--%" in text or line.call.context.get("shell") == "cmd" or "cmd" in (c.name for c in calls):
        on_windows += _IN_CMD.findall(text)
    if not all(_PUBLIC.fullmatch(name.upper()) for name in on_windows):
        return True
    names = {name for word in words if word.computed for name in split_holes(word.text)[1::2]}
    names.update(line.variables)
    if _WITH_OPERATOR.search(text):
        names.update(_IN_BASH.findall(text))
    private = {name for name in names if name.isidentifier() and not _PUBLIC.fullmatch(name)}
    return bool(private) and not private <= _own_variables(line, source)


def _own_variables(line: Line, source: str) -> set[str]:
    """Those that it sets before it expands them. An assignment may be skipped, so names count."""
    marks: dict[str, str] = {}
    for mark, name in re.findall(r"(\$\{?|)(\w+)", source):
        marks.setdefault(name, mark)
    return {
        name
        for name in line.assigned
        if not (marks.get(name) or name in os.environ or _NAMED_LIKE_A_SECRET.search(name))
    }
