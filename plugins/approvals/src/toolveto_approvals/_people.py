"""Who may answer a request, and whose approvals count under the policy as it is now."""

from collections.abc import Iterable, Sequence

from toolveto_approvals.identity import share_a_name
from toolveto_approvals.requests import Approval, Person, Request, Status


class People:
    """The holders of one policy's tokens, each with all their names."""

    def __init__(self, holders: Sequence[Person]) -> None:
        self._by_token = {each.token: each for each in holders if each.token}
        self._known_names = [(each.name, *each.aliases) for each in holders if each.aliases]

    def why_not(self, request: Request, person: Person, status: Status) -> str | None:
        name = f"request {request.id}"
        if not request.is_open_to(person):
            named = (" or ".join(ask.approvers) for ask in request.asks if ask.approvers)
            return f"{name} needs a token in the group {' and '.join(dict.fromkeys(named))}."
        if status != "approved":
            return None
        names = self.all_names(person.name, *person.aliases)
        if _is_own(request, names):
            return f"{name} is for your own call, as {request.user}. Someone else must approve it."
        if request.approvals_needed > 1 and not person.is_proven:
            return (
                f"{name} needs {request.approvals_needed} different people, and only a token or a "
                "sign-in tells people apart. Answer with yours."
            )
        if earlier := self._given_by(names, self.counted(request)):
            return f"you have approved {name}, as {earlier.by}. It needs someone else too."
        return None

    def counted(self, request: Request) -> list[Approval]:
        """The approvals that could still be given. Tokens, groups and aliases may have changed."""
        kept: list[Approval] = []
        for approval in request.approvals:
            holder = self._by_token.get(approval.token)
            if approval.token and not (holder and request.is_open_to(holder)):
                continue
            names = self._names_in(approval)
            if not (_is_own(request, names) or self._given_by(names, kept)):
                kept.append(approval)
        return kept

    def has_lapsed(self, request: Request) -> bool:
        """Whether a request was approved, and too few of its approvals still count."""
        is_approved = request.status == "approved"
        return is_approved and len(self.counted(request)) < request.approvals_needed

    def all_names(self, *names: str) -> list[str]:
        """Some names, and then the others that the policy gives the same person."""
        known = (name for each in self._known_names if share_a_name(names, each) for name in each)
        return list(dict.fromkeys([*names, *known]))

    def _names_in(self, approval: Approval) -> list[str]:
        holder = self._by_token.get(approval.token)
        return self.all_names(approval.by, *approval.aliases, *([holder.name] if holder else []))

    def _given_by(self, names: Sequence[str], approvals: Iterable[Approval]) -> Approval | None:
        return next((each for each in approvals if share_a_name(names, self._names_in(each))), None)


def covering(standing: Sequence[Request], new: Request) -> Request | None:
    """Of the "always" approvals for each of a request's rules, the one that decides it, if any."""
    groups = {frozenset(ask.approvers) for ask in new.asks}
    if new.approvals_needed > 1 or len(groups) > 1:
        # Each person must suit every rule, which answers to separate requests do not show.
        standing = [each for each in standing if set(new.rule_keys()) <= set(each.rule_keys())]
    return max(standing, key=lambda each: len(each.approvals), default=None)


def _is_own(request: Request, names: Iterable[str]) -> bool:
    """Whether a rule wants someone else's approval, and these names are the caller's."""
    if request.user is None or not any(ask.approvers for ask in request.asks):
        return False
    return share_a_name(names, [request.user])
