"""Fields: what each column becomes, and which rows of the table it owns."""

from collections.abc import Sequence
from typing import Literal, get_args

import msgspec

from tfctr.layout import Layout

FieldEncoding = Literal["list", "smooth", "value", "id", "bucket", "cross", "rate", "dense"]
TimePart = Literal["", "hour", "weekday", "day"]

# The order of a model's inputs.
ENCODINGS = get_args(FieldEncoding)
SCALED = ("list", "smooth", "value")
PAIRED = ("cross", "rate")


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    """One field. Rows that a vocabulary gives to single ids are not described here.

    Attributes:
        sources: Its column or, for a cross or a rate, the fields that it joins.
        first_row: Where its own block of the table starts.
        rows: The block's size: buckets and then a row for missing, or the rows that rare ids share.
        width: How many slots it takes.
        edges: Upper ends of buckets, or the knots between which `smooth` interpolates.
        part: What it takes from a timestamp.
        log: Whether a number x first becomes sign(x) * log(1 + |x|).
        center: Subtracted from a number; for a rate, the logit of the log's click rate.
        scale: Divides a number, or a token's value.
    """

    name: str
    encoding: FieldEncoding
    sources: tuple[str, ...]
    first_row: int = 0
    rows: int = 1
    width: int = 1
    edges: tuple[float, ...] = ()
    part: TimePart = ""
    log: bool = False
    center: float = 0.0
    scale: float = 1.0


def in_input_order(fields: Sequence[Field]) -> list[Field]:
    return sorted(fields, key=lambda field: (ENCODINGS.index(field.encoding), bool(field.part)))


def layout_of(fields: Sequence[Field], table_rows: int) -> Layout:
    return Layout(
        fields=tuple(field.name for field in fields if field.encoding != "dense"),
        table_rows=max(table_rows, 1),
        scaled_widths=tuple(field.width for field in fields if field.encoding in SCALED),
        dense=tuple(field.name for field in fields if field.encoding == "dense"),
    )


def unused_name(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "'"
    return name
