"""What a model needs to know of the encoding: its fields and the size of the one table."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Layout:
    """Describes a model's inputs, `{"ids": int32 [batch, slots], "values": float32 [batch, n]}`.

    `ids` holds row numbers of the table. Most fields have one slot. The first fields are scaled:
    each is the sum of its slots' rows, times the numbers at the same positions in `values`.
    After those numbers, `values` holds the dense features.

    Attributes:
        fields: The name of each field that has an embedding.
        table_rows: Rows in the table that all fields share.
        scaled_widths: Slots of each of the first fields.
        dense: The name of each number that bypasses the table.
    """

    fields: tuple[str, ...]
    table_rows: int
    scaled_widths: tuple[int, ...] = ()
    dense: tuple[str, ...] = ()

    @classmethod
    def of(cls, layout: "Layout | Mapping[str, Any]") -> "Layout":
        """Accepts a layout, or the dictionary that a Keras config holds."""
        if isinstance(layout, Layout):
            return layout
        return cls(
            tuple(layout["fields"]),
            layout["table_rows"],
            tuple(layout["scaled_widths"]),
            tuple(layout["dense"]),
        )

    @property
    def scaled_slots(self) -> int:
        return sum(self.scaled_widths)

    @property
    def slots(self) -> int:
        return self.scaled_slots + len(self.fields) - len(self.scaled_widths)

    @property
    def value_count(self) -> int:
        return self.scaled_slots + len(self.dense)

    def slots_of(self, field: str) -> slice:
        """Where a field stands in `ids`."""
        widths = self.scaled_widths + (1,) * (len(self.fields) - len(self.scaled_widths))
        position = self.fields.index(field)
        return slice(sum(widths[:position]), sum(widths[: position + 1]))
