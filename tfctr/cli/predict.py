"""`tfctr-predict`: scores a log with a trained model."""

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Sequence

from tfctr.cli.command import (
    add_scoring_arguments,
    find_run,
    importing_tensorflow,
    names,
    new_parser,
    run_command,
)
from tfctr.locations import local_path

_BATCHES_DURING_IMPORT = 28
EXAMPLES = """\
  tfctr-predict models/ctr new.csv --out scores.csv
  tfctr-predict models/ctr 'day/*.parquet' --keep request_id,ad --out scores.parquet
  tfctr-predict models/ctr few.csv --explain
"""


def main(argv: Sequence[str] | None = None) -> int:
    description = "Writes each row's click probability in the column ctr, in input order."
    parser = new_parser("tfctr-predict", description, EXAMPLES)
    add_scoring_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", help=".csv, .tsv or .parquet (default: CSV on standard output)")
    add("--keep", type=names, action="extend", default=[], metavar="A,B", help="columns to copy")
    add("--explain", action="store_true", help="add each column's effect on the logit of ctr")
    return run_command(parser, _predict, argv)


def _predict(arguments: argparse.Namespace) -> None:
    from tfctr.columns.values import MISFIT
    from tfctr.io.writer import ScoreWriter
    from tfctr.progress import Progress
    from tfctr.release.storage import load_record, load_run

    out = None if arguments.out is None else local_path(arguments.out)
    path = find_run(arguments)
    record = load_record(path)
    with importing_tensorflow():
        log = record.open(arguments.data, arguments.format, arguments.encoding)
        keep = list(dict.fromkeys(map(log.require, arguments.keep)))
        writer = ScoreWriter(out, log.files, record.inputs.score_names(arguments.explain))
        rest = log.batches(list(dict.fromkeys([*record.inputs.names_in(log), *keep])))
        batches = itertools.chain(iter([*itertools.islice(rest, _BATCHES_DURING_IMPORT)]), rest)
    trained = load_run(path, record, with_optimizer=False)
    from tfctr.evaluation.drift import Drift
    from tfctr.evaluation.explaining import Explainer

    explainer = Explainer(trained) if arguments.explain else None
    drift, columns = Drift(trained), record.inputs.columns
    number_ids = [c.name for c in columns if (c.kind, c.dtype) == ("categorical", "float64")]
    misfits: Counter[str] = Counter()
    rows = 0
    with writer, Progress(True).bar("scoring") as bar:
        for batch, block, encoded, scores in trained.score_batches(batches):
            writer.write(batch, keep, explainer.beside(scores, block) if explainer else scores)
            misfits += {name: int((block.numbers(name) == MISFIT).sum()) for name in number_ids}
            drift.add(block, encoded)
            rows += len(batch)
            bar.update(len(batch))
    target = f" into {arguments.out}" if arguments.out else ""
    lines = [f"Scored {rows:,} rows with version {record.metrics['version']}{target}."]
    lines += [f"Passed over {log.blank_rows:,} blank rows."] * bool(log.blank_rows)
    for name, count in misfits.items():
        lines.append(f"{count:,} ids in {name!r} don't fit its stored type and scored as unseen.")
    print("\n".join([*lines, *drift.warnings()]), file=sys.stderr)
