"""The SQL database, which is the source of truth for all data, and the caches in front of it."""
