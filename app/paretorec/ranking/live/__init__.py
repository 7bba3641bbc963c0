"""Live signals: what recent events say about items, applied to a pool when it is ranked.

window, state                                    the latest user-item pairs: their interface, and their arrays
events, updates, clock, pair_index, pair_lists   how events enter and leave the window
popularity, transitions, similar_users           the signals that are read from it
history_summary, joining, features, rescoring    from a cached pool to a rescored one
model                                            what training learnt about the signals

Its kernels round strictly, so that processes agree whether they compiled a kernel or loaded it from the cache.
"""
