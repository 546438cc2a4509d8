"""A run's results for people: as text, and as one HTML page. Both are made from metrics.json."""
