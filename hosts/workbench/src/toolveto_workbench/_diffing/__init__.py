"""`toolveto diff`: the recorded calls whose verdict a new policy would change."""
