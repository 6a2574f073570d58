"""Skills: folders of instructions that the model reads when it needs them."""

from toolveto_agent.skills._loaders import SkillError, SkillLoader

__all__ = ["SkillError", "SkillLoader"]
