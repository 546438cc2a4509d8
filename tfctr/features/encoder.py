"""The encoder as users of plain Keras meet it."""

import dataclasses
import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfctr.config import Config, read_settings
from tfctr.dataset.aligned import joined
from tfctr.dataset.blocks import read_labels
from tfctr.dataset.clicklog import Inputs, Sources, open_labelled
from tfctr.dataset.labels import NO_LABELS
from tfctr.dataset.overview import period_of
from tfctr.dataset.reading import read_new_log
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.dataset.seen import SeenRows
from tfctr.dataset.sides import block_of
from tfctr.dataset.timeline import FOLDS, Folds, Timeline
from tfctr.errors import InputError
from tfctr.features import fitting
from tfctr.features.census import hashes_of, take_census
from tfctr.features.fitted import Features
from tfctr.features.replay import Replay
from tfctr.layout import Layout
from tfctr.locations import local_path
from tfctr.progress import Progress
from tfctr.recipe import recipe_for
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

    def __init__(self, features: Features, config: Config, seen: SeenRows | None = None) -> None:
        self._seen = seen
        self.features = features
        self.config = config

    @classmethod
    def from_data(cls, data: Any, **settings: Any) -> FeatureEncoder:
        """Fits to all rows of a table or of files. It takes `tfctr.fit`'s column settings."""
        sources = Sources(data, hold_out=False).joined_with(settings.pop("join", None))
        config = Config().updated(**settings)
        if config.rates:
            raise InputError("Click-rate fields need rows to be held out. Train with tfctr.fit.")
        log = read_new_log(sources, config, Progress(verbose=False))
        recipe = recipe_for(log.config.updated(search=False), log.train_rows)
        draft = fitting.draft_features(log, recipe)
        census = take_census(log.train(), log.train_rows, draft, recipe)
        features = fitting.fit_columns(draft, census, recipe)
        store = RowStore(
            fitting.encode_and_name(features, log.train()), config.seed, config.cache_dir
        )
        return cls(fitting.fit_derived(features, store, features.allocator(), recipe), log.config)

    @property
    def layout(self) -> Layout:
        return self.features.layout

    @property
    def columns(self) -> list[Column]:
        return self.features.columns

    @property
    def inputs(self) -> Inputs:
        times = [column for column in self.columns if column.kind == "time" and not column.key]
        times = [column for column in times if column.name == self.config.time] or times
        times = [column for column in times if column.name == self.features.clock] or times
        return Inputs(
            self.columns, times[0] if len(times) == 1 else None, heads=self.features.heads
        )

    def encode(self, data: Any) -> dict[str, np.ndarray]:
        """The inputs for these rows, in order, as NumPy arrays. No label is needed."""
        return self._rows(data, labelled=False).inputs

    def dataset(self, data: Any, batch_size: int = 4096, shuffle: bool = True) -> tf.data.Dataset:
        """Batches of `(inputs, labels)`, with weights too if the settings name that column.

        The rows are encoded once and held in memory, and shuffled anew for each epoch. Where
        click rates have counted a row, it gets them without its own click. Labels have a column for
        each head, with NaN where one is unknown.
        """
        rows = self._rows(data, labelled=True)
        is_weighted = bool(self.config.weight or self.config.impressions)
        count, weights = len(rows), [rows.labels.weights] * is_weighted
        clicks, further = rows.labels.clicks[:, None], rows.labels.further
        labels = clicks if further is None else np.hstack([clicks, further])
        with tf.device("CPU"):
            tensors = tf.nest.map_structure(tf.constant, (rows.inputs, labels, *weights))

        def batch(chosen: tf.Tensor) -> tuple[Any, ...]:
            return tf.nest.map_structure(lambda tensor: tf.gather(tensor, chosen), tensors)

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
        log = open_labelled(data, self.config, self.inputs.own_names)
        names = self.inputs.names_in(log)
        if labelled:
            names += self.config.outcome_columns
        parts, hashes, times = [], [], []
        for batch in log.batches(names):
            labels = read_labels(batch, self.config) if labelled else NO_LABELS
            block = block_of(batch, self.columns, self.features.sides, labels)
            parts.append(self.features.encode(block))
            clock = self.features.clock
            times.append(block.numbers(clock) if clock else np.full(len(block), np.nan))
            if labelled and self.features.statistics:
                hashes.append(hashes_of(block, self.columns))
        if not parts:
            raise InputError(f"{log.name} has no rows to encode.")
        rows = joined(parts)
        if not (hashes and self._seen):
            return rows
        is_learned = self._seen.holds(np.concatenate(hashes))
        if is_learned.mean() < self._seen.mistaken_share + 0.01:
            return rows
        folds = (np.concatenate(hashes) >> np.uint64(32)) % FOLDS
        labels = rows.labels.but(times=np.concatenate(times), folds=folds.astype(np.uint8))
        replayed = self._replayed(rows.but(labels=labels))
        ids, values = (
            np.where(is_learned[:, None], replayed.inputs[n], rows.inputs[n]) for n in rows.inputs
        )
        return rows.but(ids=ids, values=values)

    def _replayed(self, rows: Rows) -> Rows:
        """Each row with the past that these rows give it. The statistics hold its future too."""
        period = period_of(rows.labels, [])
        order: Timeline | Folds = Folds(0.0)
        if period.start is not None and period.end is not None and not self.config.day_field:
            times, length = np.asarray(rows.labels.times), self.config.refresh_seconds
            order = Timeline.of(times, period.start, period.end, length).with_a_past()
        blank = dataclasses.replace(self.features, statistics={})
        replay = Replay(blank, [], rows, order, recipe_for(self.config, len(rows)))
        list(replay.blocks())
        return replay.latest or rows

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a few files there. It replaces an earlier encoder's, and no others."""
        path = local_path(folder)
        for name in ("config.toml", "fields.json", "names.parquet"):
            if (path / name).exists() and not (path / "vocabularies.npz").exists():
                raise InputError(f"Saving would overwrite {path / name}. Name another folder.")
        self.features.save(path)
        (path / "config.toml").write_text(self.config.to_toml(), encoding="utf-8")
        if self._seen and self.features.statistics:
            self._seen.save(path)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> FeatureEncoder:
        path = local_path(folder)
        settings = read_settings(path / "config.toml")
        seen = SeenRows.load(path) if (path / "seen.npz").exists() else None
        return cls(Features.load(path), Config().updated(**settings), seen)
