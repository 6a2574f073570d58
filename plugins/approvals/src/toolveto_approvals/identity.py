"""How an approver is known: by a token, or by the account that runs this process."""

import getpass
import hashlib
import secrets
import unicodedata
from collections.abc import Iterable


def account_name() -> str:
    """The name of the account that runs this process."""
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):  # An account with no name, as in some containers.
        return "unnamed account"


def share_a_name(ones: Iterable[str], others: Iterable[str]) -> bool:
    """Whether two lists of names may be one person's. A doubt counts, since a match only bars.

    Case, width and spaces at the ends do not matter. `kim` matches `kim@example.org`, also as
    `Kim <kim@example.org>`, but two addresses must be the same.
    """
    mine, theirs = _folded(ones), _folded(others)
    return bool(mine & theirs or _mailboxes(mine) & theirs or mine & _mailboxes(theirs))


def _folded(names: Iterable[str]) -> set[str]:
    plain = [unicodedata.normalize("NFKC", str(name)).casefold().strip() for name in names]
    addresses = (name.rpartition("<")[2].removesuffix(">") for name in plain)
    return {*plain, *addresses} - {""}


def _mailboxes(names: Iterable[str]) -> set[str]:
    return {name.rpartition("@")[0] for name in names}


def new_token() -> str:
    """A random token, for an approver or a client."""
    return f"tv_{secrets.token_urlsafe(32)}"


def token_digest(token: str) -> str:
    """The SHA-256 of a token, which is all that a policy holds of it."""
    return hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()
