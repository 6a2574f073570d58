"""The error that a reader of a log can fix."""

from toolveto import ToolvetoError


class UnreadableLog(ToolvetoError):
    """A log cannot be read or verified as asked. The message has the place, cause and fix."""


class KeyNeeded(UnreadableLog):
    """The log is keyed, and no key was given."""
