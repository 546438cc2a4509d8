"""Spells numbers so that TF Serving's JSON parser reads them exactly, wherever it can.

It rounds a number's digits to a float64 and then scales that by a power of ten, so it misreads
about one in ten 17-digit numbers. Another count of digits rounds another way.
"""

import functools
import math

import numpy as np
import pyarrow as pa
import rapidjson

from tfctr.client.protocol import JSON_NUMBERS
from tfctr.io.typed import join_runs

_parse = rapidjson.Decoder(number_mode=JSON_NUMBERS)


def exact_in_json(numbers: list) -> list:
    """The same numbers, for `rapidjson.dumps`. Whole ones lose their `.0`."""
    plain = [
        int(number) if number % 1 == 0 and abs(number) < 2**53 else number for number in numbers
    ]
    read = _parse(rapidjson.dumps(plain))
    if read == plain:
        return plain
    return [
        rapidjson.RawJSON(_spelling(number)) if math.isfinite(number) and seen != number else number
        for number, seen in zip(plain, read, strict=True)
    ]


def matrix_in_json(matrix: np.ndarray) -> rapidjson.RawJSON:
    """Arrow writes each float32's shortest digits, in half the room and a fraction of the time."""
    numbers = pa.array(matrix.ravel()).cast(pa.string())
    rows = join_runs(numbers, np.full(len(matrix), matrix.shape[1]), ",").to_pylist()
    text = f"[[{'],['.join(rows)}]]"
    return rapidjson.RawJSON(text.replace("nan", "NaN").replace("inf", "Infinity"))


@functools.lru_cache(maxsize=2**14)
def _spelling(number: float) -> str:
    """Text that this parser, and an exact one too, reads as the number."""
    sign = "-" if number < 0 else ""
    for decimals in range(16, 300):
        digits, exponent = f"{abs(number):.{decimals}e}".replace(".", "").split("e")
        for nudge in (0, -0.4, 0.4):
            shifted = int(digits) + round(nudge * (math.ulp(number) / abs(number)) * int(digits))
            text = f"{sign}{shifted}e{int(exponent) - decimals}"
            if _parse(text) == number == float(text):
                return text
    return repr(number)
