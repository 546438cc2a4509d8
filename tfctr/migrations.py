"""Brings what an earlier tfctr stored up to today's format, as it is read. Files never change.

Only this module, and its twin for `.keras` files among the layers, know the old forms.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow.parquet as pq

from tfctr.config import Config, read_settings
from tfctr.dataset.blocks import Block
from tfctr.dataset.history import Period
from tfctr.dataset.overview import first_day, summarize_columns
from tfctr.errors import InputError
from tfctr.io.arrays import load_arrays
from tfctr.schema import Column

FORMAT_VERSION = 2

Document = dict[str, Any]


def write(path: Path, document: Document) -> None:
    path.write_bytes(to_json({"format_version": FORMAT_VERSION} | document))


def read(path: Path) -> Document:
    """A stored JSON file in today's form."""
    document = msgspec.json.decode(path.read_bytes())
    version = document.pop("format_version", 1)
    require_known(version, path)
    for steps in _MIGRATIONS[version - 1 :]:
        document = steps[path.name](document, path.parent) if path.name in steps else document
    return document


def read_results(path: Path) -> Document:
    """metrics.json, which is for users and names no format."""
    results = msgspec.json.decode(path.read_bytes())
    for column in results["columns"]:
        column["fields"] = column.pop("encoding", column.get("fields"))
    return {"members": [], "labels": {}, "histories": {}} | results


def read_held_out(path: Path) -> Block:
    table = pq.read_table(path)
    return Block.of_table(
        table.rename_columns(["clicks" if n == "labels" else n for n in table.column_names])
    )


def require_known(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this tfctr reads up to {FORMAT_VERSION}. "
            "Upgrade tfctr."
        )


def to_json(value: Any) -> bytes:
    """Strict JSON: NaN becomes null."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def _fields_1(document: Document, folder: Path) -> Document:
    """One description served every kind, and a vocabulary had its field's name."""
    for field in document["fields"]:
        kind = field.pop("encoding")
        field["kind"] = "time" if "part" in field else kind
        field["knots"] = field.get("edges")
        field["vocabulary"] = field["name"] * (field["name"] in document["vocabularies"])
    return document | {"clock": "", "borrowed": [], "heads": [{}]} | _rates_1(document, folder)


def _rates_1(document: Document, folder: Path) -> Document:
    """A click rate was a vocabulary, and is a statistic. `arrays` stands in for their file."""
    fields = {field["name"]: field for field in document["fields"]}
    stored = load_arrays(folder / "vocabularies.npz")
    vocabularies, statistics = {}, {}
    for at, name in enumerate(document["vocabularies"]):
        own = {part: stored[f"{at}.{part}"] for part in ("keys", "counts", "last_seen", "rows")}
        if (field := fields[name])["kind"] != "rate":
            vocabularies[name] = own
            continue
        parts = [fields[source] for source in field["sources"]]
        sources = [part["sources"][0] for part in parts]
        field |= {"parts": parts, "sources": sources, "statistic": name, "vocabulary": ""}
        stamps = (own["last_seen"] - document["generation"]) * 86_400.0
        # Format 1's counts never faded. They are raised now by the factor that fading will take
        # from them.
        counts = np.stack([own["counts"], stored[f"{at}.clicks"]], axis=1)[:, None]
        counts = counts * np.exp2(-stamps / 604_800)[:, None, None] * np.array([[0], [1]])
        keys = (own["keys"] >> 32) * 0x2545F4914F6CDD1D
        keys += (own["keys"] & 0xFFFFFFFF) * 0x5851F42D4C957F2D
        statistics[name] = {"keys": keys, "counts": counts, "stamps": stamps, "firsts": stamps}
        statistics[name] |= {"totals": counts.sum(axis=0), "as_of": np.array(0.0)}
    each = enumerate([*vocabularies.values(), *statistics.values()])
    arrays = {f"{at}.{part}": array for at, own in each for part, array in own.items()}
    return {"vocabularies": [*vocabularies], "statistics": [*statistics], "arrays": arrays}


def _facts_1(facts: Document, state: Path) -> Document:
    """They were flat, and knew nothing of the day's rows but those held out."""
    config = Config().updated(**read_settings(state.parent / "config.toml"))
    results = read_results(state.parent / "metrics.json")
    rows = read_held_out(state / "held_out.parquet")
    rows = rows.with_labels(rows.labels.of_all_traffic(config))
    summaries = summarize_columns(rows, msgspec.convert(facts["columns"], list[Column]))
    for name, summary in summaries.items():
        summary.missing = facts["missing"][name]
    day = first_day(rows.labels, summaries, facts["unseen"], Period(facts["sources"]))
    gate = results.get("gate", {})
    was_refused = gate.get("objections") and not gate["forced"]
    return {
        "inputs": {key: facts[key] for key in ("columns", "time_column")}
        | {"left_out": results["left_out"]},
        "calibrations": {
            "served": facts["calibration"],
            "halves": facts["half_calibrations"],
            "position_biases": facts["position_biases"],
        },
        "baseline": {key: facts[key] for key in ("missing", "unseen")},
        "lineage": {key: facts[key] for key in ("sources", "consumed", "validation_digests")}
        | {
            "day": msgspec.to_builtins(day),
            "at_fault": facts["sources"] if was_refused and gate["candidate"] else [],
            # A rollback left no mark, but nothing else took a sound run out of serving/.
            "withdrawn": not was_refused and (state.parent / "export").exists(),
        },
    }


# For each format in turn, what takes each of its files to the next.
_MIGRATIONS: list[dict[str, Callable[[Document, Path], Document]]] = [
    {"fields.json": _fields_1, "facts.json": _facts_1},
]
