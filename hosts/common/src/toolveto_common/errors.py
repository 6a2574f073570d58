"""The error that a user can fix."""

from toolveto import ToolvetoError


class InputError(ToolvetoError):
    """A file or an argument cannot be used. The message has the place, the cause and the fix."""
