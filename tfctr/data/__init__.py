"""Click logs as batches of cells, and what can be learned from them without TensorFlow."""
