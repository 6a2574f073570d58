"""A naive evaluator, written from the docs, with which the guard is compared."""
