"""`toolveto lint`: rules that can never fire, never matter, or do less than they seem to."""
