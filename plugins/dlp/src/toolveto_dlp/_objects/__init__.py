"""Python objects as plain data: reading them, and making redacted copies of the same type."""
