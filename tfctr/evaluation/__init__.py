"""How good a model is, how its rows have drifted, and the report."""
