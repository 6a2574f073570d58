"""What each agent cannot enforce, and which of a policy's rules that touches."""

from collections.abc import Callable, Iterator, Sequence

from toolveto import Policy, Rule
from toolveto_coding_agents._installing.findings import Finding
from toolveto_common.profiles import profile_of, selectors_in_settings

__all__ = ["limits_of"]

_RULES_NAMED = 5


def _asks(rule: Rule) -> bool:
    return "ask" in profile_of(rule).verdicts


def _redacts(rule: Rule) -> bool:
    return profile_of(rule).results != "keeps"


def _rewrites(rule: Rule) -> bool:
    return "rewrite" in rule.hooks or (rule.companion is not None and _rewrites(rule.companion))


def _names_a_server(rule: Rule) -> bool:
    selectors = (rule.selector, *selectors_in_settings(rule))
    return any(":" in pattern for each in selectors for pattern in each.scope.patterns)


def _asks_elsewhere(rule: Rule) -> bool:
    """Whether it may ask about something other than a shell or MCP call."""
    return _asks(rule) and any(
        each != "bash" and ":" not in each for each in rule.selector.scope.patterns
    )


def _counts(rule: Rule) -> bool:
    return profile_of(rule).counts


#: A limit, and a test for the rules that it touches. Without one, it touches any policy.
_Limit = tuple[str, Callable[[Rule], bool] | None]

_NO_CALL_ID: _Limit = ("Calls have no id, so an event delivered twice is counted twice.", _counts)
_SEVERAL_FILES: _Limit = ("A rewrite of a call that touches several files is denied.", _rewrites)
_ELSEWHERE = "goes to the policy's inbox, or else is denied."

_LIMITS: dict[str, list[_Limit]] = {
    "claude-code": [
        ("A failed call's output, as from a non-zero exit, cannot be redacted.", _redacts),
        ("Files attached with @ fire no hook.", None),
        ("Before version 2.1.295, the tool runs if the hook cannot start or is killed.", None),
    ],
    "codex": [
        (f"It cannot ask, so an ask {_ELSEWHERE}", _asks),
        ("A redacted result reaches the model as a hook's feedback.", _redacts),
        ("A rewrite must be sent together with an allow.", _rewrites),
        ("Hosted web search and input to a running shell fire no hook beforehand.", None),
        ("It may ignore onFailure, and run the tool if the hook cannot start or is killed.", None),
    ],
    "gemini": [
        ("Asking is undocumented, and turns a denial of Gemini's own into a prompt.", _asks),
        ("A redacted result reaches the model as an error.", _redacts),
        _NO_CALL_ID,
        ("The tool runs if the hook is killed, since there is no fail-closed option.", None),
    ],
    "cursor": [
        (f"It asks only about shell and MCP calls. Any other ask {_ELSEWHERE}", _asks_elsewhere),
        ("Only MCP results can be redacted: not shell output, or a file's text.", _redacts),
        (
            "preToolUse names no MCP server, so server:* scopes may miss or overreach.",
            _names_a_server,
        ),
        ("No objection must be sent as allow, which may skip Cursor's own prompt.", None),
    ],
    "copilot": [
        ("The cloud agent treats an ask as a denial.", _asks),
        ("A failed call's output cannot be redacted.", _redacts),
        ("Its MCP tool names are unconfirmed, so server:* scopes may miss.", _names_a_server),
        _NO_CALL_ID,
        ("The tool runs if the hook times out, since there is no fail-closed option.", None),
    ],
}


def limits_of(agent: str, policies: Sequence[Policy]) -> Iterator[Finding]:
    """An agent's limits. Those that touch a rule in force come first, as warnings."""
    others = []
    for text, touches in [*_LIMITS[agent], _SEVERAL_FILES]:
        names = [
            policy.hide(rule.id)
            for policy in policies
            for rule in policy.rules
            if touches and not rule.shadow and touches(rule)
        ]
        names = list(dict.fromkeys(names))  # Two layers may include one pack.
        if touches in (_asks, _asks_elsewhere) and any(
            policy.default == "ask" for policy in policies
        ):
            names.insert(0, "the default")
        if names:
            more = f" and {len(names) - _RULES_NAMED:,} more" if names[_RULES_NAMED:] else ""
            yield Finding("warning", f"{text} Affects: {', '.join(names[:_RULES_NAMED])}{more}.")
        else:
            others.append(Finding("limit", text))
    yield from others
