"""The cases of the agent benchmark, one module for each family, and the code that plays them."""
