"""From a command's options to an MCP connection's program, environment, headers and session."""

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.mcp.headers import is_header_name, is_header_value
from toolveto_common.resolution import POLICY_VARIABLE
from toolveto_common.serving.address import LOOPBACK_NAMES


def server_environment(hidden: str | None = None) -> dict[str, str]:
    """This process's environment, without toolveto's own variables or the `hidden` one."""
    # With toolveto's own tokens and keys, a server could approve its calls or forge the log.
    own = {name for name in os.environ if name.startswith("TOOLVETO_")} - {POLICY_VARIABLE}
    return {k: v for k, v in os.environ.items() if k not in own and k != hidden}


def headers_for(
    url: str, header_env: Sequence[str], given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The `given` headers and those of `--header-env`. Raises InputError, also for `--url`."""
    import httpx2

    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise InputError("--url is not an HTTP address. Write it as https://example.com/mcp.")
    headers = dict(given or {})
    for setting in header_env:
        header, _, variable = setting.partition("=")
        if not (is_header_name(header) and variable.isidentifier()):
            raise InputError("--header-env takes HEADER=VARIABLE, as in Authorization=DOCS_AUTH.")
        headers[header] = secret_in(variable, "--header-env")
    if headers and parsed.scheme == "http" and parsed.host not in LOOPBACK_NAMES:
        output.say("Warning: --url has no TLS, so the network can read its headers.")
    return headers


def secret_in(variable: str, option: str) -> str:
    """The value of the variable that an option names, fit to be sent in a header."""
    value = os.environ.get(variable, "").strip()
    if not value or not is_header_value(value):
        raise InputError(
            f"{option}: the variable {variable} is unset, or is not one line of ASCII. Set it."
        )
    return value


def new_session() -> str:
    """The session for a client whose command line names none."""
    return f"mcp-{secrets.token_hex(8)}"


def find_program(name: str) -> str:
    """A server's program by its full path, which Windows needs for a script such as npx.cmd."""
    if found := shutil.which(name):
        return found
    raise InputError(f"the server's program {name!r} was not found, or cannot be run. Check PATH.")
