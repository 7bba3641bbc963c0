"""Evaluates a scenario's unsaved fields. Nothing here logs an impression or enrols a user."""
