"""Who a provider's claims say that someone is, and the sessions of those who were let in."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from toolveto import Shared, State, ToolvetoError
from toolveto_approvals.identity import token_digest
from toolveto_approvals.openid import OpenId
from toolveto_approvals.requests import Person

FORMAT_VERSION = 1
#: How a session's token starts, so that no other token costs a read of the store.
SESSION_PREFIX = "tvs_"

# The claims by which a host is likely to name the user of a call.
_ALIAS_CLAIMS = ("email", "preferred_username")


class NotAdmitted(ToolvetoError):
    """This sign-in proved nothing, or its person may not use the inbox."""


class ProviderFault(ToolvetoError):
    """The provider is down or wrongly set up, so nobody can sign in."""


@attrs.frozen
class Account:
    """A person, and the provider's id for them, which never changes."""

    subject: str
    person: Person


def lacks_claims(settings: OpenId, claims: Mapping[str, Any]) -> bool:
    """Whether the userinfo endpoint may have something to add to an ID token's claims."""
    wanted = (settings.name_claim, settings.groups_claim, *_ALIAS_CLAIMS)
    is_unvouched = settings.name_claim == "email" and "email_verified" not in claims
    return is_unvouched or any(_claim(claims, name) is None for name in wanted)


def account_in(settings: OpenId, sources: Sequence[Mapping[str, Any]]) -> Account:
    """The account in an ID token's claims, and then userinfo's. Raises NotAdmitted."""
    subject = sources[0]["sub"]
    name = _name_in(settings, sources)
    listed = _first(sources, settings.groups_claim)
    if listed is None:
        raise NotAdmitted(
            f"the provider gave no claim {settings.groups_claim!r} for {name}. Add them to a "
            "group, or check groups_claim and scopes in [approvals.openid]."
        )
    groups = _texts(listed if isinstance(listed, list) else [listed])
    if not set(groups) & set(settings.groups):
        raise NotAdmitted(
            f"{name} is in no group that may use this inbox. "
            "Ask to join one of the groups in [approvals.openid], or sign in as someone else."
        )
    aliases = _texts([subject, *(each.get(claim) for each in sources for claim in _ALIAS_CLAIMS)])
    return Account(subject, Person(name, groups, aliases))


def _name_in(settings: OpenId, sources: Sequence[Mapping[str, Any]]) -> str:
    name = _first(sources, settings.name_claim)
    if not isinstance(name, str) or not name.strip():
        raise NotAdmitted(
            f"the provider gave no text in the claim {settings.name_claim!r}. "
            "Check name_claim and scopes in [approvals.openid]."
        )
    if settings.name_claim == "email" and not any(
        each.get("email") == name and each.get("email_verified") in (True, "true")
        for each in sources
    ):
        raise NotAdmitted(
            f"the provider has not verified the address {name}. Verify it there. "
            'If the provider verifies none, set name_claim = "sub" in [approvals.openid].'
        )
    return name


def _first(sources: Sequence[Mapping[str, Any]], name: str) -> Any:
    return next((found for each in sources if (found := _claim(each, name)) is not None), None)


def _claim(claims: Any, path: str) -> Any:
    """The value at a dotted path. A key may hold dots itself, as a URL or a client's id does."""
    if not isinstance(claims, Mapping):
        return None
    if path in claims:
        return claims[path]
    keys = [key for key in claims if path.startswith(f"{key}.")]
    key = max(keys, key=len, default=None)
    return None if key is None else _claim(claims[key], path[len(key) + 1 :])


def _texts(values: Sequence[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for each in values if isinstance(each, str) and each))


@attrs.frozen
class Sessions:
    """The sign-ins in the store, which replicas share. It holds only each token's digest."""

    _shared: Shared

    def begin(self, settings: OpenId, account: Account) -> str:
        """The token of a new session."""
        token, person = SESSION_PREFIX + secrets.token_urlsafe(32), account.person
        names_key = self._key("names", f"{settings.issuer} {account.subject}")

        def add(state: State) -> None:
            # Former names are kept, or a new address would let someone approve their own call.
            former = state.get(names_key, {}).get("names", ())
            names = _texts([*former, person.name, *person.aliases])
            state.set(names_key, {"version": FORMAT_VERSION, "names": names})
            session = {
                "version": FORMAT_VERSION,
                "terms": _terms(settings),
                "began": self._shared.clock(),
                "name": person.name,
                "groups": person.groups,
                "aliases": [each for each in names if each != person.name],
            }
            state.set(self._key("session", token), session, settings.session_hours * 3600)

        self._shared.transact("sign-in", add)
        return token

    def person(self, settings: OpenId, token: str) -> Person | None:
        """A session's person, if the settings that are in force now would let them in."""
        key = self._key("session", token)
        session = self._shared.transact("sign-in", lambda state: state.get(key))
        if (
            session is None
            or session["version"] != FORMAT_VERSION
            or list(session["terms"]) != _terms(settings)
            or self._shared.clock() >= session["began"] + settings.session_hours * 3600
            or not set(session["groups"]) & set(settings.groups)
        ):
            return None
        return Person(session["name"], tuple(session["groups"]), tuple(session["aliases"]))

    def end(self, token: str) -> None:
        key = self._key("session", token)
        self._shared.transact("sign-in", lambda state: state.delete(key))

    def _key(self, sort: str, text: str) -> str:
        return f"{sort} {self._shared.keyed(token_digest(text))}"


def _terms(settings: OpenId) -> list[str]:
    """The settings that gave a session its name and groups. It ends when one changes."""
    return [settings.issuer, settings.client_id, settings.name_claim, settings.groups_claim]
