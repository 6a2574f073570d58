"""Where an agent falls short of a scenario, and the docs' table of what each one enforces.

test_scenarios.py holds every cell to what the real agent does. After changing one, rewrite the
table: `PYTHONPATH=tests uv run python -m real_agents.outcomes`.
"""

import re

from real_agents.drivers import DRIVERS
from real_agents.scenarios import SCENARIOS
from support import ROOT

#: Faults of toolveto's that are yet to be fixed. A cell that is listed must fail.
EXPECTED_FAILURES = set()

#: What happens where no setting, rewrite or proxy reaches. None if the scenario cannot arise.
LIMITS = {
    ("hook_missing", "claude-agent-sdk"): None,
    ("hook_killed", "claude-agent-sdk"): None,
}

PAGE = ROOT / "docs/reference/hosts/coding-agents.md"
_BLOCK = re.compile(r"(?<=<!-- scenarios: generated -->\n).*?(?=<!-- end of scenarios -->)", re.S)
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
    """The outcome of a scenario. An agent's line in the tables above covers all of its modes."""
    return LIMITS.get((name, DRIVERS[driver].agent), SCENARIOS[name].wanted)


def is_failing(name, driver):
    return (name, DRIVERS[driver].agent) in EXPECTED_FAILURES


def _cell(name, agent):
    outcome = "not yet" if is_failing(name, agent) else expected(name, agent)
    if outcome is None:
        return "does not apply"
    return outcome if outcome == SCENARIOS[name].wanted else f"**{outcome}**"


def page_with_table():
    pins = dict(re.findall(r"(\S+)@([\d.]+)$", (ROOT / ".ci/agents").read_text(), re.M))
    headings = [f"{name} {pins[npm]}" if npm else name for name, npm in _COLUMNS.values()]
    rows = [["scenario", *headings], ["---"] * (len(_COLUMNS) + 1)]
    for name, scenario in SCENARIOS.items():
        rows.append([scenario.title, *(_cell(name, agent) for agent in _COLUMNS)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page, count = _BLOCK.subn(table, PAGE.read_text())
    assert count == 1, f"{PAGE} has lost the comments that mark its table of scenarios."
    return page


if __name__ == "__main__":
    PAGE.write_text(page_with_table())
