"""Several models of one layout, trained side by side and served as one."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfctr.layers.reads import Inputs, entries_of, reads_of
from tfctr.models.base import CTRModel, LogitModel


@keras.saving.register_keras_serializable("tfctr")
class Blend(LogitModel):
    """logit = Σ share_m logit_m. Called with `apart`, it gives those logits side by side.

    Args:
        paces: For each member, its network's steps as a multiple of the learning rate.
        l2s: For each member, its table's penalty in `tfctr.LazyAdam`.
    """

    def __init__(
        self,
        members: Sequence[CTRModel],
        paces: Sequence[float],
        l2s: Sequence[float],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.members, self.paces, self.layout = list(members), tuple(paces), members[0].layout
        self.l2s = tuple(l2s)
        equal = keras.initializers.Constant(1 / len(members))
        self.shares = self.add_weight(
            (len(members), self.layout.heads), equal, trainable=False, autocast=False
        )
        for member, pace, l2 in zip(members, paces, l2s, strict=True):
            member.embedding.table.l2 = l2
            for weight in member.trainable_weights:
                weight.pace = getattr(weight, "pace", pace)
        self.built = True

    def call(self, inputs: Inputs, training: bool = False, apart: bool = False) -> tf.Tensor:
        if training:
            inputs = inputs | {"reads": list(reads_of(self.layout, inputs))}
        elif self.layout.plain.scaled_widths:
            inputs = inputs | {"entries": entries_of(self.layout, inputs)}
        logits = tf.concat([member(inputs, training=training) for member in self.members], 1)
        heads = self.layout.heads
        mixer = tf.reshape(tf.linalg.diag(self.shares.value), [-1, heads])
        return logits if apart else logits @ mixer

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"name": self.name, "members": members, "paces": self.paces, "l2s": self.l2s}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Blend:
        members = [keras.saving.deserialize_keras_object(own) for own in config["members"]]
        return cls(**config | {"members": members})


def members_of(model: keras.Model) -> list[Any]:
    return list(model.members) if isinstance(model, Blend) else [model]
