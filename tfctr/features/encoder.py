"""The encoder as users of plain Keras meet it."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.config import Config, read_settings
from tfctr.dataset.blocks import Block, read_targets
from tfctr.dataset.clicklog import Sources, open_labelled, read_new_log
from tfctr.dataset.rowstore import Rows, RowStore, join_rows
from tfctr.dataset.seen import SeenRows
from tfctr.errors import InputError
from tfctr.features.census import hashes_of, take_census
from tfctr.features.encoding import Encoding
from tfctr.features.fitting import PLAIN_FEATURES, encode_and_name, fit_columns
from tfctr.features.pairs import add_pairs, without_own_clicks
from tfctr.layout import Layout
from tfctr.locations import local_path
from tfctr.progress import Progress
from tfctr.schema import Column


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The tuner has nothing to tune here, and can hold up the end of an epoch for a second."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


class FeatureEncoder:
    """Turns raw rows into `{"ids", "values"}`, the inputs of every tfctr model.

    Example:
        encoder = FeatureEncoder.from_data(frame, label="click")
        model = tfctr.FM(encoder.layout)
        model.compile(tfctr.LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
        model.fit(encoder.dataset(frame, batch_size=4096))
    """

    def __init__(self, encoding: Encoding, config: Config, seen: SeenRows | None = None) -> None:
        self._seen = seen
        self.encoding = encoding
        self.config = config

    @classmethod
    def from_data(cls, data: Any, **settings: Any) -> "FeatureEncoder":
        """Fits to all rows of a table or of files. It takes `tfctr.fit`'s column settings."""
        config = Config().updated(**settings).filled(PLAIN_FEATURES)
        if config.rates:
            raise InputError("Click-rate fields need out-of-fold rows. Train with tfctr.fit.")
        log = read_new_log(Sources(data, hold_out=False), config, Progress(verbose=False))
        census = take_census(log.train(), log.train_rows, log.columns, log.config, {})
        encoding = fit_columns(log.columns, census, log.sample, log.config)
        store = RowStore(encode_and_name(encoding, log.train()), config.seed, config.cache_dir)
        return cls(add_pairs(encoding, store, log.config)[0], log.config)

    @property
    def layout(self) -> Layout:
        return self.encoding.layout

    @property
    def columns(self) -> list[Column]:
        return self.encoding.columns

    @property
    def time_column(self) -> Column | None:
        """What orders rows for a split."""
        times = [column for column in self.columns if column.kind == "time"]
        named = [column for column in times if column.name == self.config.time]
        return (named or times)[0] if len(named or times) == 1 else None

    def encode(self, data: Any) -> dict[str, np.ndarray]:
        """The inputs for these rows, in order, as NumPy arrays. No label is needed."""
        return self._rows(data, labelled=False)

    def dataset(self, data: Any, batch_size: int = 4096, shuffle: bool = True) -> tf.data.Dataset:
        """Batches of `(inputs, labels)`, with weights too if the settings name that column.

        The rows are encoded once and held in memory, and shuffled anew for each epoch. Where
        click rates have counted a row, it gets them without its own click.
        """
        rows = self._rows(data, labelled=True)
        if "counted" in rows:
            rows["ids"] = without_own_clicks(self.encoding, rows, rows.pop("counted"))
        count = len(rows["labels"])
        with tf.device("CPU"):
            tensors = {name: tf.constant(array) for name, array in rows.items()}

        def batch(chosen: tf.Tensor) -> tuple[Any, ...]:
            part = {name: tf.gather(tensor, chosen) for name, tensor in tensors.items()}
            inputs = {"ids": part["ids"], "values": part["values"]}
            weights = (part["weights"],) if self.config.weight else ()
            return inputs, part["labels"][:, None], *weights

        def epoch(seed: tf.Tensor) -> tf.data.Dataset:
            order = tf.range(count)
            if shuffle:
                order = tf.random.experimental.stateless_shuffle(order, [seed, 0])
            starts = tf.data.Dataset.range(0, count, batch_size)
            return starts.map(lambda start: batch(order[start : start + batch_size]))

        seeds = tf.data.Dataset.random(self.config.seed, rerandomize_each_iteration=True).take(1)
        steps = tf.data.experimental.assert_cardinality(-(-count // batch_size))
        return without_autotuning(seeds.flat_map(epoch).apply(steps).prefetch(2))

    def _rows(self, data: Any, labelled: bool) -> Rows:
        names = [column.name for column in self.columns]
        log = open_labelled(data, self.config, names)
        if labelled:
            names += filter(None, [self.config.label, self.config.weight])
        parts = []
        for batch in log.batches(names):
            targets = read_targets(batch, self.config) if labelled else None
            block = Block.of(batch, self.columns, targets)
            parts.append(self.encoding.encode(block))
            if labelled and self.config.rates and self._seen:
                parts[-1]["counted"] = self._seen.holds(hashes_of(block, self.columns))
        if not parts:
            raise InputError(f"{log.name} has no rows to encode.")
        return join_rows(parts)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a few files there. It replaces an earlier encoder's, and no others."""
        path = local_path(folder)
        for name in ("config.toml", "fields.json", "names.parquet"):
            if (path / name).exists() and not (path / "vocabularies.npz").exists():
                raise InputError(f"Saving would overwrite {path / name}. Name another folder.")
        self.encoding.save(path)
        (path / "config.toml").write_text(self.config.to_toml(), encoding="utf-8")
        if self._seen and self.config.rates:
            self._seen.save(path)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "FeatureEncoder":
        path = local_path(folder)
        settings = read_settings(path / "config.toml")
        seen = SeenRows.load(path) if (path / "seen.npz").exists() else None
        return cls(Encoding.load(path), Config().updated(**settings), seen)
