"""Exports of records, recommendations and impressions."""
