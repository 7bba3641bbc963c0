"""Turns requests into responses, with no dependency on HTTP. The API and the command line both call `Recommender`."""
