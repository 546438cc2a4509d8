"""The devices and machines that share a run, by way of `tf.distribute`."""

import contextlib
import functools
import os
import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfctr.errors import TrainingError
from tfctr.team import Team
from tfctr.training.workers import cluster_config, worker_role

_MESSAGE_BYTES = 2**26
_NVIDIA_DEVICES = Path("/dev"), "nvidia[0-9]*"


class Cluster(Team):
    """One device, a machine's GPUs, or the workers that TF_CONFIG lists."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.replicas: int = strategy.num_replicas_in_sync
        self.local_replicas = len(strategy.extended.worker_devices) if self.replicas > 1 else 1
        self.workers = self.replicas // self.local_replicas
        if self.workers > 1:
            resolver = strategy.cluster_resolver
            after_chief = resolver.task_type != "chief" and "chief" in resolver.cluster_spec().jobs
            self.worker = resolver.task_id + after_chief
            spec = tf.TensorSpec([None], tf.int64)
            self._exchange = tf.function(self._all_words, [spec], autograph=False)

    def gather[Item](self, own: Item) -> list[Item]:
        if self.workers == 1:
            return [own]
        # Pickle adds no exposure: TensorFlow's workers already run any graph that a peer sends.
        rest, received = memoryview(pickle.dumps(own)), [bytearray() for _ in range(self.workers)]
        is_over = False
        while not is_over:
            piece, rest = rest[:_MESSAGE_BYTES], rest[_MESSAGE_BYTES:]
            words = np.zeros(2 + -(-len(piece) // 8), np.int64)
            words[:2] = len(piece), len(rest)
            words[2:].view(np.uint8)[: len(piece)] = piece
            with self.reporting_failures():
                words = np.asarray(self._exchange(words))
            is_over = True
            for message in received:
                size, remaining = words[:2]
                body, words = np.split(words[2:], [-(-size // 8)])
                message += body.view(np.uint8)[:size].data
                is_over &= not remaining
        return [pickle.loads(message) for message in received]

    def _all_words(self, words: tf.Tensor) -> tf.Tensor:
        """Each worker's, one after another. Only its first device sends any."""
        shares = self.strategy.experimental_distribute_values_from_function(
            lambda context: (
                words[:0] if context.replica_id_in_sync_group % self.local_replicas else words
            )
        )
        return self.strategy.gather(shares, axis=0)

    def as_on_chief(self, numbers: np.ndarray) -> np.ndarray:
        """The chief's copy, so that rounding can't send the workers different ways."""
        return self.gather(numbers)[0]

    @contextlib.contextmanager
    def reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError:
            raise TrainingError(
                "Out of memory. Lower --batch-size, --max-ids or --hidden."
            ) from None
        except tf.errors.OpError as error:
            if self.workers == 1:
                raise
            raise TrainingError(
                f"Another worker failed or can't be reached ({type(error).__name__}). Nothing was "
                "published. Start all workers again to go on from the checkpoint."
            ) from error

    def describe(self) -> str:
        """Where the steps are taken, and whether a GPU is going to waste."""
        has_gpu, local = bool(tf.config.list_logical_devices("GPU")), self.local_replicas
        kind = "GPU" if has_gpu else "CPU"
        text = f"Training on {local} {kind}s" if local > 1 else f"Training on the {kind}"
        text += f" of each of {self.workers} workers." if self.workers > 1 else "."
        folder, pattern = _NVIDIA_DEVICES
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if not (has_gpu or is_hidden) and any(folder.glob(pattern)):
            text += (
                " This machine has an NVIDIA GPU that TensorFlow can't use. Install tfctr's gpu "
                "extra, and set TF_CPP_MIN_LOG_LEVEL=0 to see which library is missing."
            )
        return text


@functools.cache
def default_cluster() -> Cluster:
    """TensorFlow allows several workers only if this runs before any other operation."""
    if worker_role()[0] > 1:
        jobs, role, index = cluster_config()
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(jobs),
            task_type=role,
            task_id=index,
            num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
            rpc_layer="grpc",
        )
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy(resolver))
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return Cluster(tf.distribute.MirroredStrategy())
    return Cluster(tf.distribute.get_strategy())
