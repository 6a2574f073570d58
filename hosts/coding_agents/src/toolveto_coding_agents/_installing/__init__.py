"""Putting the hook in the settings of a coding agent, taking it out, and checking it."""
