"""Plain views of logs and batches for the input tests."""

from tfctr.io import Log, open_log


def read(source, names=None, **options):
    """Every cell of these columns, as lists of text."""
    log = source if isinstance(source, Log) else open_log(source, **options)
    columns = {name: [] for name in names or log.columns}
    for batch in log.batches(list(columns)):
        for name, cells in batch.cells.items():
            columns[name] += cells.values.take(cells.codes).to_pylist()
    return columns


def batch_of(cells, name="x"):
    """One batch with one column."""
    (batch,) = open_log({name: cells}).batches([name])
    return batch
