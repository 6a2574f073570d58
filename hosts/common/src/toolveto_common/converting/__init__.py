"""Turning a coding agent's own permission rules into a policy."""
