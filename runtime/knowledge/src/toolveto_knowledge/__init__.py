"""A knowledge base that the application owns and the policy governs."""
