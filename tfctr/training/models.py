"""Builds the model that the settings describe and takes it through its phases."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from tfctr.config import Config
from tfctr.dataset.rows import Rows
from tfctr.dataset.rowstore import RowStore
from tfctr.errors import InputError
from tfctr.layers.bayesian import BayesianEmbedding
from tfctr.layers.settings import derived_seed
from tfctr.layout import Layout
from tfctr.metrics import logit
from tfctr.models import FNN, MODELS, CTRModel
from tfctr.models.base import DeepModel
from tfctr.models.blend import Blend, members_of
from tfctr.optimizers import LazyAdam, LazyFtrl
from tfctr.recipe import Recipe
from tfctr.team import ALONE, Team
from tfctr.training.own_model import all_layers, is_built_in, leave_mixed_precision, require_logits
from tfctr.training.preparation import EncodedLog
from tfctr.training.pretraining import PRETRAINED_ROWS, pretrain
from tfctr.training.trainer import Phase, Trainer

ModelMaker = Callable[[Layout], keras.Model]

_SAMPLED_ROWS = 50_000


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
    heads, some = rows.features.heads, store.sample(0, _SAMPLED_ROWS).labels
    rates = [store.click_weight / store.total_weight, *(some.given(own).rate for own in heads[1:])]
    base_logits, biases = (
        logit(np.clip(rates, 1e-5, 1)),
        np.zeros((positions, len(heads)), np.float32),
    )
    settings = [
        own.updated(seed=derived_seed(recipe.seed, 100 + at) if at else recipe.seed)
        for at, own in enumerate(recipe.of_members())
    ]

    def blended(members: list[Any]) -> keras.Model:
        for member in members:
            member.start_at(base_logits)
        paces = [own.learning_rate / recipe.learning_rate for own in settings]
        return Blend(members, paces, [own.l2 for own in settings]) if recipe.members else members[0]

    def train(name: str, model: keras.Model, own: Recipe, biases: np.ndarray, **more: Any) -> Phase:
        with scope():
            compile_model(model, own)
        return trainer.train(name, model, rows, own, biases, **more)

    if recipe.model != "fnn" or recipe.pretrain == "none":
        with scope():
            if make_model:
                require_logits(model := make_model(layout), rows.valid.inputs, len(heads))
            else:
                model = blended([_new_model(recipe.model, layout, own) for own in settings])
        if recipe.pretrain in ("rbm", "dae"):
            _pretrain(model, store, recipe, trainer)
        count_rows(model, store, store.team)
        phase = train(recipe.model, model, recipe, biases)
        if not is_built_in(model):
            leave_mixed_precision(model)
        return [phase]

    with scope():
        of_clicks = dataclasses.replace(layout, heads=1)
        fms = blended([_new_model("fm", of_clicks, own) for own in settings])
    count_rows(fms, store, store.team)
    own = recipe.updated(
        epochs=recipe.fm_epochs or recipe.epochs,
        learning_rate=recipe.fm_learning_rate or recipe.learning_rate,
        l2=recipe.fm_l2 or 0.0,
    )
    first, keeps_fm = train("fm", fms, own, biases[:, :1], is_last=False), recipe.pretrain == "fm"
    biases[:, :1] = first.position_biases
    with scope():
        fnns = blended(
            [
                FNN.from_fm(fm, layout, **_network_arguments(own), seed=own.seed, keeps_fm=keeps_fm)
                for fm, own in zip(members_of(fms), settings, strict=True)
            ]
        )
    if not keeps_fm:
        _pretrain(fnns, store, recipe, trainer)
    # The FM learned only the first label, so with several its cost can't be compared with the
    # FNN's.
    start = first.best if keeps_fm and len(heads) == 1 else None
    return [first, train("fnn", fnns, recipe, biases, start=start)]


def _pretrain(model: keras.Model, store: RowStore, recipe: Recipe, trainer: Trainer) -> None:
    kind = recipe.pretrain.removeprefix("fm+")
    for member in members_of(model):
        errors = pretrain(member, store.sample(0, PRETRAINED_ROWS), kind == "rbm", member.seed)
        listed = ", ".join(f"{error:.3f}" for error in errors)
        trainer.progress.say(f"{kind}: reconstruction error of each layer: {listed}")
        for weight in member.weights:
            weight.assign(trainer.cluster.as_on_chief(weight.numpy()))


def count_rows(model: keras.Model, blocks: Iterable[Rows], team: Team = ALONE) -> None:
    """Tells the tables that learn their own penalty how often each of their rows occurs."""
    tables = [layer for layer in all_layers(model) if isinstance(layer, BayesianEmbedding)]
    if not tables:
        return
    layout = tables[0].layout
    counts = np.zeros(layout.table_rows, np.float32)
    for rows in blocks:
        split, scales = layout.history_slots, rows.values[:, : layout.scaled_slots]
        steps, scaled, single = np.split(rows.ids, [split, layout.scaled_slots], axis=1)
        np.add.at(counts, np.append(scaled[scales[:, split:] != 0], single), np.float32(1))
        # A history's tokens share one occurrence.
        shares = scales[:, :split]
        np.add.at(counts, steps[shares != 0], shares[shares != 0])
        for first, size in layout.vectors:
            counts[first : first + size] += len(rows)
    team.combine(counts, np.add)
    for table in tables:
        table.count(counts)


def _new_model(name: str, layout: Layout, recipe: Recipe) -> CTRModel:
    if name not in MODELS:
        raise InputError("These settings are for your own Keras model. Pass it to tfctr.fit.")
    network = _network_arguments(recipe) if issubclass(MODELS[name], DeepModel) else {}
    return MODELS[name](
        layout,
        embedding_dim=recipe.embedding_dim,
        init_scale=recipe.init_scale,
        seed=recipe.seed,
        shrinkage=recipe.shrinkage,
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
    optimizer = LazyFtrl if config.model == "lr" and not config.shrinkage else LazyAdam
    model.compile(
        optimizer(config.learning_rate, l2=config.l2 or 0.0),
        keras.losses.BinaryCrossentropy(from_logits=True),
        jit_compile=False,
        # Loading adds a loss scaler to a model that kept mixed_float16, and expects its state.
        auto_scale_loss=is_built_in(model),
    )
