"""A trained model with everything that it needs to score raw rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfctr.models  # noqa: F401  (registers the classes that .keras files name)
from tfctr.allocator import release_freed_memory
from tfctr.config import Config
from tfctr.dataset.blocks import Block, read_targets
from tfctr.dataset.rowstore import Rows
from tfctr.errors import InputError
from tfctr.features.encoding import Encoding
from tfctr.io.cells import Batch
from tfctr.io.prefetch import prefetched
from tfctr.record import Record
from tfctr.release.folder import reading
from tfctr.training.own_model import float32_policy

Scorer = Callable[[Rows], np.ndarray]

# Small enough for a layer's outputs to stay in the processor's cache.
_SCORING_ROWS = 4096


def scorer_of(model: keras.Model) -> Scorer:
    """A function from encoded rows to logits."""

    @tf.function(reduce_retracing=True, autograph=False)
    def forward(ids: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(model({"ids": ids, "values": values}, training=False), [-1])

    def logits(rows: Rows) -> np.ndarray:
        ids, values = rows["ids"], rows["values"]
        specs = (tf.TensorSpec([None, array.shape[1]], array.dtype) for array in (ids, values))
        call = forward.get_concrete_function(*specs)
        parts = [slice(start, start + _SCORING_ROWS) for start in range(0, len(ids), _SCORING_ROWS)]
        return np.concatenate([call(tf.constant(ids[p]), tf.constant(values[p])) for p in parts])

    return logits


@dataclasses.dataclass(eq=False)
class Fitted:
    """The result of training.

    Attributes:
        gate_rows: Rows that it was neither trained nor calibrated on, if any were given.
        test_digests: Those of their sources.
        overview, sources: The log's, for the gate. A run that was loaded has none.
    """

    record: Record
    encoding: Encoding
    model: keras.Model
    gate_rows: Block | None = None
    test_digests: list[str] = dataclasses.field(default_factory=list)
    overview: Block | None = None
    sources: list[list[str]] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def logits(self) -> Scorer:
        return scorer_of(self.model)

    def score_encoded(self, rows: Rows) -> np.ndarray:
        return self.record.facts.calibration(self.logits(rows))

    def score(self, block: Block) -> np.ndarray:
        """Each row's click probability."""
        return self.score_encoded(self.encoding.encode(block))

    def score_batches(
        self, batches: Iterable[Batch], labelled_by: Config | None = None
    ) -> Iterator[tuple[Batch, Block, Rows]]:
        """Streams each batch's encoded rows with their `scores`, and targets if settings name them.

        Reading and encoding each run a batch ahead.
        """

        def encoded(batch: Batch) -> tuple[Batch, Block, Rows]:
            targets = read_targets(batch, labelled_by) if labelled_by else None
            block = Block.of(batch, self.encoding.columns, targets)
            return batch, block, self.encoding.encode(block)

        for batch, block, rows in prefetched(map(encoded, prefetched(batches))):
            yield batch, block, rows | {"scores": self.score_encoded(rows)}

    def save(self, folder: Path) -> None:
        (folder / "state").mkdir(exist_ok=True)
        # Keras assembles its file in memory, so it goes before the others have taken any.
        self.model.save(folder / "state" / "model.keras")
        release_freed_memory()
        self.record.save(folder)
        self.encoding.save(folder / "state")

    @classmethod
    def load(
        cls, folder: Path, record: Record | None = None, *, with_optimizer: bool = True
    ) -> "Fitted":
        """Opens a run, whose record may have been read already."""
        record = record or Record.load(folder)
        path = folder / "state" / "model.keras"
        with reading(folder), float32_policy():
            try:
                model = keras.saving.load_model(path, compile=with_optimizer, safe_mode=True)
            except TypeError as error:
                if record.config.model != "custom":
                    raise
                raise InputError(
                    f"{path} holds your own Keras classes. Open it in Python with tfctr.load, "
                    "after importing them under @keras.saving.register_keras_serializable."
                ) from error
            return cls(record, Encoding.load(folder / "state"), model)
