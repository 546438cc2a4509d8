"""Reads the weights of `.keras` files from tfctr 0.1.0.

An MLP then held its kernels and biases itself. Their order is the same today, so every
optimizer's slots still match.
"""

from typing import Any


def load_earlier_mlp(mlp: Any, store: Any) -> None:
    """Fills an MLP's dense layers from the MLP's own part of a file, which is empty today."""
    for depth in range(len(store.keys()) // 2):
        dense = mlp.denses[depth]
        dense.set_weights([store[str(2 * depth)], store[str(2 * depth + 1)]])
        # Keras loads the layer next, and must this once accept that the file has no part for it.
        dense.load_own_variables = lambda _, own=dense: delattr(own, "load_own_variables")
