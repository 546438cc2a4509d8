"""torch-rechub's DeepFM, with fused Adam, and whole batches in place of its row-wise loader."""

import numpy as np
import torch
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.ranking import DeepFM
from torch_rechub.trainers import CTRTrainer

from benchmarks.peers import common


def build(job, sizes, numbers=()):
    sparse = [SparseFeature(name, size, job.dim) for name, size in sizes.items()]
    model = DeepFM([*sparse, *map(DenseFeature, numbers)], sparse, {"dims": job.hidden})
    # Its network always has batch norm, which the others' networks lack here.
    kept = [layer for layer in model.mlp.mlp if not isinstance(layer, torch.nn.BatchNorm1d)]
    model.mlp.mlp = torch.nn.Sequential(*kept)
    fused = {"lr": 1e-3, "fused": True}
    return CTRTrainer(model, optimizer_params=fused, n_epoch=1, model_path=str(job.folder))


def batches(job, inputs, labels, shuffle=False):
    order = np.random.default_rng(0).permutation(len(labels)) if shuffle else np.arange(len(labels))
    return [
        ({n: torch.from_numpy(x[rows]) for n, x in inputs.items()}, torch.from_numpy(labels[rows]))
        for rows in np.split(order, range(job.batch, len(order), job.batch))
    ]


def steps(job):
    ids, sizes, labels = common.step_rows(job)
    trainer, ready = build(job, sizes), batches(job, ids, labels)
    return common.rows_per_second(lambda: trainer.train_one_epoch(ready), job.rows)


def script(job):
    train = common.read_frame(job, job.train)
    prepare = common.Preparation(job, train)

    def of(frame, shuffle=False):
        return batches(job, prepare(frame), frame["label"].to_numpy(), shuffle)

    trainer = build(job, prepare.sizes, job.numbers)
    trainer.fit(of(train, shuffle=True), of(common.read_frame(job, job.valid)))
    prepare.save(job)
    return common.scored(job, trainer.predict(trainer.model, of(common.read_frame(job, job.test))))


def predict(job):
    prepare, frame = common.Preparation.load(job), common.read_frame(job, job.train)
    trainer = build(job, prepare.sizes, job.numbers)
    trainer.model.load_state_dict(torch.load(job.folder / "model.pth"))
    rows = batches(job, prepare(frame), frame["label"].to_numpy())
    common.write_scores(job, np.array(trainer.predict(trainer.model, rows), np.float32))


if __name__ == "__main__":
    common.main(steps=steps, script=script, predict=predict)
