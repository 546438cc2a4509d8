"""tfctr's steps and export under the same clock as the peers', and the limit that matmul sets."""

import itertools
import timeit
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tfctr
from benchmarks.cpp_runtime import CppSession
from benchmarks.peers import common
from tfctr.dataset.labels import Labels
from tfctr.dataset.rows import Rows
from tfctr.features.encoder import without_autotuning
from tfctr.layout import Layout
from tfctr.release.storage import load_record
from tfctr.schema import input_names
from tfctr.training.cluster import default_cluster
from tfctr.training.steps import Stepper


def build(job):
    ids, sizes, labels = common.step_rows(job)
    first_rows = np.cumsum([0, *sizes.values()])
    model = tfctr.DeepFM(Layout(tuple(sizes), int(first_rows[-1])), job.dim, job.hidden, seed=0)
    model.compile(tfctr.LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
    inputs = {
        "ids": (np.stack(list(ids.values()), axis=1) + first_rows[:-1]).astype(np.int32),
        "values": np.zeros((job.rows, 0), np.float32),
    }
    return model, inputs, labels


def steps(job):
    larger = common.Job(**vars(job) | {"steps": job.larger})
    limits = [matmul(job, dtype) for dtype in (tf.float32, tf.bfloat16)]
    rivals = [own_loop(job), *limits, keras_fit(job), own_loop(larger)]
    return common.rates(rivals, job.rows)


def own_loop(job):
    model, inputs, labels = build(job)
    stepper = Stepper(model, job.batch, 1.0, np.zeros(0), default_cluster())
    rows = Rows(**inputs, labels=Labels(labels, np.ones_like(labels)))
    return lambda: stepper.train(stepper.arrange(rows))


def history_steps(job):
    """The plain DeepFM with each history's attention and matches, on the encoded rows."""
    frame = pd.read_parquet(job.train).sample(job.rows, random_state=0)
    encoder = tfctr.FeatureEncoder.from_data(frame, min_count=1)
    model = tfctr.DeepFM(encoder.layout, job.dim, job.hidden, seed=0)
    model.compile(tfctr.LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
    labels = frame["label"].to_numpy(np.float32)
    rows = Rows(**encoder.encode(frame), labels=Labels(labels, np.ones_like(labels)))
    stepper = Stepper(model, job.batch, 1.0, np.zeros(0), default_cluster())
    return common.rows_per_second(lambda: stepper.train(stepper.arrange(rows)), job.rows)


def keras_fit(job):
    model, inputs, labels = build(job)
    batches = tf.data.Dataset.from_tensor_slices((inputs, labels[:, None])).batch(job.batch).cache()
    batches = without_autotuning(batches)
    return lambda: model.fit(batches, verbose=0, shuffle=False)


def matmul(job, dtype):
    """The three products of each hidden layer in a step, and nothing else."""
    widths = [len(np.load(job.steps)["sizes"]) * job.dim, *job.hidden]
    operands = [
        [tf.random.normal(shape, dtype=dtype) for shape in ((job.batch, m), (m, n), (job.batch, n))]
        for m, n in itertools.pairwise(widths)
    ]

    @tf.function
    def products(layers):
        return [
            (x @ w, tf.matmul(g, w, transpose_b=True), tf.matmul(x, g, transpose_a=True))
            for x, w, g in layers
        ]

    def repeated():
        for _ in range(job.rows // job.batch):
            products(operands)

    return repeated


def exports(job):
    """Each SavedModel's median milliseconds in TF Serving's runtime. The models take turns."""
    frame = pd.read_csv(job.test, nrows=20_000, dtype=dict.fromkeys(job.ids, str))
    columns = {name: frame[name].to_numpy(object) for name in job.ids}
    columns |= {name: frame[name].fillna(0).to_numpy(float) for name in job.numbers}
    users = list(columns)[::2]
    requests = {"1 row": (1, ()), "100 rows": (100, ()), "1 user × 500 candidates": (500, users)}
    folders = [*job.exports, _export_without_model(job)]
    models = [(CppSession(folder), _signature(folder)) for folder in folders]

    def call(session, signature, start, rows, shared):
        feeds = {
            tensor.name: _feed(columns[name][start : start + rows], tensor, name in shared)
            for name, tensor in signature.inputs.items()
        }
        (output,) = signature.outputs.values()
        return session.request(feeds, output.name)

    medians = {}
    for request, shape in requests.items():
        seconds = [[] for _ in models]
        for first in range(0, 19_000, 1000):
            for model, taken in zip(models, seconds, strict=True):
                calls = [call(*model, start, *shape) for start in range(first, first + 1000, 25)]
                taken.extend(timeit.timeit(run, number=1) for run in calls)
        medians[request] = (1000 * np.median(seconds, axis=1)).tolist()
    return medians


def folders(job):
    """Likewise for each folder's first version, on 500 of the first one's validation rows."""
    record = load_record(Path(job.folders[0], "runs/1"))
    rows, columns, calls = record.held_out, [c for c in record.inputs.columns if not c.key], []
    for export in (f"{folder}/serving/1" for folder in job.folders):
        signature = _signature(export)
        feeds = {
            signature.inputs[name].name: _feed(
                np.asarray(rows.values[column.name])[rows.codes[column.name][:500]],
                signature.inputs[name],
                is_shared=False,
            )
            for name, column in zip(input_names(columns), columns, strict=True)
        }
        calls.append(CppSession(export).request(feeds, signature.outputs["ctr"].name))
    seconds = [[timeit.timeit(call, number=10) for call in calls] for _ in range(40)]
    return (100 * np.median(seconds, axis=0)).tolist()


def _export_without_model(job):
    """Takes the same inputs and returns one of them, to show what the runtime alone costs."""
    dtypes = dict.fromkeys(job.numbers, tf.float64) | dict.fromkeys(job.ids, tf.string)
    specs = [tf.TensorSpec([None], dtype, name) for name, dtype in dtypes.items()]
    first = tf.function(lambda *inputs: {"first": inputs[0]}, autograph=False)
    folder = str(job.folder / "no-model")
    tf.saved_model.save(tf.Module(), folder, first.get_concrete_function(*specs))
    return folder


def _signature(folder):
    saved = saved_model_pb2.SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes())
    return saved.meta_graphs[0].signature_def["serving_default"]


def _feed(values, tensor, is_shared):
    values = values.astype(tf.as_dtype(tensor.dtype).as_numpy_dtype)
    if len(tensor.tensor_shape.dim) == 1:
        values = values[:1] if is_shared else values
    else:
        # DeepCTR's inputs are (rows, 1), so it needs a user's values on every row.
        values = (np.repeat(values[:1], len(values)) if is_shared else values)[:, None]
    return tf.make_tensor_proto(values).SerializeToString()


if __name__ == "__main__":
    common.main(steps=steps, history_steps=history_steps, exports=exports, folders=folders)
