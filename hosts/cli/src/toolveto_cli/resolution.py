"""The policy that a command would use here, for other programs. It needs no click or rich."""

from toolveto_common.resolution import Layer, Resolution, resolve

__all__ = ["Layer", "Resolution", "resolve"]
