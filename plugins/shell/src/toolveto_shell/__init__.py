"""Matcher ops for shell commands, paths and URLs. Each module registers its own."""
