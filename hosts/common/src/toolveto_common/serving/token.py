"""The API's bearer token. It is never an option's value, which other users could list."""

import hmac
import os
import re
import secrets
from pathlib import Path

import attrs

from toolveto_common.errors import InputError
from toolveto_common.text import decode_text

_VARIABLE = "TOOLVETO_SERVE_TOKEN"
_SHAPE = re.compile(r"[!-~]{16,1024}")
_MOST_BYTES_READ = 8192


@attrs.frozen
class Token:
    """The secret that a server's clients must send."""

    _secret: str = attrs.field(repr=False)
    #: What to tell whoever starts the server.
    advice: str = attrs.field(repr=False)

    def identify(self, given: str) -> str | None:
        is_same = hmac.compare_digest(given.strip().encode(errors="replace"), self._secret.encode())
        return "agent" if is_same else None


def find_token(file: Path | None) -> Token:
    """The token in the file, or else in the environment, or else a new one."""
    if file is not None:
        with file.open("rb") as stream:
            data = stream.read(_MOST_BYTES_READ)
        return token_in(decode_text(data, file), str(file))
    if _VARIABLE in os.environ:
        return token_in(os.environ[_VARIABLE], _VARIABLE)
    token = f"tv_{secrets.token_urlsafe(32)}"
    return Token(token, f"Token, shown once and good until you stop: {token}")


def token_in(text: str, source: str) -> Token:
    """The token that a file or a variable holds. `source` names it in messages."""
    if not _SHAPE.fullmatch(text.strip()):
        raise InputError(
            f"{source}: does not hold a token. Give one word of 16 to 1,024 ASCII characters, "
            "such as the output of `openssl rand -hex 32`."
        )
    return Token(text.strip(), f"Token: from {source}")
