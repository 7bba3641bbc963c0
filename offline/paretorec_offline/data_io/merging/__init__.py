"""Merges validated items or users into the stored ones."""
