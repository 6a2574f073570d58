"""Learning a policy: from recorded calls, to a survey of their fields, to limits, to TOML."""
