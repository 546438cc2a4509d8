"""What a column is: its profile, its kind, and its cells as a model takes them."""
