"""The numerical core: pure functions on arrays for histories, scorers, pools, ranked lists and hybrid selection."""
