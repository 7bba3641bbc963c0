"""Rules inferred from the data or set by the operator, which training and serving must apply identically."""
