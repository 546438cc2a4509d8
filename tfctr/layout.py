"""What a model needs to know of the encoding: its fields and the size of the one table."""

import dataclasses
from collections.abc import Mapping, Sequence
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
        lists = (tuple(layout[name]) for name in ("scaled_widths", "dense"))
        return cls(tuple(layout["fields"]), layout["table_rows"], *lists)

    @property
    def scaled_slots(self) -> int:
        return sum(self.scaled_widths)

    @property
    def slots(self) -> int:
        return self.scaled_slots + len(self.fields) - len(self.scaled_widths)

    @property
    def widths(self) -> tuple[int, ...]:
        """Each field's slots."""
        return self.scaled_widths + (1,) * (len(self.fields) - len(self.scaled_widths))

    @property
    def value_count(self) -> int:
        return self.scaled_slots + len(self.dense)

    def slots_of(self, field: str) -> slice:
        """Where a field stands in `ids`."""
        if field not in self.fields:
            raise ValueError(f"There is no field {field!r}. Choose from: {', '.join(self.fields)}.")
        widths, position = self.widths, self.fields.index(field)
        return slice(sum(widths[:position]), sum(widths[: position + 1]))

    def scales_of(self, field: str, inputs: Mapping[str, Any]) -> Any:
        """What multiplies each slot of a list or a number, (batch, width). Padding has 0."""
        if (slots := self.slots_of(field)).stop > self.scaled_slots:
            raise ValueError(f"{field!r} is a single id, which has no scales.")
        return inputs["values"][:, slots]

    def runs(self, fields: Sequence[str] | None = None) -> list[tuple[slice, tuple[int, ...]]]:
        """The slots of these fields, or of all, in stretches. A scaled one has its widths."""
        if fields:
            widths = {f: (w,) for f, w in zip(self.fields, self.scaled_widths, strict=False)}
            return [(self.slots_of(field), widths.get(field, ())) for field in fields]
        scaled = [(slice(0, self.scaled_slots), self.scaled_widths)] if self.scaled_widths else []
        rest = [(slice(self.scaled_slots, self.slots), ())]
        return scaled if 0 < self.scaled_slots == self.slots else [*scaled, *rest]
