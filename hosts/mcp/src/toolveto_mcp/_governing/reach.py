"""Finding the rules that one server's proxy cannot keep, since they span servers."""

from fnmatch import fnmatchcase

from toolveto import Guard, Scope
from toolveto_common.errors import InputError


def require_whole_rules(guard: Guard, server: str, *, names_session: bool) -> None:
    """Refuse a rule that links this server to another, unless proxies can share its state."""
    top = guard.policies[-1]
    store = top.root_settings.get("state", top.default_store)
    if names_session and store and store.name != "memory":
        return
    for rule in (rule for policy in guard.policies for rule in policy.rules):
        watched = [each.scope for each in rule.declared.watches]
        if rule.shadow or not watched or "pre_tool" not in rule.hooks:
            continue
        scope = rule.selector.scope
        # A rule needs each call that it must record, and at least one of those that it watches.
        unseen = [s.scope for s in rule.declared.must_record if _is_elsewhere(s.scope, server)]
        if all(_is_elsewhere(each, server) for each in watched):
            unseen = watched
        if not (unseen and _is_here(scope, server)):
            is_fed = _is_elsewhere(scope, server) and any(_is_here(s, server) for s in watched)
            unseen = [scope] if is_fed else []
        if unseen:
            raise InputError(
                f"{rule.source}: the rule {rule.id} links {server} to {unseen[0]}, which this "
                "proxy never sees, so the rule cannot work. Serve both with `toolveto mcp --config "
                "FILE`. Or give each proxy the same --session NAME, and the policy a lasting "
                'store: [state] url = "sqlite:///state.db".'
            )


def _is_here(scope: Scope, server: str) -> bool:
    """Whether a scope surely covers some of the server's tools. A bare name may be anyone's."""
    return any(each == "*" or (":" in each and _fits(each, server)) for each in scope.patterns)


def _is_elsewhere(scope: Scope, server: str) -> bool:
    return bool(scope) and all(":" in each and not _fits(each, server) for each in scope.patterns)


def _fits(pattern: str, server: str) -> bool:
    return fnmatchcase(server, pattern.partition(":")[0])
