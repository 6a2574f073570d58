"""What toolveto's hosts share. It is not for users, and changes with any release."""
