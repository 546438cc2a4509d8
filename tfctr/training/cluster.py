"""The devices and machines that share a run, by way of `tf.distribute`."""

import functools

import numpy as np
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.training.workers import worker_role


class Cluster:
    """One device, a machine's GPUs, or the workers that TF_CONFIG lists.

    Every worker makes the same batches and computes on its own share of each.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.replicas: int = strategy.num_replicas_in_sync
        self.local_replicas = len(strategy.extended.worker_devices) if self.replicas > 1 else 1
        self.workers = self.replicas // self.local_replicas
        self.worker = 0
        if self.workers > 1:
            resolver = strategy.cluster_resolver
            after_chief = resolver.task_type != "chief" and "chief" in resolver.cluster_spec().jobs
            self.worker = resolver.task_id + after_chief

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """Each worker's float64 vector, the chief's first. Every worker must call this in turn."""
        if self.workers == 1:
            return np.asarray(numbers, np.float64)[None]
        own = tf.constant(np.asarray(numbers, np.float64)[None])
        copies = self.strategy.experimental_distribute_values_from_function(lambda _: own)
        return self.strategy.gather(copies, axis=0).numpy()[:: self.local_replicas]

    def as_on_chief(self, numbers: np.ndarray) -> np.ndarray:
        """The chief's copy, so that rounding can't send the workers different ways."""
        return self.gather(numbers.ravel())[0].reshape(numbers.shape)

    def require_same(self, digest: str, what: str) -> None:
        if np.ptp(self.gather(np.array([int(digest[:12], 16)]))):
            raise InputError(f"The workers differ in their {what}. Give them all the same.")


@functools.cache
def default_cluster() -> Cluster:
    """TensorFlow allows several workers only if this runs before any other operation."""
    if worker_role()[0] > 1:
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy())
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return Cluster(tf.distribute.MirroredStrategy())
    return Cluster(tf.distribute.get_strategy())
