"""Readers that turn a file of any supported format into a table of cells."""
