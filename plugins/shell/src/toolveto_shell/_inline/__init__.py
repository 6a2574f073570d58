"""Readers of the code that a line gives to an interpreter."""
