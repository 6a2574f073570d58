"""The settings of `[approvals.openid]`. Only the web inbox acts on them."""

import re

import attrs
from attrs.validators import and_, gt, le

_SECURE_URL = re.compile(
    r"(https://([\w.-]+|\[[0-9a-f:]+\])|http://(localhost|127\.0\.0\.1|\[::1\]))"
    r"(:[0-9]{1,5})?(/[\w.~%:@+/-]*)?",
    re.ASCII,
)
# The standard claims that describe a person. A provider may let people set each as they like.
_PROFILE_CLAIMS = (
    "name",
    "given_name",
    "family_name",
    "middle_name",
    "nickname",
    "preferred_username",
    "profile",
    "picture",
    "website",
    "phone_number",
)


@attrs.frozen(kw_only=True)
class OpenId:
    """An OpenID provider at which approvers sign in, and the groups that are let in."""

    issuer: str = attrs.field()
    client_id: str = attrs.field()
    #: A variable's name and not its value, so that an agent loads the policy without the secret.
    client_secret_env: str | None = attrs.field(default=None)
    #: The page's address in a browser, which is the redirect URI.
    inbox_url: str = attrs.field()
    groups: tuple[str, ...] = attrs.field()
    groups_claim: str = attrs.field(default="groups")
    name_claim: str = attrs.field(default="email")
    scopes: tuple[str, ...] = ("email", "profile")
    session_hours: float = attrs.field(default=8.0, validator=and_(gt(0), le(24 * 30)))

    @issuer.validator
    @inbox_url.validator
    def _is_secure(self, field: "attrs.Attribute[str]", url: str) -> None:
        if not _SECURE_URL.fullmatch(url):
            raise ValueError(
                f"{field.name} must be an https:// address, or an http:// one on loopback, "
                "in ASCII and with no password, query or fragment."
            )

    @inbox_url.validator
    def _is_a_folder(self, _field: object, url: str) -> None:
        if not url.endswith("/"):
            raise ValueError(f'inbox_url must end with a slash. Write "{url}/".')

    @client_id.validator
    def _is_given(self, _field: object, client_id: str) -> None:
        if not client_id.strip():
            raise ValueError("client_id is empty. Give the id that the provider has for the inbox.")

    @client_secret_env.validator
    def _names_a_variable(self, _field: object, name: str | None) -> None:
        if name is not None and not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
            raise ValueError(
                "client_secret_env takes the name of an environment variable, in capitals, "
                "and not the secret itself."
            )

    @groups.validator
    def _names_a_group(self, _field: object, groups: tuple[str, ...]) -> None:
        if not (groups and all(groups)):
            raise ValueError("groups is empty. Name the groups whose members may sign in.")

    @groups_claim.validator
    @name_claim.validator
    def _is_not_the_users_own(self, field: "attrs.Attribute[str]", claim: str) -> None:
        if claim in _PROFILE_CLAIMS:
            raise ValueError(
                f"{field.name} is {claim!r}, which people may be able to set for themselves. "
                'Use a claim that only the provider sets, such as "sub".'
            )
