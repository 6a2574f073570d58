"""From a policy file to checked rules."""
