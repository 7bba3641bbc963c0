"""Reproduces each paper's experiment on any events file, with paretorec's constituents, search and metrics."""
