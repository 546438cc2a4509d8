"""NumPy arrays in a file."""

from pathlib import Path
from typing import Any

import numpy as np


def save_arrays(path: Path, /, *arrays: Any, **named: Any) -> None:
    np.savez(path, *arrays, **named, allow_pickle=False)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays in the order saved, less the `allow_pickle` flag that NumPy 2.0 wrote as one."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
        return {name: array for name, array in saved.items() if array.ndim or array.dtype != bool}
