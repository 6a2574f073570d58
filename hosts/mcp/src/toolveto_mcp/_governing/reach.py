"""Finding the rules that a proxy cannot keep, since they name servers that it does not have."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from toolveto import Guard, Scope
from toolveto_common.errors import InputError
from toolveto_common.mcp.gateway_names import SEPARATOR, prefix_for


def require_whole_rules(guard: Guard, server: str, *, names_session: bool) -> None:
    """Refuse a rule that links this server to another, unless proxies can share its state."""
    for fault in split_rules(guard, [server], names_session=names_session):
        raise InputError(fault)


def misspelt_scopes(guard: Guard, servers: Sequence[str]) -> Iterator[str]:
    """A warning for each scope that has a client's name for a tool, or nearly a server's name."""
    for rule in (rule for policy in guard.policies for rule in policy.rules):
        watched = [each.scope for each in rule.declared.watches]
        for pattern in (p for scope in (rule.selector.scope, *watched) for p in scope.patterns):
            if ":" in pattern and _fits(pattern, servers):
                continue
            start, parted, tool = pattern.partition(":" if ":" in pattern else SEPARATOR)
            for server in servers if parted and (words := _words(start)) else ():
                is_near = ":" in pattern and words <= _words(server)
                if is_near or words in (_words(server), _words(prefix_for(server))):
                    yield (
                        f"Rule {rule.id} ({rule.source}) names {pattern}, which is not how rules "
                        f"know the tools of {server}. If you mean those, write {server}:{tool}."
                    )


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))


def split_rules(guard: Guard, servers: Sequence[str], *, names_session: bool) -> Iterator[str]:
    """What is wrong with each rule that links these servers to another, with no shared state."""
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
        unseen = [s.scope for s in rule.declared.must_record if _is_elsewhere(s.scope, servers)]
        if all(_is_elsewhere(each, servers) for each in watched):
            unseen = watched
        if not (unseen and _is_here(scope, servers)):
            is_fed = _is_elsewhere(scope, servers) and any(_is_here(s, servers) for s in watched)
            unseen = [scope] if is_fed else []
        if unseen:
            yield (
                f"{rule.source}: the rule {rule.id} links {', '.join(servers)} to {unseen[0]}, "
                "which this proxy never sees, so the rule cannot work. Serve both with `toolveto "
                "mcp --config FILE`. Or give each proxy the same --session NAME, and the policy a "
                'lasting store: [state] url = "sqlite:///state.db".'
            )


def _is_here(scope: Scope, servers: Sequence[str]) -> bool:
    """Whether a scope surely covers some of the servers' tools. A bare name may be anyone's."""
    return any(each == "*" or (":" in each and _fits(each, servers)) for each in scope.patterns)


def _is_elsewhere(scope: Scope, servers: Sequence[str]) -> bool:
    return bool(scope) and all(":" in each and not _fits(each, servers) for each in scope.patterns)


def _fits(pattern: str, servers: Sequence[str]) -> bool:
    return any(fnmatchcase(server, pattern.partition(":")[0]) for server in servers)
