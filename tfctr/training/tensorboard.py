"""Writes each validation for TensorBoard, which need not be installed."""

from collections.abc import Callable

import tensorflow as tf

from tfctr.errors import InputError
from tfctr.locations import local_path
from tfctr.training.resuming import History

_SCALARS = ("loss", "val_loss", "val_auc", "learning_rate")


def scalar_writer(folder: str) -> Callable[[History], None]:
    try:
        writer = tf.summary.create_file_writer(str(local_path(folder)))
    except tf.errors.OpError as error:
        raise InputError(f"Can't write TensorBoard logs in {folder}: {error.message}") from None

    def write(history: History) -> None:
        entry, summary = history[-1], tf.compat.v1.Summary()
        for name in _SCALARS:
            summary.value.add(tag=f"{entry['phase']}/{name}", simple_value=entry[name])
        with writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), entry["steps"])
        writer.flush()

    return write
