"""The web inbox: its routes and its page."""
