"""DeepCTR's models, without the default L2 penalty that makes its gradients dense."""

import os
from unittest import mock

os.environ["TF_USE_LEGACY_KERAS"] = "1"
import tensorflow as tf

from benchmarks.peers import common

# Its import starts a thread that asks PyPI for newer releases.
with mock.patch("threading.Thread.start"):
    from deepctr.feature_column import DenseFeat, SparseFeat, VarLenSparseFeat
    from deepctr.models import DIN, MMOE, DeepFM


def build(job, sizes, numbers=(), **hashing):
    columns = [SparseFeat(name, size, job.dim, **hashing) for name, size in sizes.items()]
    columns += [DenseFeat(name) for name in numbers]
    model = DeepFM(
        columns, columns, dnn_hidden_units=job.hidden, l2_reg_linear=0, l2_reg_embedding=0
    )
    model.compile(tf.keras.optimizers.legacy.Adam(), "binary_crossentropy")
    return model


def steps(job):
    ids, sizes, labels = common.step_rows(job)
    model = build(job, sizes)
    return rate_of(model, ids, labels, job)


def history_steps(job):
    """DIN on the beauty table, whose histories keep their last 50 items."""
    frame = common.read_table(job.train).sample(job.rows, random_state=0)
    inputs = {name: frame[name].to_numpy() for name in ("user_id", "item_id", "category_id")}
    inputs["length"] = frame["item_history"].map(len).clip(upper=50).to_numpy()
    columns = [SparseFeat("user_id", inputs["user_id"].max() + 1, job.dim)]
    for kind in "item", "category":
        name, lists = f"{kind}_id", frame[f"{kind}_history"]
        inputs[f"hist_{name}"] = tf.keras.utils.pad_sequences(lists, 50, padding="post")
        size = max(inputs[name].max(), inputs[f"hist_{name}"].max()) + 1
        steps = SparseFeat(f"hist_{name}", size, job.dim, embedding_name=name)
        columns += [
            SparseFeat(name, size, job.dim),
            VarLenSparseFeat(steps, 50, length_name="length"),
        ]
    model = DIN(
        columns, ["item_id", "category_id"], dnn_hidden_units=job.hidden, l2_reg_embedding=0
    )
    model.compile(tf.keras.optimizers.legacy.Adam(), "binary_crossentropy")
    return rate_of(model, inputs, frame["label"].to_numpy(), job)


def several_labels(job):
    """MMoE with its defaults, stopped early on the latest tenth. It is told the numbers."""
    from sklearn.metrics import roc_auc_score

    frames = [common.read_table(path).sort_values("time") for path in (job.train, job.test)]
    frames = [own.assign(hour=own["time"].dt.hour, day=own["time"].dt.weekday) for own in frames]
    job.ids = [
        name for name in frames[0] if name not in (*job.labels, *job.ignore, "time", "history")
    ]
    job.numbers = [name for name in job.ids if name.endswith(("_num", "_days", "_duration"))]
    job.ids = [name for name in job.ids if name not in job.numbers]
    train, test = (own.astype(dict.fromkeys(job.ids, "category")) for own in frames)
    prepare = common.Preparation(job, train[: len(train) * 9 // 10])
    columns = [SparseFeat(name, size) for name, size in prepare.sizes.items()]
    columns += [DenseFeat(name) for name in job.numbers]
    model = MMOE(columns, task_types=["binary"] * len(job.labels), task_names=job.labels)
    model.compile(tf.keras.optimizers.legacy.Adam(), "binary_crossentropy")
    stopping = tf.keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
    labels = [train[name].to_numpy("float32") for name in job.labels]
    model.fit(prepare(train), labels, 1024, 10, 0, [stopping], validation_split=0.1)
    scores = zip(job.labels, model.predict(prepare(test), 4096, verbose=0), strict=True)
    return {name: roc_auc_score(test[name].to_numpy(int), own) for name, own in scores}


def rate_of(model, ids, labels, job):
    batches = tf.data.Dataset.from_tensor_slices((ids, labels)).batch(job.batch).cache()
    # As in tfctr's own datasets: the tuner can hold up the end of an epoch.
    options = tf.data.Options()
    options.autotune.enabled = False
    batches = batches.with_options(options)
    return common.rows_per_second(lambda: model.fit(batches, verbose=0), job.rows)


def script(job):
    train, valid = common.read_frame(job, job.train), common.read_frame(job, job.valid)
    prepare = common.Preparation(job, train)
    model = build(job, prepare.sizes, job.numbers)
    validation = (prepare(valid), valid["label"].to_numpy())
    model.fit(
        prepare(train), train["label"].to_numpy(), job.batch, 1, 0, validation_data=validation
    )
    scores = model.predict(prepare(common.read_frame(job, job.test)), 4096, verbose=0)
    model.save_weights(job.folder / "weights.h5")
    prepare.save(job)
    return common.scored(job, scores)


def predict(job):
    prepare = common.Preparation.load(job)
    model = build(job, prepare.sizes, job.numbers)
    model.load_weights(job.folder / "weights.h5")
    inputs = prepare(common.read_frame(job, job.train))
    common.write_scores(job, model.predict(inputs, 4096, verbose=0))


def export(job):
    """An untrained model that hashes raw strings in its graph."""
    model = build(job, job.sizes, job.numbers, use_hash=True, dtype="string")
    model.save(job.folder / "export", include_optimizer=False)


if __name__ == "__main__":
    common.main(
        steps=steps,
        history_steps=history_steps,
        several_labels=several_labels,
        script=script,
        predict=predict,
        export=export,
    )
