"""Searching and counting a log, through an index in SQLite that its readers keep up to date."""
