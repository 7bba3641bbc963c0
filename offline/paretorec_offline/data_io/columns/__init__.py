"""The assignment of a source's columns to fields, by their usual names and by platform."""
