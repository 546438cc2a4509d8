"""Checks in the served graph that come before the work which they are to prevent."""

import tensorflow as tf


def guarded[Tensors](tensors: Tensors, condition: tf.Tensor, reason: str) -> Tensors:
    """The tensors, once the condition is known to hold. A bare assertion runs beside their use."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[reason])]):
        return tf.nest.map_structure(tf.identity, tensors)
