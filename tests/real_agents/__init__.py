"""The real coding agents, run against a scripted model. `.ci/agents` installs them.

project = Project("codex", folder, policy=text)
run = project.run(step := Shell("touch marker"))
run.has("marker"), run.result(step)
"""

from real_agents.drivers import DRIVERS
from real_agents.model import TIMED_OUT
from real_agents.project import Project, Run
from real_agents.steps import Edit, Finish, Mcp, Meanwhile, Raw, Read, Shell, SubAgent, Write

__all__ = [
    "DRIVERS",
    "TIMED_OUT",
    "Edit",
    "Finish",
    "Mcp",
    "Meanwhile",
    "Project",
    "Raw",
    "Read",
    "Run",
    "Shell",
    "SubAgent",
    "Write",
]
