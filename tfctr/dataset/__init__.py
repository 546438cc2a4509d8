"""A labelled log made ready for training: its labels, its split, and caches on disk."""
