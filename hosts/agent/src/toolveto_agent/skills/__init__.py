"""Skills: folders of instructions that the model reads when it needs them."""

from toolveto_agent.skills.loaders import SkillError, SkillLoader
from toolveto_agent.skills.provider import Skills

__all__ = ["SkillError", "SkillLoader", "Skills"]
