"""The sandbox's processes: the starter inside, and the supervisor's side of their dealings."""
