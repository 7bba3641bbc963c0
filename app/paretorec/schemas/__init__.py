"""Definitions that the HTTP API and file imports share."""
