"""How an approver is known: by a token, or by the account that runs this process."""

import getpass
import hashlib
import secrets


def account_name() -> str:
    """The name of the account that runs this process."""
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):  # An account with no name, as in some containers.
        return "unnamed account"


def new_token() -> str:
    """A random token, for an approver or a client."""
    return f"tv_{secrets.token_urlsafe(32)}"


def token_digest(token: str) -> str:
    """The SHA-256 of a token, which is all that a policy holds of it."""
    return hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()
