"""The request pipeline. `resolution` builds contexts, and `runner.run_pipeline` runs the other stages on them.

resolve   resolution   the request, its stored `layers` and the store's state -> a context
retrieve  retrieval    the context's query -> a pool, from a cache or from the source that `kinds` registers
filter    filters      the pool's items that the context allows
rank      ranking      the hybrid and the ranked list, with `boosts` and `pins`
respond   response     the typed response, its cursor and its explanations
"""
