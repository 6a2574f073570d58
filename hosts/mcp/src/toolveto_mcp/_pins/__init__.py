"""Pinned tools: what a server first said of each, and what happens when that changes."""
