"""A trained model with everything that it needs to score raw rows."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tfctr.config import Config
from tfctr.dataset.blocks import Block, read_labels
from tfctr.dataset.labels import NO_LABELS
from tfctr.dataset.rows import Rows
from tfctr.dataset.sides import block_of
from tfctr.features.fitted import Features
from tfctr.io.cells import Batch
from tfctr.io.prefetch import prefetched
from tfctr.record import Record
from tfctr.schema import Head

Scorer = Callable[[Rows], np.ndarray]

# Small enough for a layer's outputs to stay in the processor's cache.
_SCORING_ROWS = 4096


@contextlib.contextmanager
def exact_products() -> Iterator[None]:
    """Recent GPUs round a product's factors to TF32, which suits training but moves scores."""
    settings = tf.config.experimental
    was_on = settings.tensor_float_32_execution_enabled()
    settings.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        settings.enable_tensor_float_32_execution(was_on)


def scorer_of(model: keras.Model, **arguments: bool) -> Scorer:
    """A function from encoded rows to logits: (rows, heads)."""

    @tf.function(reduce_retracing=True, autograph=False)
    def forward(ids: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(model({"ids": ids, "values": values}, training=False, **arguments), [-1])

    @exact_products()
    def logits(rows: Rows) -> np.ndarray:
        ids, values = rows.ids, rows.values
        specs = (tf.TensorSpec([None, array.shape[1]], array.dtype) for array in (ids, values))
        call = forward.get_concrete_function(*specs)
        parts = [slice(start, start + _SCORING_ROWS) for start in range(0, len(ids), _SCORING_ROWS)]
        flat = np.concatenate([call(tf.constant(ids[p]), tf.constant(values[p])) for p in parts])
        return flat.reshape(len(ids), -1)

    return logits


@dataclasses.dataclass(frozen=True)
class Evidence:
    """The rows that the gate judges a new run by, besides those that it held out.

    Attributes:
        overview: A weighted sample of its log.
        sources: The digests of each of that log's sources.
        test, test_digests: Rows that it was neither trained nor calibrated on, and their sources.
        scores: The held-out rows' outputs, before they were learned and as if they had not
            calibrated.
        is_small: None were held out. Those scores are the earlier version's of the training rows.
    """

    overview: Block
    sources: list[list[str]]
    test: Block | None
    test_digests: list[str]
    scores: np.ndarray
    is_small: bool


@dataclasses.dataclass(eq=False)
class TrainedModel:
    """The result of training. One that was loaded has no `evidence`."""

    record: Record
    features: Features
    model: keras.Model
    evidence: Evidence | None = None

    @functools.cached_property
    def logits(self) -> Scorer:
        return scorer_of(self.model)

    def outputs(self, rows: Rows) -> np.ndarray:
        """Each label's probability: (rows, heads)."""
        return self.record.calibrations.outputs(self.logits(rows), self.features.heads)

    def score(self, block: Block) -> np.ndarray:
        """`outputs`, of raw rows."""
        return self.outputs(self.features.encode(block))

    def given(self, rows: Rows, head: Head) -> np.ndarray:
        """One label's probability, as `Labels.given` has the label."""
        return self.record.calibrations.of(head).served(self.logits(rows)[:, head.number])

    def score_batches(
        self, batches: Iterable[Batch], labelled_by: Config | None = None
    ) -> Iterator[tuple[Batch, Block, Rows, np.ndarray]]:
        """Streams each batch in every form, with its outputs, and its labels if settings name them.

        Reading and encoding each run a batch ahead.
        """

        def encoded(batch: Batch) -> tuple[Batch, Block, Rows]:
            labels = read_labels(batch, labelled_by) if labelled_by else NO_LABELS
            block = block_of(batch, self.features.columns, self.features.sides, labels)
            return batch, block, self.features.encode(block)

        for batch, block, rows in prefetched(map(encoded, prefetched(batches))):
            yield batch, block, rows, self.outputs(rows)
