"""The tools that most agents need, under the portable names."""
