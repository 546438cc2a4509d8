"""TFRecord files of `tf.Example`. Only this format needs TensorFlow."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.errors import InputError
from tfctr.io.cells import Batch
from tfctr.io.part import Options, Part, check_width
from tfctr.io.paths import split_suffixes
from tfctr.io.remote import Location, as_local_file
from tfctr.io.streams import damaged, first_bytes

_CHUNK_ROWS = 8192
_BUFFER_BYTES = 2**20
_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


class TFRecordFile(Part):
    """Each feature is a column: missing, one value or a list."""

    omits_missing = True

    def __init__(self, path: Location, options: Options) -> None:
        self._path = path
        if not first_bytes(path, 1):
            raise InputError(f"{path} is empty. Check how it was written.")
        dtypes: dict[str, str | None] = {}
        # A feature may first appear in the last record.
        for start, records in self._chunks():
            for number, record in enumerate(records.numpy(), start):
                features = self._features(record, number)
                for key in sorted(key for key in features if not dtypes.get(key)):
                    dtypes[key] = _DTYPES.get(features[key].WhichOneof("kind"))
            check_width(str(path), len(dtypes))
            if options.satisfied_by(filter(dtypes.get, dtypes)):
                break
        super().__init__(str(path), list(dtypes))
        self._stored = dict(zip(self.columns, dtypes.items(), strict=True))

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        import tensorflow as tf

        stored = {name: self._stored[name] for name in names}
        wanted = {
            key: tf.io.RaggedFeature(tf.as_dtype(dtype or "string"))
            for key, dtype in stored.values()
        }
        for start, records in self._chunks():
            try:
                parsed = tf.io.parse_example(records, wanted) if wanted else {}
            except tf.errors.InvalidArgumentError as error:
                raise InputError(
                    f"{self.name}, at or after row {start}: {_reason(error)} "
                    "Write tf.Example records that give each feature one type."
                ) from None
            columns = {name: _to_lists(parsed[key]) for name, (key, _) in stored.items()}
            yield self._batch(columns, np.arange(start, start + len(records)))

    def _features(self, record: bytes, number: int) -> Any:
        import tensorflow as tf
        from google.protobuf.message import DecodeError

        try:
            return tf.train.Example.FromString(record).features.feature
        except DecodeError:
            raise InputError(
                f"{self._path}, row {number} is not a tf.Example. Write one in each record."
            ) from None

    def _chunks(self) -> Iterator[tuple[int, Any]]:
        import tensorflow as tf

        _, compression = split_suffixes(self._path)
        if compression not in ("", "gzip"):
            raise InputError(f"{self._path}: TFRecords must be plain or gzip. Unpack it first.")
        start = 1
        try:
            with as_local_file(self._path) as path:
                dataset = tf.data.TFRecordDataset(str(path), compression.upper(), _BUFFER_BYTES)
                for records in dataset.batch(_CHUNK_ROWS):
                    yield start, records
                    start += len(records)
        except tf.errors.OpError as error:
            raise damaged(self._path, _reason(error)) from None


def _reason(error: Any) -> str:
    """TensorFlow's message without the names of its operations."""
    return " ".join(error.message.rpartition("}} ")[2].partition("[Op:")[0].split())[:200]


def _to_lists(ragged: Any) -> pa.Array:
    values = ragged.values.numpy()
    items = pa.array(values, pa.binary() if values.dtype == object else None)
    offsets = ragged.row_splits.numpy()
    if (lengths := np.diff(offsets)).max() <= 1:
        return items.take(pa.array(offsets[:-1], mask=lengths == 0))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), items)
