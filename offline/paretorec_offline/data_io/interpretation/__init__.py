"""Rules for what a row means, which depend on several of its cells or on other rows."""
