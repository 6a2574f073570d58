"""`python -m toolveto_coding_agents`, for where the `toolveto-hook` script cannot run."""

from toolveto_coding_agents._client import main

main()
