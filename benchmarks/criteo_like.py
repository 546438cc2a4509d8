"""A generated log shaped like Criteo's: 13 counts and 26 hashed ids with long tails."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tfctr.metrics import sigmoid

COUNTS = [f"I{number}" for number in range(1, 14)]
IDS = [f"C{number}" for number in range(1, 27)]
# With these, 2M rows hold about 1M distinct ids and the table for steps has 1.3M rows.
SIZES = (
    *(1400, 550, 330_000, 130_000, 300, 24, 12_000, 630, 3, 50_000, 5600, 280_000, 3200),
    *(27, 14_000, 200_000, 10, 5600, 2100, 4, 210_000, 18, 15, 45_000, 100, 30_000),
)
_BLOCK_ROWS = 250_000
_CROSSED = ((0, 5), (1, 13), (4, 8), (7, 16), (21, 24), (22, 19))


def draw_ids(random: np.random.Generator, size: int, rows: int) -> np.ndarray:
    """Ranks whose frequency falls as 1 / rank."""
    return np.minimum(((size + 1) ** random.random(rows)).astype(np.int32) - 1, size - 1)


def write_log(path: Path, rows: int, seed: int, by_label: bool = False) -> Path:
    """Writes the CSV unless it is there already. Every seed draws from the same ids."""
    if path.exists():
        return path
    world = np.random.default_rng(0)
    effects = [world.normal(0, 0.17, size) for size in SIZES]
    vectors = {f: world.normal(0, 0.45, (SIZES[f], 3)) for pair in _CROSSED for f in pair}
    names = [pa.array([f"{n:08x}" for n in world.choice(2**32, s, replace=False)]) for s in SIZES]

    def block(start: int) -> pa.Table:
        random, size = np.random.default_rng([seed, start]), min(_BLOCK_ROWS, rows - start)
        ids = [draw_ids(random, ids, size) for ids in SIZES]
        logits = sum(effect[own] for effect, own in zip(effects, ids, strict=True)) - 1.6
        logits += sum((vectors[a][ids[a]] * vectors[b][ids[b]]).sum(axis=1) for a, b in _CROSSED)
        columns = {}
        for number, name in enumerate(COUNTS):
            spread = random.normal(size=size)
            counts = np.exp(1 + number % 4 + (1 + number % 3 / 2) * spread).astype(np.int64)
            logits += 0.15 * (-1) ** number * spread
            columns[name] = pa.array(counts, mask=random.random(size) < 0.1 * (number % 3))
        columns |= {name: text.take(own) for name, text, own in zip(IDS, names, ids, strict=True)}
        return pa.table({"label": (random.random(size) < sigmoid(logits)).astype(int), **columns})

    partial = path.with_suffix(".partial")
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(partial, block(0).schema, write_options=options) as writer:
        for label in (0, 1) if by_label else (None,):
            for table in map(block, range(0, rows, _BLOCK_ROWS)):
                writer.write(
                    table.filter(table["label"].to_numpy() == label) if by_label else table
                )
    return partial.replace(path)


def standard_files(folder: Path) -> dict[str, Path]:
    return {
        "train": write_log(folder / "train-2M.csv", 2_000_000, seed=1),
        "valid": write_log(folder / "valid.csv", 100_000, seed=2),
        "test": write_log(folder / "test.csv", 200_000, seed=3),
    }


def write_steps(path: Path, rows: int, scale: int = 1) -> Path:
    """Encoded rows of 39 fields, for timing training steps alone."""
    random = np.random.default_rng(1)
    sizes = [17] * len(COUNTS) + [size * scale if size > 10_000 else size for size in SIZES]
    ids = np.stack([draw_ids(random, size, rows) for size in sizes], axis=1)
    np.savez(path, ids=ids, sizes=sizes, labels=(random.random(rows) < 0.25).astype(np.float32))
    return path
