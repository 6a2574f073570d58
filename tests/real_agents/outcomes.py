"""Where an agent falls short of a scenario, and the docs' tables of what each one enforces.

test_scenarios.py holds every cell to what the real agent does. After changing one, or an
agent's `limits`, rewrite the tables: `PYTHONPATH=tests uv run python -m real_agents.outcomes`.
"""

import re

from real_agents.drivers import DRIVERS
from real_agents.scenarios import SCENARIOS
from support import ROOT
from toolveto_common import portable

#: What happens where no setting, rewrite or proxy reaches. None if the scenario cannot arise.
LIMITS = {
    ("hook_missing", "claude-agent-sdk"): None,
    ("hook_killed", "claude-agent-sdk"): None,
}

PAGE = ROOT / "docs/reference/hosts/coding-agents.md"
#: Each agent's heading, and the package that .ci/agents pins for it.
_COLUMNS = {
    "claude-code": ("Claude Code", "@anthropic-ai/claude-code"),
    "codex": ("Codex", "@openai/codex"),
    "gemini": ("Gemini CLI", "@google/gemini-cli"),
    "copilot": ("Copilot CLI", "@github/copilot"),
    "opencode": ("opencode", "opencode-ai"),
    "claude-agent-sdk": ("Claude Agent SDK", None),
}


def expected(name, driver):
    """The outcome of a scenario. An agent's line in LIMITS covers all of its modes."""
    return LIMITS.get((name, DRIVERS[driver].agent), SCENARIOS[name].wanted)


def _cell(name, agent):
    outcome = expected(name, agent)
    if outcome is None:
        return "does not apply"
    return outcome if outcome == SCENARIOS[name].wanted else f"**{outcome}**"


def _scenarios():
    pins = dict(re.findall(r"(\S+)@([\d.]+)$", (ROOT / ".ci/agents").read_text(), re.M))
    yield ["scenario", *(f"{name} {pins[npm]}" if npm else name for name, npm in _COLUMNS.values())]
    for name, scenario in SCENARIOS.items():
        yield [scenario.title, *(_cell(name, agent) for agent in _COLUMNS)]


def _limits():
    yield ["agent", "limit"]
    for agent in portable.agents():
        yield from ([f"`{agent.name}`", limit.text] for limit in agent.limits)


def page_with_tables():
    page = PAGE.read_text()
    for name, (headings, *rows) in {"scenarios": _scenarios(), "limits": _limits()}.items():
        lines = (f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])
        start, end = f"<!-- {name}: generated -->\n", f"<!-- end of {name} -->"
        before, after = page[: page.index(start)], page[page.index(end) :]
        page = "".join([before, start, *lines, after])
    return page


if __name__ == "__main__":
    PAGE.write_text(page_with_tables())
