"""FuxiCTR's DeepFM, with no penalty and PyTorch's fused Adam in place of its slower default."""

import shutil

import numpy as np
import torch
from fuxictr.features import FeatureMap
from fuxictr.preprocess import FeatureProcessor, build_dataset
from fuxictr.preprocess.build_dataset import transform
from fuxictr.pytorch.dataloaders import RankDataLoader
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel

from benchmarks.peers import common

np.Inf = np.inf


class DeepFM(BaseModel):
    """The wheel has the layers but not this model, which users assemble from them."""

    def __init__(self, job, feature_map):
        super().__init__(feature_map, verbose=0, model_root=str(job.folder), metrics=["AUC"])
        self.vectors = FeatureEmbedding(feature_map, job.dim)
        self.shallow = FactorizationMachine(feature_map)
        self.deep = MLP_Block(len(feature_map.features) * job.dim, job.hidden, output_dim=1)
        self.reset_parameters()
        self.loss_fn = torch.nn.functional.binary_cross_entropy
        self.optimizer = torch.optim.Adam(self.parameters(), 1e-3, fused=True)

    def forward(self, batch):
        ids = self.get_inputs(batch)
        vectors = self.vectors(ids)
        return {"y_pred": torch.sigmoid(self.shallow(ids, vectors) + self.deep(vectors.flatten(1)))}


def steps(job):
    ids, sizes, labels = common.step_rows(job)
    feature_map = FeatureMap("steps", str(job.folder))
    feature_map.labels = ["label"]
    for name, size in sizes.items():
        feature_map.features[name] = {"type": "categorical", "source": "", "vocab_size": size}
    feature_map.default_emb_dim = job.dim
    feature_map.num_fields = len(sizes)
    model = DeepFM(job, feature_map)
    model._max_gradient_norm = 10.0
    pieces = {n: torch.from_numpy(x).split(job.batch) for n, x in (ids | {"label": labels}).items()}
    batches = [
        dict(zip(pieces, parts, strict=True)) for parts in zip(*pieces.values(), strict=True)
    ]
    return common.rows_per_second(lambda: [model.train_step(b).item() for b in batches], job.rows)


def processor_of(job):
    columns = [{"name": job.ids, "active": True, "dtype": "str", "type": "categorical"}]
    numeric = {"dtype": "float", "type": "numeric", "normalizer": "StandardScaler"}
    columns.append({"name": job.numbers, "active": True, **numeric})
    return FeatureProcessor(columns, {"name": "label", "dtype": "float"}, "log", str(job.folder))


def loaded(job, processor, stage, **paths):
    feature_map = FeatureMap("log", processor.data_dir)
    feature_map.load(processor.json_file, {"embedding_dim": job.dim})
    loader = RankDataLoader(
        feature_map, stage, batch_size=job.batch, data_format="parquet", num_workers=0, **paths
    )
    return feature_map, loader.make_iterator()


def script(job):
    shutil.rmtree(job.folder / "log", ignore_errors=True)
    processor = processor_of(job)
    train, valid, test = build_dataset(
        processor, job.train, job.valid, job.test, min_categr_count=2
    )
    paths = {"train_data": train, "valid_data": valid, "test_data": test}
    feature_map, (train, valid, test) = loaded(job, processor, "both", **paths)
    model = DeepFM(job, feature_map)
    model.fit(train, 1, valid)
    return common.scored(job, model.predict(test))


def predict(job):
    processor = processor_of(job).load_pickle()
    transform(processor, processor.preprocess(processor.read_data(job.train)), "new")
    feature_map, rows = loaded(job, processor, "test", test_data=f"{processor.data_dir}/new")
    model = DeepFM(job, feature_map)
    model.load_weights(model.checkpoint)
    common.write_scores(job, model.predict(rows))


if __name__ == "__main__":
    common.main(steps=steps, script=script, predict=predict)
