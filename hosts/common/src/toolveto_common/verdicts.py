"""The verdicts, in order."""

__all__ = ["STRICTNESS", "VERDICTS"]

VERDICTS = ("allow", "ask", "deny")
STRICTNESS = {verdict: rank for rank, verdict in enumerate(VERDICTS)}
