"""The flags of `tfctr-train`. Most are settings of the same name."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, get_args

from tfctr.cli.command import add_reading_flags, names, new_parser
from tfctr.config import Activation, ModelName, NumericEncoding, Pretraining, recipe_names

MODEL_NAMES = [name for name in get_args(ModelName) if name != "custom"]
EXAMPLES = """\
  tfctr-train --demo --out models/demo
  tfctr-train clicks.csv --label click --out models/ctr
  tfctr-train today.parquet --out models/ctr --warm-start
  tfctr-train clicks.csv --label click --compare fm,fnn,deepfm

exit status: 0 done, 2 bad input or usage, 3 trained but not published, 1 anything else
"""


def train_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "tfctr-train",
        "Trains a click-through-rate model on a click log and publishes it for TF Serving.\n"
        "Whatever you leave unset is inferred, or chosen on validation rows.",
        EXAMPLES,
    )
    parser.usage = "%(prog)s FILE... --out FOLDER [options]"
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("data", nargs="*", metavar="FILE", help="the log: files, globs or folders")
    add("--out", metavar="FOLDER", default=None, help="the model folder; each run adds a version")
    add("--demo", action="store_true", default=False, help="train on a built-in synthetic log")
    add("--quiet", action="store_true", default=False, help="show no progress")
    recipes = ", ".join(recipe_names())
    add("--config", metavar="FILE", default=None, help=f"settings in TOML, or one of: {recipes}")
    _add_data(parser)
    _add_columns(parser.add_argument_group("columns").add_argument)
    _add_model(parser.add_argument_group("model").add_argument)
    _add_training(parser.add_argument_group("training").add_argument)
    _add_versions(parser)
    return parser


def _add_data(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    add = group.add_argument
    add("--label", action="append", metavar="COL", help="clicks (default: label); repeat for more")
    add("--impressions", metavar="COL", help="labels are counts, or rates, out of this many")
    add("--valid", action="append", metavar="FILE", help="rows to choose on (default: a tenth)")
    add("--test", action="append", metavar="FILE", help="rows to report on, and for the gate")
    add("--join", action="append", metavar="FILE[:KEY]", help="a side table, such as of the ads")
    add("--time", metavar="COL", help="the timestamp; the latest rows validate")
    add("--refresh-every", metavar="SPAN", help="how long a version serves, as in 1h (default: 1d)")
    add("--weight", metavar="COL", help="each row's weight")
    add("--group", metavar="COL", help="also report AUC within this column's groups")
    add("--position", metavar="COL", help="the slot shown: learned as a bias, not served")
    add("--negative-rate", type=float, metavar="R", help="train on this share of the non-clicks")
    add("--presampled-negatives", type=float, metavar="R", help="the log kept this share of them")
    add_reading_flags(group)


def _add_columns(add: Callable[..., Any]) -> None:
    listed = {"type": names, "action": "extend", "metavar": "A,B"}
    add("--categorical", **listed, help="ids")
    add("--numeric", **listed, help="quantities")
    add("--text", **listed, help="ids served as strings, even if all are digits")
    add("--ignore", **listed, help="leave these out")
    add("--add", **listed, help="with --warm-start: take these new columns into the model")
    add("--multi", **_pairs("COL:SEP", str), help="a list of ids, such as 'genres:|'")
    add("--sequence", **_pairs("COL:ID", str), help="a history of the ids in another column")
    add("--words", **listed, help="free text, such as a query or a title")
    add("--vector", **listed, help="lists of floats of one length")
    add("--max-tokens", type=int, metavar="N", help="a longer list keeps its ends (default: 50)")
    add("--hash", **_pairs("COL:N", int), help="hash the ids into N rows")
    add("--cross", **_pairs("A:B", str), help="add a field for each pair of values")
    add("--min-count", type=int, metavar="N", help="rarer ids share a row (default: 2)")
    add("--max-ids", type=int, metavar="N", help="cap on the vocabulary (default: 10,000,000)")
    add("--numeric-encoding", choices=get_args(NumericEncoding))


def _add_model(add: Callable[..., Any]) -> None:
    add("--model", choices=MODEL_NAMES, help="(default: deepfm)")
    add("--pretrain", choices=get_args(Pretraining), help="how an FNN or an SNN starts")
    add("--embedding-dim", type=int, metavar="K", help="the length of each id's vector")
    add("--hidden", type=_widths, metavar="N,N", help="the hidden layers")
    add("--activation", choices=get_args(Activation))
    add("--dropout", type=float, metavar="RATE")
    add("--batch-norm", action=argparse.BooleanOptionalAction)
    add("--l2", type=float, help="adds L2/2 times the table's sum of squares to the mean loss")


def _add_training(add: Callable[..., Any]) -> None:
    add(
        "--no-search",
        dest="search",
        action="store_false",
        help="train one plain model, not a blend",
    )
    add("--epochs", type=int, metavar="N", help="at most this many")
    add("--fm-epochs", type=int, metavar="N", help="likewise for an FNN's first phase")
    add("--patience", type=int, metavar="N", help="stop after N validations without gain")
    add("--batch-size", type=int, metavar="ROWS")
    add("--learning-rate", type=float, metavar="RATE")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--cache-dir", metavar="FOLDER", help="for temporary rows (default: the system's)")
    add("--tensorboard", metavar="FOLDER", help="write TensorBoard logs there")


def _add_versions(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("versions")
    switch: dict[str, Any] = {"action": "store_true", "default": False}
    number: dict[str, Any] = {"type": int, "metavar": "N", "default": None}
    group.add_argument("--force", **switch, help="publish even if the gate objects")
    group.add_argument(
        "--relearn", action="store_true", help="learn refused or withdrawn files too"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--warm-start", **switch, help="go on from the published version, if there is one")
    add("--rollback", **switch, help="withdraw the newest version, deleting nothing")
    add("--publish", **number, help="publish run N, which was refused or withdrawn")
    add("--prune", **number, help="delete all that is older than the newest N versions")
    add("--compare", type=names, default=None, metavar="A,B", help="compare models, or 'all'")


def _widths(text: str) -> list[int]:
    try:
        return [int(width) for width in names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected widths like 400,400, not {text!r}") from None


def _pairs(form: str, second_type: type) -> dict[str, Any]:
    def parse(text: str) -> Sequence[tuple[str, Any]]:
        # A list's separator may itself be a comma or a colon.
        is_separator = form.endswith("SEP")
        pairs = []
        for item in [text] if is_separator else names(text):
            first, _, second = item.partition(":") if is_separator else item.rpartition(":")
            if not first or not second or (second_type is int and not second.isdecimal()):
                raise argparse.ArgumentTypeError(f"expected {form}, not {item!r}")
            pairs.append((first, second_type(second)))
        return pairs

    return {"type": parse, "action": "extend", "metavar": form}
