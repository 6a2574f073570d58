"""The options of `toolveto mcp` that say who is calling."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import attrs
import click

from toolveto_common.errors import InputError, require_oauth_extra
from toolveto_common.options import json_objects
from toolveto_common.serving.address import is_secure_url

F = TypeVar("F", bound=Callable[..., Any])

# These characters are safe between the quotes of a WWW-Authenticate header.
_is_quotable = re.compile(r"[!#-\[\]-~]+").fullmatch
_OWN_KEYS = ("server", "annotations", "other_cwds", "traceparent", "tracestate")


def _check_context_keys(option: str, keys: Iterable[str]) -> None:
    for key in keys:
        if key in _OWN_KEYS:
            raise InputError(f"{option}: the proxy sets context.{key} itself. Use another key.")


def _read_context(_ctx: click.Context, _option: object, texts: tuple[str, ...]) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for table in json_objects("--context", texts):
        if repeated := sorted(context.keys() & table.keys()):
            raise InputError(f"--context gives {repeated[0]!r} twice. Give it once.")
        context |= table
    _check_context_keys("--context", context)
    return context


context_option = click.option(
    "--context",
    metavar="JSON",
    multiple=True,
    callback=_read_context,
    help="The context of every call, as a JSON object.",
)


@attrs.frozen
class TokenRules:
    """What a caller's JWT must say, and which of its claims the policy sees."""

    issuer: str
    resource: str
    jwks_url: str | None = None
    scopes: tuple[str, ...] = ()
    user_claim: str = "sub"
    #: The claim for each key of the context.
    context_claims: Mapping[str, str] = attrs.Factory(dict)


_JWT_OPTIONS = (
    click.option("--issuer", metavar="URL", help="Require a JWT from this authorization server."),
    click.option("--resource", metavar="URL", help="The URL that clients use: the JWT's audience."),
    click.option("--jwks-url", metavar="URL", help="The issuer's keys, in place of discovery."),
    click.option("--require-scope", metavar="SCOPE", multiple=True, help="The JWT must have it."),
    click.option("--user-claim", metavar="CLAIM", default="sub", help="Names the user (sub)."),
    click.option(
        "--context-claim",
        metavar="[KEY=]CLAIM",
        multiple=True,
        help="Put this claim in the context.",
    ),
)
#: The options that mean nothing without --issuer.
NEED_ISSUER = ("resource", "jwks_url", "require_scope", "user_claim", "context_claim")


def jwt_options(command: F) -> F:
    for option in reversed(_JWT_OPTIONS):
        command = option(command)
    return command


def token_rules(given: Mapping[str, Any]) -> TokenRules | None:
    """The rules in the command's options, if it has --issuer. Raises InputError."""
    if given["issuer"] is None:
        return None
    if given["resource"] is None:
        raise InputError(
            "--issuer needs --resource, or a token for any other service would do. "
            "Give the URL that clients use, as in https://example.com/mcp."
        )
    for name in ("user", "user_header", "session_header"):
        if given[name] is not None:
            option = name.replace("_", "-")
            raise InputError(f"with --issuer, the token says who is calling. Leave out --{option}.")
    for name in ("issuer", "resource", "jwks_url"):
        if given[name] is not None:
            check_url(f"--{name.replace('_', '-')}", given[name])
    if not all(map(_is_quotable, given["require_scope"])):
        raise InputError("--require-scope takes one scope, with no space or quote. Repeat it.")
    claims: dict[str, str] = {}
    for setting in given["context_claim"]:
        key, claim = setting.split("=", 1) if "=" in setting else (setting, setting)
        if not (claim and re.fullmatch(r"[\w-]+", key)):
            raise InputError(
                f"--context-claim {setting!r} names no plain key for rules to use. "
                "Write KEY=CLAIM, as in tenant=https://example.com/tenant."
            )
        if key in claims or key in given["context"]:
            raise InputError(f"--context-claim: context.{key} is given twice. Give it once.")
        claims[key] = claim
    _check_context_keys("--context-claim", claims)
    require_oauth_extra("--issuer", "jwt", "cryptography")
    return TokenRules(
        given["issuer"],
        given["resource"],
        given["jwks_url"],
        given["require_scope"],
        given["user_claim"],
        claims,
    )


def check_url(option: str, url: str) -> None:
    if not is_secure_url(url):
        raise InputError(
            f"{option} must be an https:// address, or an http:// one on loopback, "
            "in ASCII and with no password or fragment."
        )
