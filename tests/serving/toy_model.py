"""Hand-made exports with the served contract, whose answers can be worked out on paper.

A row scores `bias`, plus each number that is not NaN, plus each string's length in bytes.
"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfctr.schema import Column, describe_inputs, input_names

COLUMNS = (Column("site", "categorical", "string"), Column("price", "numeric", "float64"))


def publish(base, version, columns=COLUMNS, *, bias=0, described=True, megabytes=0, xla=False):
    staging = Path(base) / "staging"
    module = tf.Module()
    module.bias = tf.Variable(float(bias), dtype=tf.float64)
    module.table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2)
    keys = tf.range(1, 1 + megabytes * 2**14, dtype=tf.int64)
    module.table.insert(keys, keys)
    module.weights = tf.Variable(np.ones(1 + megabytes * 2**17, np.float32))

    @tf.function(jit_compile=xla, autograph=False)
    def add_bias(total):
        return total + module.bias

    def score(**inputs):
        total = tf.cast(module.table.lookup(tf.constant([0], tf.int64)), tf.float64)
        total *= tf.cast(tf.gather(module.weights, [0]), tf.float64)
        for values in inputs.values():
            if values.dtype == tf.string:
                total += tf.cast(tf.strings.length(values), tf.float64)
            else:
                total += tf.where(tf.math.is_nan(values), tf.zeros_like(values), values)
        return {"ctr": tf.cast(add_bias(total), tf.float32)}

    def describe(request):
        return {"columns": tf.fill(tf.shape(request), describe_inputs(columns))}

    def several(count):
        return {"twice": count * 2, "text_bytes": tf.as_string(count)}

    specs = {
        name: tf.TensorSpec([None], column.dtype, name)
        for name, column in zip(input_names(columns), columns, strict=True)
    }
    signatures = {
        "serving_default": tf.function(score, autograph=False).get_concrete_function(**specs),
        "several": tf.function(several, autograph=False).get_concrete_function(
            tf.TensorSpec(None, tf.int32)
        ),
    }
    if described:
        request = tf.TensorSpec([None], tf.string, "request")
        signatures["columns"] = tf.function(describe, autograph=False).get_concrete_function(
            request
        )
    tf.saved_model.save(module, str(staging), signatures)
    return staging.rename(Path(base) / str(version))


def publish_copy(source, base, version, damage=None):
    staging = Path(shutil.copytree(source, Path(base) / "staging"))
    if damage:
        damage(staging)
    return staging.rename(Path(base) / str(version))


def write_warmup(folder, request):
    (folder / "assets.extra").mkdir(exist_ok=True)
    log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
        writer.write(log.SerializeToString())
