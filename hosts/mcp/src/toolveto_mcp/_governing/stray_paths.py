"""Rules that test an argument which none of their tools has, so that they cannot match."""

from collections.abc import Iterator, Mapping

from toolveto import Call, Guard, Scope
from toolveto_common import portable
from toolveto_common.mcp.messages import Message
from toolveto_common.profiles import profile_of
from toolveto_common.schemas import argument_paths, may_have


def stray_paths(
    guard: Guard, server: str, forms: Mapping[str, Message], *, is_whole: bool = True
) -> Iterator[str]:
    """A warning for each such path. `forms` has all of a server's tools if `is_whole`."""
    rules = [rule for policy in guard.policies for rule in policy.rules]
    added = {name for rule in rules for name in profile_of(rule).adds}
    calls = {name: Call(f"{server}:{name}", aliases=(name,)) for name in forms}

    def is_own(pattern: str) -> bool:
        is_bare = pattern in forms and pattern not in portable.TOOLS
        return is_bare or pattern.startswith(f"{server}:")

    def schemas_in(scope: Scope) -> list[object]:
        if is_whole and not all(map(is_own, scope.patterns)):
            return []  # A tool of another server or host may have the argument.
        if is_whole and scope.includes(Call(f"{server}:resources/read")):
            resource = [{"properties": {"uri": True}}]
        else:
            resource = []
        own = [forms[n].get("inputSchema") for n, call in calls.items() if scope.includes(call)]
        return own and own + resource

    for rule in rules:
        scope = rule.selector.scope
        paths = argument_paths(test.reading for test in rule.selector.leaves)
        schemas = schemas_in(scope) if paths else []
        for steps in dict.fromkeys(paths) if schemas else ():
            if added.isdisjoint(("*", steps[0])) and not any(may_have(s, steps) for s in schemas):
                lacking = f"no tool in {scope} has" if is_whole else "this tool no longer has"
                yield (
                    f"Rule {rule.id} ({rule.source}) tests the argument {'.'.join(steps)}, "
                    f"which {lacking}. Correct its param_path."
                )


def stranded_rules(
    guard: Guard, server: str, tool: str, pinned: Message | None, form: Message
) -> list[str]:
    """A warning for each rule that a tool's change of form leaves unable to match."""
    before = set(stray_paths(guard, server, {tool: pinned or {}}, is_whole=False))
    after = stray_paths(guard, server, {tool: form}, is_whole=False)
    return [each for each in after if each not in before]
