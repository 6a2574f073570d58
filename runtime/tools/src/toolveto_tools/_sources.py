"""How a read log names a call, and how rules in a later session are told of it.

The call's arguments and result are not kept. Its source is the tool's name, and the fingerprints of
the selectors that were tried on it and did not select it, as in `read unlike 3fa9c1d2e4b5`.
"""

from collections.abc import Sequence

from toolveto import Call, Guard, Policy, Result, Selector
from toolveto_tools._admission import alias_readings
from toolveto_tools._tool import exported_name
from toolveto_tools._toolbox import Toolbox
from toolveto_tools._values import UNLIKE


class FollowedSelectors:
    """The selectors of the rules that follow text between sessions, kept until a reload."""

    def __init__(self) -> None:
        self._found: tuple[tuple[Policy, ...], dict[str, Selector]] = (), {}

    def around(self, guard: Guard, call: Call) -> dict[str, Selector]:
        """The selectors that have a call in scope but may leave it out, by fingerprint."""
        policies, selectors = self._found
        if policies is not (now := guard.policies):
            plugins = (r.plugin for policy in now for r in policy.rules if r.traits.follows_text)
            every = (each for plugin in plugins for each in _recorded_by(plugin))
            selectors = {name: each for each in every if (name := each.fingerprint)}
            self._found = now, selectors
        return {name: each for name, each in selectors.items() if each.scope.includes(call)}


def _recorded_by(plugin: object) -> list[Selector]:
    """A rule's `must_record` in full. In `rule.declared` it lacks the tests of results."""
    given = getattr(plugin, "must_record", ())
    items = given if isinstance(given, list | tuple) else [given]
    return [each for each in items if isinstance(each, Selector)]


def source_of(call: Call, selectors: dict[str, Selector], results: Sequence[Result] = ()) -> str:
    """A call's source. Until it has a result, no test of one has selected it."""
    unlike = sorted(name for name, each in selectors.items() if not _selects(each, call, results))
    return call.tool + UNLIKE + " ".join(unlike) if unlike else call.tool


def _selects(selector: Selector, call: Call, results: Sequence[Result]) -> bool:
    of_call, of_result = selector.split()
    try:
        if not results:
            return not of_result.is_conditional and selector.selects(call)
        # No test of the result reads an error's text.
        return any((of_call if each.error else selector).selects(call, each) for each in results)
    except Exception:  # An op that fails has ruled nothing out.
        return True


def with_aliases(sources: Sequence[str], toolbox: Toolbox) -> tuple[str, ...]:
    """Some sources, and the same under the other names by which a scope may know their tools."""
    found = list(sources)
    for source in sources:
        name, mark, unlike = source.partition(UNLIKE)
        aliases: Sequence[str] = ()
        if tool := toolbox.get(name):
            aliases = alias_readings(tool)[-1]
        elif ":" in name:  # It may have been an MCP server's.
            aliases = [exported_name(name), name.partition(":")[2]]
        found += (alias + mark + unlike for alias in aliases)
    return tuple(dict.fromkeys(found))
