"""tfctr beside DeepCTR, FuxiCTR and torch-rechub, each installed in its own environment."""

import dataclasses
import functools
import gzip
import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks import criteo_like
from benchmarks.harness import (
    Measured,
    own_task,
    parse_arguments,
    peer,
    print_table,
    table_files,
    tfctr,
    train,
)

PEERS = ("DeepCTR", "FuxiCTR", "torch-rechub")
WIDE = {"dim": 10, "hidden": [400] * 3, "batch": 4096}
SMALL = {"dim": 8, "hidden": [128] * 2, "batch": 4096}
SMALL_BATCH = SMALL | {"batch": 256}
COLUMNS = {"ids": criteo_like.IDS, "numbers": criteo_like.COUNTS}
_ROUNDS = 3
_STEPS_A_ROUND = 16
_OWN_ROWS = 2**18


def main() -> None:
    arguments = parse_arguments(__doc__, ("steps", "small", "command", "predict", "export", "demo"))
    work, parts = arguments.work, arguments.parts
    files = criteo_like.standard_files(work)
    if "steps" in parts:
        headings = (
            "Network",
            "tfctr",
            *PEERS,
            "× fastest",
            "float32 limit",
            "bfloat16 limit",
            "Keras fit",
            "10× table",
        )
        print_table("Training steps, in rows a second", headings, step_rows(work))
    headings = ("Network", "Library", "Seconds", "Peak GiB", "Test AUC")
    if "small" in parts and arguments.data:
        plain = unpacked(table_files(arguments.data, "criteo", work), work)
        print_table(
            "One epoch of the criteo sample", headings, command_rows(work, plain, SMALL_BATCH)
        )
    if "command" in parts:
        rows = (row for network in (WIDE, SMALL) for row in command_rows(work, files, network))
        print_table("One epoch of 2M raw rows, test scores and export", headings, rows)
    if "predict" in parts:
        print_table(
            "Scoring 2M raw rows (after `command`)", headings[1:4], predict_rows(work, files)
        )
    if "export" in parts:
        headings = ("Request", "tfctr", "DeepCTR", "Ratio", "No model")
        print_table("SavedModels, median ms (after `command`)", headings, export_rows(work, files))
    if "demo" in parts:
        print(f"\ntfctr-train --demo: {train(work / 'demo', '--demo')[0].seconds:.1f} s")
        print(f"tfctr-train --help: {tfctr('train', '--help').seconds:.2f} s")


def title(network: Mapping[str, Any]) -> str:
    hidden = network["hidden"]
    return f"k={network['dim']}, {hidden[0]}×{len(hidden)}, batch {network['batch']}"


def step_rows(work: Path) -> Iterator[list[str]]:
    steps = criteo_like.write_steps(work / "steps.npz", _OWN_ROWS)
    larger = criteo_like.write_steps(work / "steps-10x.npz", _OWN_ROWS, scale=10)
    for network in WIDE, SMALL, SMALL_BATCH:
        job = network | {"steps": steps, "rows": _STEPS_A_ROUND * network["batch"]}
        peers = [peer(name, work, "steps", **job).result for name in PEERS]
        own, *others = own_task(work, "steps", **job | {"rows": _OWN_ROWS, "larger": larger})
        rates = [f"{rate:,.0f}" for rate in (own, *peers, *others)]
        yield [title(network), *rates[:4], f"{own / max(peers):.1f}", *rates[4:]]


def unpacked(files: Mapping[str, Path], work: Path) -> dict[str, Path]:
    """FuxiCTR reads no compressed files."""
    plain = {part: work / f"small-{part}.csv" for part in files}
    for part, path in files.items():
        plain[part].write_bytes(gzip.decompress(path.read_bytes()))
    return plain


def in_turns(own: Callable[[], Measured], other: Callable[[str], Measured]) -> dict[str, Measured]:
    """Each library's median run. Taking turns evens out a noisy machine."""
    rivals = {"tfctr": own} | {name: functools.partial(other, name) for name in PEERS}
    runs = {name: [run()] for name, run in rivals.items()}
    fastest = min(runs[name][0].seconds for name in PEERS)
    for _, name in itertools.product(range(_ROUNDS - 1), rivals):
        # A peer that takes twice the fastest one's time is not worth repeating.
        if name == "tfctr" or runs[name][0].seconds < 2 * fastest:
            runs[name].append(rivals[name]())
    return {
        name: sorted(done, key=lambda m: m.seconds)[len(done) // 2] for name, done in runs.items()
    }


def costs(measured: Measured) -> list[str]:
    return [f"{measured.seconds:.1f}", f"{measured.peak_gib:.2f}"]


def command_rows(
    work: Path, files: Mapping[str, Path], network: Mapping[str, Any]
) -> Iterator[list[str]]:
    def own() -> Measured:
        measured, results = train(
            work / "speed", files["train"], "--valid", files["valid"], "--test", files["test"],
            "--no-search", "--epochs=1", f"--batch-size={network['batch']}",
            f"--embedding-dim={network['dim']}",
            f"--hidden={','.join(map(str, network['hidden']))}",
        )  # fmt: skip
        return dataclasses.replace(measured, output=json.dumps(results["test"]))

    runs = in_turns(own, lambda name: peer(name, work, "script", **files, **network, **COLUMNS))
    for name, measured in runs.items():
        yield [title(network), name, *costs(measured), f"{measured.result['auc']:.4f}"]


def predict_rows(work: Path, files: Mapping[str, Path]) -> Iterator[list[str]]:
    runs = in_turns(
        lambda: tfctr("predict", work / "speed", files["train"], "--out", work / "scores.csv"),
        lambda name: peer(name, work, "predict", **files, **SMALL, **COLUMNS),
    )
    return ([name, *costs(measured)] for name, measured in runs.items())


def export_rows(work: Path, files: Mapping[str, Path]) -> Iterator[list[str]]:
    sizes = dict(zip(criteo_like.IDS, criteo_like.SIZES, strict=True))
    shutil.rmtree(work / "DeepCTR/export", ignore_errors=True)
    peer("DeepCTR", work, "export", **SMALL, **COLUMNS, sizes=sizes)
    exports = [work / "speed/serving/1", work / "DeepCTR/export"]
    timed = own_task(work, "exports", exports=exports, test=files["test"], **COLUMNS)
    for request, (own, other, floor) in timed.items():
        yield [request, f"{own:.3f}", f"{other:.3f}", f"{other / own:.1f}", f"{floor:.3f}"]


if __name__ == "__main__":
    main()
