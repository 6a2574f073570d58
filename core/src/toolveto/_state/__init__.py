"""What rules remember."""
