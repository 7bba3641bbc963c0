"""Reads sources as validated records, in two passes over their cells."""
