"""Running a turn. Nothing here knows of a provider or a client."""
