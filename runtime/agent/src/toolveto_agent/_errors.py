"""Why a turn could not begin. Nothing has changed when one of these is raised."""

from toolveto import ToolvetoError

__all__ = ["BadAnswer", "SessionBusy", "UnknownSession"]


class UnknownSession(ToolvetoError):
    """This agent and user have no such session."""


class SessionBusy(ToolvetoError):
    """Another turn is running in the session, here or in another process."""


class BadAnswer(ToolvetoError):
    """An answer does not fit its interrupt, which is still pending."""
