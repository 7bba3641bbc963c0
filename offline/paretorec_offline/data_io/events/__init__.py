"""Compares validated events with the stored ones, and stores the new ones."""
