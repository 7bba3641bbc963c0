"""The model and catalogue that a serving process holds in memory, and the pools cached for them."""
