"""Many servers as one. It routes and renames, and leaves all governing to their relays."""
