"""Python objects as plain data: reading them, and making redacted copies of the same type."""

from toolveto_dlp._objects.graph import Graph, Node
from toolveto_dlp._objects.sorts import is_object, is_scalar

__all__ = ["Graph", "Node", "is_object", "is_scalar"]
