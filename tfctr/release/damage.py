"""Finds out whether a stored export is still whole."""

import json
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.fingerprint_pb2 import FingerprintDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfctr.release.saved_model import WARM_UP_ROWS


def damaged_file(export: Path) -> str | None:
    """The name of the first file that is missing or can't be read to its end, if any is."""
    checks: dict[str, Callable[[Path], object]] = {
        "saved_model.pb": lambda path: SavedModel.FromString(path.read_bytes()).meta_graphs,
        # The id is the last thing in the file.
        "fingerprint.pb": lambda path: _fingerprint(export).uuid,
        "variables/variables.index": lambda path: _has_hash(path, _fingerprint(export)),
        "variables/variables.data-*": _has_every_tensor,
        "assets.extra/columns.json": lambda path: json.loads(path.read_bytes()),
        "assets.extra/tf_serving_warmup_requests": _has_every_request,
    }
    for name, is_whole in checks.items():
        try:
            if not is_whole(export / name):
                return name
        except Exception:  # A damaged file can raise nearly anything.
            return name
    return None


def _fingerprint(export: Path) -> FingerprintDef:
    return FingerprintDef.FromString((export / "fingerprint.pb").read_bytes())


def _has_hash(index: Path, fingerprint: FingerprintDef) -> bool:
    found = tf.fingerprint([index.read_bytes()]).numpy().view("<u8").item()
    return fingerprint.checkpoint_hash in (found, 0)


def _has_every_tensor(data: Path) -> bool:
    """Reading a tensor verifies its checksum."""
    reader = tf.train.load_checkpoint(str(data.with_name("variables")))
    return all(reader.get_tensor(name) is not None for name in reader.get_variable_to_dtype_map())


def _has_every_request(path: Path) -> bool:
    return len(list(tf.data.TFRecordDataset(str(path)))) == len(WARM_UP_ROWS)
