"""Parsers that turn a column of cells into typed values."""
