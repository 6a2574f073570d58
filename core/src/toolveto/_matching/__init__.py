"""Which calls a rule selects: scopes, paths, ops, pieces and the rule index."""
