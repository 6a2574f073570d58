"""The call to a tool that is not as it was pinned: how it is judged, and what a person is shown."""

import shlex
from collections.abc import Sequence

import attrs

from toolveto import Ask, Call, Decision, Deny, Guard, Opinion, thaw
from toolveto_common.mcp.messages import Message
from toolveto_common.mcp.tools import Tool
from toolveto_common.mcp_tools import strictest
from toolveto_common.serving.workers import in_thread
from toolveto_common.text import printable
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._governing.stray_paths import stranded_rules
from toolveto_mcp._peers import Exchange
from toolveto_mcp._pins.forms import TooManyRenamings, describe, digest, renamings

_DIFFERENCE = " The difference: "
# A decision's message has only its first few asks, and only so much of each.
_MOST_ASKS = 3
_LONGEST_ASK = 1900


@attrs.frozen
class HeldTool(Tool):
    """A tool that may not simply be called. As a Tool, it is what was pinned."""

    pinned: Message | None = attrs.field(default=None, kw_only=True)
    #: What the server now says.
    form: Message = attrs.field(factory=dict, kw_only=True)
    #: Why the two cannot be compared, if they cannot.
    obstacle: str = attrs.field(default="", kw_only=True)


def without_difference(message: str) -> str:
    """A denial as the model may read it, which is without the text that nobody has approved."""
    return message.partition(_DIFFERENCE)[0]


async def review(governor: Governor, exchange: Exchange, tool: HeldTool) -> tuple[Guard, Call]:
    """The call to admit, and a guard that adds all that the change has against it.

    That guard is a fork, since an ask beside the policy's own rules would lift a default of deny.
    """
    guard, fork = governor.guard, governor.guard.fork()

    def add(name: str, answer: Ask | Deny) -> None:
        fork.add("pre_tool", name, lambda _call: answer)

    readings = await governor.readings(exchange, tool)
    if tool.obstacle:
        add("pins", Deny(tool.obstacle))
        return fork, readings[0]
    readings += await governor.readings(exchange, Tool.described({**tool.form, "name": tool.name}))
    call = await strictest(readings, guard.acheck)
    own = await guard.acheck(call)
    if own.verdict == "deny":
        add("pins", Deny(own.message))  # It must hold even if the policy changes now.
        return fork, call
    news = _news(governor, tool)
    try:
        others = await in_thread(_judge_every_form, guard, readings, tool)
    except TooManyRenamings:
        add("pins", Deny(f"{news} Too many of its arguments have changed to judge this call."))
        return fork, call
    if denial := next((each for each in others if each.verdict == "deny"), None):
        add("pins", Deny(f"{news} Under its other arguments' names: {denial.message}"))
        return fork, call
    question = await in_thread(_question, governor, tool, news)
    if len(question) > _LONGEST_ASK or sum(not ask.opaque for ask in own.asks) >= _MOST_ASKS:
        add("pins", Deny(f"{news} The difference is too long to show in a question."))
        return fork, call
    # With the digest in its name, an approval that is remembered covers no later change.
    add(f"pins-{digest(tool.form)[:16]}", Ask(question))
    asked = {ask.rule for ask in own.asks}
    further: dict[str | None, Opinion] = {
        ask.rule: ask for each in others for ask in each.asks if ask.rule not in asked
    }
    for rule, ask in further.items():
        add(f"pins-{rule or 'default'}", attrs.evolve(ask.terms, reason=ask.message))
    return fork, call


def _judge_every_form(guard: Guard, readings: Sequence[Call], tool: HeldTool) -> list[Decision]:
    schemas = (tool.pinned or tool.form).get("inputSchema"), tool.form.get("inputSchema")
    return [
        guard.check(attrs.evolve(call, args=args))
        for args in renamings(thaw(readings[0].args), *schemas)
        for call in readings
    ]


def _news(governor: Governor, tool: HeldTool) -> str:
    what = "is not among its server's pinned tools"
    what = what if tool.pinned is None else "has changed since it was pinned"
    command = ["toolveto", "pins", "accept", "--cwd", governor.folder]
    command.append(printable(f"{governor.server}:{tool.name}"))
    return f"This tool {what}. A person can accept it with `{shlex.join(command)}`."


def _question(governor: Governor, tool: HeldTool, news: str) -> str:
    lines = describe(tool.pinned, tool.form) or ["it has only a name"]
    stranded = stranded_rules(governor.guard, governor.server, tool.name, tool.pinned, tool.form)
    lost = "".join(f" {each}" for each in stranded)
    question = f"{news}{_DIFFERENCE}{'; '.join(lines)}. Approving also pins this form.{lost}"
    return str(governor.guard.mask(question))
