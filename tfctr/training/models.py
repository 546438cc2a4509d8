"""Builds the model that the settings describe and takes it through its phases."""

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
from tfctr.recipe import Recipe
from tfctr.training.own_model import is_built_in, leave_mixed_precision, require_logits
from tfctr.training.preparation import EncodedLog
from tfctr.training.rbm import pretrain_hidden_layers
from tfctr.training.trainer import Phase, Trainer

ModelMaker = Callable[[Layout], keras.Model]


def train_phases(
    rows: EncodedLog,
    recipe: Recipe,
    trainer: Trainer,
    positions: int,
    make_model: ModelMaker | None = None,
) -> list[Phase]:
    """Trains from scratch. The last phase holds the model; an FNN's first one holds its FM."""
    scope = trainer.cluster.strategy.scope
    layout, store = rows.features.layout, rows.train
    base_logit = float(logit(store.click_weight / store.total_weight))
    biases = np.zeros(positions, np.float32)

    def train(name: str, model: keras.Model, settings: Recipe, is_last: bool = True) -> Phase:
        if isinstance(model, CTRModel) and not make_model:
            model.start_at(base_logit)
        with scope():
            compile_model(model, settings)
        return trainer.train(name, model, rows, settings, biases, is_last=is_last)

    if recipe.model != "fnn" or recipe.pretrain == "none":
        with scope():
            model = make_model(layout) if make_model else _new_model(recipe.model, layout, recipe)
            if make_model:
                require_logits(model, rows.valid.inputs)
        phase = train(recipe.model, model, recipe)
        if not is_built_in(model):
            leave_mixed_precision(model)
        return [phase]

    with scope():
        fm = _new_model("fm", layout, recipe)
    own = recipe.updated(
        epochs=recipe.fm_epochs or recipe.epochs,
        learning_rate=recipe.fm_learning_rate,
        l2=recipe.fm_l2,
    )
    first = train("fm", fm, own, is_last=False)
    biases = first.position_biases
    assert isinstance(fm, FM)
    with scope():
        fnn = FNN.from_fm(fm, **_network_arguments(recipe), seed=recipe.seed)
    if recipe.pretrain == "fm+rbm":
        errors = pretrain_hidden_layers(fnn, store, recipe.seed)
        listed = ", ".join(f"{error:.3f}" for error in errors)
        trainer.progress.say(f"rbm: reconstruction error of each layer: {listed}")
        for weight in fnn.mlp.weights:
            weight.assign(trainer.cluster.as_on_chief(weight.numpy()))
    return [first, train("fnn", fnn, recipe)]


def _new_model(name: str, layout: Layout, recipe: Recipe) -> CTRModel:
    if name not in MODELS:
        raise InputError("These settings are for your own Keras model. Pass it to tfctr.fit.")
    network = _network_arguments(recipe) if issubclass(MODELS[name], DeepModel) else {}
    return MODELS[name](
        layout,
        embedding_dim=recipe.embedding_dim,
        init_scale=recipe.init_scale,
        seed=recipe.seed,
        **network,
    )


def _network_arguments(recipe: Recipe) -> dict[str, Any]:
    return {
        "hidden_units": recipe.hidden,
        "activation": recipe.activation,
        "dropout": recipe.dropout,
        "batch_norm": recipe.batch_norm,
        "bfloat16": recipe.bfloat16,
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
