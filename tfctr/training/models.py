"""Builds the model that the settings describe and takes it through its phases."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfctr.config import Config
from tfctr.errors import InputError
from tfctr.layout import Layout
from tfctr.metrics import logit
from tfctr.models import FM, FNN, MODELS, CTRModel
from tfctr.models.base import DeepModel
from tfctr.optimizers import LazyAdam, LazyFtrl
from tfctr.training.own_model import is_built_in, leave_mixed_precision, require_logits
from tfctr.training.rbm import pretrain_hidden_layers
from tfctr.training.trainer import Encoded, Phase, Surroundings

ModelMaker = Callable[[Layout], keras.Model]


def train_phases(
    rows: Encoded,
    config: Config,
    surroundings: Surroundings,
    positions: int,
    make_model: ModelMaker | None = None,
) -> list[Phase]:
    """Trains from scratch. The last phase holds the model; an FNN's first one holds its FM."""
    scope = surroundings.cluster.strategy.scope
    layout, store = rows.encoding.layout, rows.train
    base_logit = float(logit(store.click_weight / store.total_weight))
    biases = np.zeros(positions, np.float32)

    def train(name: str, model: keras.Model, settings: Config, around: Surroundings) -> Phase:
        if isinstance(model, CTRModel) and not make_model:
            model.start_at(base_logit)
        with scope():
            compile_model(model, settings)
        return Phase(name, model, rows, settings, around, biases).run()

    if config.model != "fnn" or config.pretrain == "none":
        with scope():
            model = make_model(layout) if make_model else _new_model(config.model, layout, config)
            if make_model:
                require_logits(model, rows.valid)
        phase = train(config.model, model, config, surroundings)
        if not is_built_in(model):
            leave_mixed_precision(model)
        return [phase]

    with scope():
        fm = _new_model("fm", layout, config)
    # Only the last phase can tell whether a recipe is worth finishing.
    patient = dataclasses.replace(surroundings, hopeless=lambda history: False)
    own = config.updated(
        epochs=config.fm_epochs or config.epochs,
        learning_rate=config.fm_learning_rate,
        l2=config.fm_l2,
    )
    first = train("fm", fm, own, patient)
    first.save()
    first.release()
    biases = first.position_biases
    assert isinstance(fm, FM)
    with scope():
        fnn = FNN.from_fm(fm, **_network_arguments(config), seed=config.seed)
    if config.pretrain == "fm+rbm":
        errors = pretrain_hidden_layers(fnn, store, config.seed)
        listed = ", ".join(f"{error:.3f}" for error in errors)
        surroundings.progress.say(f"rbm: reconstruction error of each layer: {listed}")
        for weight in fnn.mlp.weights:
            weight.assign(surroundings.cluster.as_on_chief(weight.numpy()))
    return [first, train("fnn", fnn, config, surroundings)]


def _new_model(name: str, layout: Layout, config: Config) -> CTRModel:
    if name not in MODELS:
        raise InputError("These settings are for your own Keras model. Pass it to tfctr.fit.")
    network = _network_arguments(config) if issubclass(MODELS[name], DeepModel) else {}
    assert config.embedding_dim
    return MODELS[name](
        layout,
        embedding_dim=config.embedding_dim,
        init_scale=config.init_scale,
        seed=config.seed,
        **network,
    )


def _network_arguments(config: Config) -> dict[str, Any]:
    return {
        "hidden_units": config.hidden,
        "activation": config.activation,
        "dropout": config.dropout,
        "batch_norm": config.batch_norm,
        "bfloat16": config.bfloat16,
    }


def compile_model(model: keras.Model, config: Config) -> None:
    optimizer = LazyFtrl if config.model == "lr" else LazyAdam
    model.compile(
        optimizer(config.learning_rate, l2=config.l2 or 0.0),
        keras.losses.BinaryCrossentropy(from_logits=True),
        jit_compile=False,
        # Loading adds a loss scaler to a model that kept mixed_float16, and expects its state.
        auto_scale_loss=is_built_in(model),
    )
