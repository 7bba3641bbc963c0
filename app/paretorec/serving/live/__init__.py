"""Keeps a process's live window in step with the `events` table."""

LIVE_CACHE_SECONDS = 0.5
"""How long a cache may keep what it computed from the live window."""
