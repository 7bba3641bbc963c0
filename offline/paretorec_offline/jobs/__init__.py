"""Runs recorded jobs, each in a child process."""
