"""`toolveto test`: the tests that a policy carries."""
