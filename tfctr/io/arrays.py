"""NumPy arrays in a file, the same under every version of NumPy."""

from pathlib import Path
from typing import Any

import numpy as np


def save_arrays(path: Path, /, *arrays: Any, **named: Any) -> None:
    # Before 2.2, NumPy takes `allow_pickle` here for the name of one more array.
    np.savez(path, *arrays, **named)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays in the order saved, without the lone `allow_pickle` flag that a file may hold."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
        return {name: array for name, array in saved.items() if array.ndim or array.dtype != bool}
