"""Learns how far to trust live signals, by replaying the latest events against a model of the earlier ones."""
