"""Which tokens open the inbox. There is always one, since the agent is on the same machine."""

import hmac
from collections.abc import Callable

import attrs

from toolveto_approvals.identity import account_name, new_token, token_digest
from toolveto_approvals.inbox import Inbox
from toolveto_approvals.requests import Person

__all__ = ["SignIn", "sign_in_for"]


@attrs.frozen
class SignIn:
    identify: Callable[[str], Person | None]
    advice: str
    #: For the end of the page's address. Browsers do not send it, so no proxy logs it.
    fragment: str = attrs.field(default="", repr=False)


def sign_in_for(inbox: Inbox) -> SignIn:
    if inbox.tokens:
        return SignIn(inbox.identify, "Open this, and sign in with a token that the policy names:")
    token = new_token()
    digest, person = token_digest(token), Person(account_name())
    return SignIn(
        lambda given: person if hmac.compare_digest(token_digest(given), digest) else None,
        f"Open this to answer as {person.name}. Keep it from the agent; it lasts until you stop:",
        f"#token={token}",
    )
