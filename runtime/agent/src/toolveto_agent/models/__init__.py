"""Talking to a model. Nothing here knows of turns, tools or guards."""
