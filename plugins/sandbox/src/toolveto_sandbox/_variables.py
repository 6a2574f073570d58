"""The environment variables that a confined program does not get."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from toolveto import Guard, ToolvetoError
from toolveto_sandbox import SandboxError

#: What every program needs. These are kept even if a policy reads them.
_ESSENTIAL = re.compile(
    r"PATH|HOME|USER|LOGNAME|USERNAME|HOSTNAME|SHELL|PWD|OLDPWD|TMPDIR|TERM|COLORTERM|TZ|LANG"
    r"|LANGUAGE|LC_(?:ALL|CTYPE|COLLATE|MESSAGES|NUMERIC|TIME)|XDG_(?:CACHE|CONFIG|DATA|STATE)_HOME"
    r"|VIRTUAL_ENV|CI|LS_COLORS|_"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+")
_SECRET_NAME = re.compile(
    r"""(?:TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE|CODE)S?|CREDENTIALS?
        |(?:API|ACCESS|SECRET|PRIVATE|MASTER|LICENSE|SIGNING)KEYS?|SSHPASS
        |(?:\A|_)(?:KEYS?|TOKENS|PASS|PWD?|CREDS?|DSN|PAT|JWT|BEARER|COOKIES?|SALT|PEPPER|MNEMONIC
            |WEBHOOK|AUTHORIZATION|CONNECTION_?STRING)
    )\d*(?:_|\Z)
    | (?:\A|_)AUTH(?:_CONFIG|_HEADER)?\Z | \A(?:BW|OP)_SESSION | \AOTEL_\w+_HEADERS\Z""",
    re.VERBOSE,
)
#: The names that have such a word, and say something about a secret or about something else.
_ORDINARY_NAME = re.compile(
    r"""_(?:FILE|PATH|DIR|HELPER|PROVIDER|BACKEND|COMMAND|CMD|TYPE|NAME|TTL|TIMEOUT|LIMIT|LENGTH
        |BINDINGS|MODE|ENABLED)\Z
    | (?:\A|_)MAX_\w*TOKENS | PUBLI(?:C|SHABLE)_KEY\Z | \AGIT_CONFIG_KEY_\d+\Z""",
    re.VERBOSE,
)
_SWITCH = re.compile(r"(?i)\d?|true|false|yes|no|on|off")
_URL_WITH_PASSWORD = re.compile(r"://[^\s/:@]*:[^\s/]+@")
#: The variables that lead to a socket without spelling out its path.
_LEADS_TO_SOCKET = re.compile(
    r"SSH_AUTH_SOCK|SSH_AGENT_PID|GPG_AGENT_INFO|GNOME_KEYRING_CONTROL|DBUS_\w+_ADDRESS|DISPLAY"
    r"|WAYLAND_DISPLAY|XAUTHORITY|SESSION_MANAGER|XDG_RUNTIME_DIR|TMUX|TMUX_PANE|STY"
)


def dropped_variables(guard: Guard, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to leave out, each with the reason."""
    essential = {value for name, value in environ.items() if _ESSENTIAL.fullmatch(name)}
    texts = {text for policy in guard.policies for text in policy.secret_texts}
    read = {name for policy in guard.policies for name in policy.variables}
    dropped: dict[str, str] = {}
    rest: dict[str, str] = {}
    for name, value in environ.items():
        if _ESSENTIAL.fullmatch(name):
            continue
        if name in read and value in texts:
            dropped[name] = "the policy reads it"
        elif _points_at_socket(name, value):
            dropped[name] = "it points at a socket that is hidden"
        elif _is_named_as_secret(name, value):
            dropped[name] = "its name says that it holds a secret"
        elif _URL_WITH_PASSWORD.search(value):
            dropped[name] = "it holds a URL with a password"
        else:
            # A policy that reads HOME masks that text, which is no reason to drop each path in it.
            rest[name] = functools.reduce(_without, texts & essential, value)

    # The detectors get the values alone, since the names have been judged.
    found = _secret_masker().mask(list(rest.values()))
    try:
        masked = guard.mask(rest)
    except ToolvetoError as error:
        raise SandboxError(f"The environment could not be checked for secrets. {error}") from None
    for (name, value), scanned in zip(rest.items(), found, strict=True):
        if scanned != value:
            dropped[name] = "its value looks like a secret"
        elif not isinstance(masked, Mapping) or masked.get(name) != value:
            dropped[name] = "the policy masks its value"

    if "GIT_CONFIG_COUNT" in environ and any(n.startswith("GIT_CONFIG_VALUE_") for n in dropped):
        dropped["GIT_CONFIG_COUNT"] = "git would refuse to run without a value that is dropped"
    return dropped


def _is_named_as_secret(name: str, value: str) -> bool:
    words = _WORD_BREAK.sub("_", name).upper()
    if not _SECRET_NAME.search(words) or _ORDINARY_NAME.search(words) or _SWITCH.fullmatch(value):
        return False
    # A key may start with a slash, so only what exists is taken for a path.
    return not (value.startswith("/") and os.path.exists(value))


def _points_at_socket(name: str, value: str) -> bool:
    if _LEADS_TO_SOCKET.fullmatch(name) or value.startswith("unix:"):
        return True
    try:
        return value.startswith("/") and Path(value).is_socket()
    except OSError:
        return False


def _without(value: str, text: str) -> str:
    return value.replace(text, " ")


@functools.cache
def _secret_masker() -> Guard:
    return Guard.from_dict({"rules": [{"kind": "dlp", "scope": "*", "detect": ["secrets"]}]})
