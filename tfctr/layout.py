"""What a model needs to know of the encoding: its fields and the size of the one table."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec


@dataclasses.dataclass(frozen=True)
class Layout:
    """Describes a model's inputs, `{"ids": int32 [batch, slots], "values": float32 [batch, n]}`.

    `ids` holds row numbers of the table. Most fields have one slot. The first fields are scaled:
    each is the sum of its slots' rows, times the numbers at the same positions in `values`.
    After those numbers, `values` holds the dense features, and then the vectors.

    Attributes:
        fields: The name of each field that has an embedding.
        table_rows: Rows in the table that all fields share.
        scaled_widths: Slots of each of the first fields.
        dense: The name of each number that bypasses the table.
        candidates: The very first fields are histories. For each, the field whose rows it reads.
        vectors: The last fields have no slots, but a number for each row of a block. For each,
            that block's first row and size.
        heads: How many labels there are. A model gives a logit for each.
    """

    fields: tuple[str, ...]
    table_rows: int
    scaled_widths: tuple[int, ...] = ()
    dense: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()
    vectors: tuple[tuple[int, int], ...] = ()
    heads: int = 1

    @classmethod
    def of(cls, layout: Layout | Mapping[str, Any]) -> Layout:
        """Accepts a layout, or the dictionary that a Keras config holds."""
        if isinstance(layout, Layout):
            return layout
        return msgspec.convert(layout, cls)

    @property
    def plain(self) -> Layout:
        """Without histories and vectors. Its slots follow the `history_slots`."""
        first, stop = len(self.candidates), len(self.fields) - len(self.vectors)
        return Layout(self.fields[first:stop], self.table_rows, self.scaled_widths[first:])

    @property
    def history_slots(self) -> int:
        return sum(self.scaled_widths[: len(self.candidates)])

    @property
    def scaled_slots(self) -> int:
        return sum(self.scaled_widths)

    @property
    def slots(self) -> int:
        return sum(self.widths)

    @property
    def widths(self) -> tuple[int, ...]:
        """Each field's slots."""
        single = len(self.fields) - len(self.scaled_widths) - len(self.vectors)
        return self.scaled_widths + (1,) * single + (0,) * len(self.vectors)

    @property
    def value_count(self) -> int:
        return self.scaled_slots + len(self.dense) + sum(size for _, size in self.vectors)

    def slots_of(self, field: str) -> slice:
        """Where a field stands in `ids`."""
        if field not in self.fields:
            raise ValueError(f"There is no field {field!r}. Choose from: {', '.join(self.fields)}.")
        widths, position = self.widths, self.fields.index(field)
        return slice(sum(widths[:position]), sum(widths[: position + 1]))

    def values_of(self, name: str) -> slice:
        """Where a field or a dense feature stands in `values`. A single id has no place there."""
        single = self.fields[len(self.scaled_widths) : len(self.fields) - len(self.vectors)]
        if name in single:
            return slice(0, 0)
        names = [field for field in self.fields if field not in single]
        names[len(self.scaled_widths) : len(self.scaled_widths)] = self.dense
        sizes = [*self.scaled_widths, *[1] * len(self.dense), *(size for _, size in self.vectors)]
        return slice(sum(sizes[: names.index(name)]), sum(sizes[: names.index(name) + 1]))

    def scales_of(self, field: str, inputs: Mapping[str, Any]) -> Any:
        """What multiplies each row of a list, a number or a vector, (batch, n). Padding has 0."""
        if self.slots_of(field).stop > self.scaled_slots and not self.values_of(field).stop:
            raise ValueError(f"{field!r} is a single id, which has no scales.")
        return inputs["values"][:, self.values_of(field)]

    def owner_of(self, field: str) -> int:
        """The number of the field whose rows this one reads."""
        owners = dict(zip(self.fields, self.candidates, strict=False))
        return self.fields.index(owners.get(field, field))

    def runs(self, fields: Sequence[str] | None = None) -> list[tuple[slice, tuple[int, ...]]]:
        """The slots of these fields, or of all, in stretches. A scaled one has its widths."""
        if fields:
            widths = {f: (w,) for f, w in zip(self.fields, self.scaled_widths, strict=False)}
            return [(self.slots_of(field), widths.get(field, ())) for field in fields]
        scaled = [(slice(0, self.scaled_slots), self.scaled_widths)] if self.scaled_widths else []
        rest = [(slice(self.scaled_slots, self.slots), ())]
        return scaled if 0 < self.scaled_slots == self.slots else [*scaled, *rest]
