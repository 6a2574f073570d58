"""The guard, which takes a call through a policy's rules. Read `lifecycle` first."""
