"""What a policy does to the messages that pass. Nothing here knows of a transport."""
