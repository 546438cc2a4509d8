"""`tfctr-evaluate`: measures a trained model on labelled rows."""

import argparse
from collections.abc import Sequence

from tfctr.cli.command import (
    add_scoring_arguments,
    find_run,
    import_tensorflow,
    new_parser,
    run_command,
)

EXAMPLES = """\
  tfctr-evaluate models/ctr today.csv
  tfctr-evaluate models/ctr today.csv --by device --json
"""


def main(argv: Sequence[str] | None = None) -> int:
    description = "Prints a model's metrics on labelled rows, and how each column has drifted."
    parser = new_parser("tfctr-evaluate", description, EXAMPLES)
    add_scoring_arguments(parser)
    add = parser.add_argument
    add("--by", metavar="COL", help="also show calibration for each value of this column")
    add("--json", action="store_true", help="print JSON, for monitoring")
    overrides = parser.add_argument_group("as in training, unless given").add_argument
    overrides("--label", action="append", metavar="COL")
    overrides("--impressions", metavar="COL")
    overrides("--weight", metavar="COL")
    overrides("--group", metavar="COL")
    overrides("--presampled-negatives", type=float, metavar="R", help="1 for a log that has all")
    return run_command(parser, _evaluate, argv)


def _evaluate(arguments: argparse.Namespace) -> None:
    path = find_run(arguments)
    import_tensorflow()
    from tfctr.evaluation.report.text import evaluation_text
    from tfctr.migrations import to_json
    from tfctr.release.storage import load_run
    from tfctr.run import Run

    run = Run(load_run(path, with_optimizer=False))
    names = (
        "format",
        "encoding",
        "label",
        "impressions",
        "weight",
        "group",
        "presampled_negatives",
    )
    settings = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    result = {"version": run.metrics["version"]}
    result |= run.evaluate(arguments.data, arguments.by, **settings)
    print(to_json(result).decode().rstrip() if arguments.json else evaluation_text(result))
