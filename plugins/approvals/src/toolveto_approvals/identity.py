"""How an approver is known: by a token, or by the account that runs this process."""

import getpass
import hashlib
import secrets

__all__ = ["account_name", "new_token", "token_digest"]


def account_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):  # An account with no name, as in some containers.
        return "unnamed account"


def new_token() -> str:
    return f"tv_{secrets.token_urlsafe(32)}"


def token_digest(token: str) -> str:
    return hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()
