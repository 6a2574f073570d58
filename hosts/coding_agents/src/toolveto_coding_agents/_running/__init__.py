"""`toolveto run`: a command in the policy's sandbox, whose hooks are answered from outside."""
