"""For other programs: the policy that a command would use here. It needs no click or rich."""

from toolveto_common.resolution import Layer, Resolution, resolve

__all__ = ["Layer", "Resolution", "resolve"]
