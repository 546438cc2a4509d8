"""Reads timestamps as seconds since 1970, UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.io.numbers import matches
from tfctr.schema import TimeFormat

_CLOCK = r"([T ]\d\d?:\d\d(:\d\d([.,]\d+)?)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?)?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:({'|'.join(_MONTHS)})[a-z]{{0,6}})"
# Each way to write a day that has only one reading, and how to put it in ISO order.
_DAYS = {
    r"(\d{4})-(\d\d?)-(\d\d?)": r"\1-\2-\3",
    r"(\d{4})/(\d\d?)/(\d\d?)": r"\1-\2-\3",
    r"(\d\d)\.(\d\d)\.(\d{4})": r"\3-\2-\1",
    rf"(\d\d?)[ -]{_MONTH}[ -](\d{{4}})": r"\3-\2-\1",
    rf"{_MONTH} (\d\d?),? (\d{{4}})": r"\3-\1-\2",
}
_DATE = f"^({'|'.join(_DAYS)}){_CLOCK}$"
# Dates such as 3/4/25, whose text alone may not say what stands first.
LOOSE_DATE = r"^(\d\d?)[/-](\d\d?)[/-](\d{4}|\d\d)($|[T, ])"
DATE_ORDERS: dict[TimeFormat, str] = {
    "month first": r"\3-\1-\2\4",
    "day first": r"\3-\2-\1\4",
    "year first": r"\1-\2-\3\4",
}
_HALF_DAY = r"(?i),? (0?\d|1[0-2])(:\d\d[\d:.]*)[ \x{202f}]?[ap]m\b"

_TICKS: dict[TimeFormat, float] = {
    "seconds": 1.0,
    "milliseconds": 1e3,
    "microseconds": 1e6,
    "nanoseconds": 1e9,
}
# 1e11 is the year 5138 in seconds and 1973 in milliseconds, so size alone tells the unit.
_LATEST = 1e11
# What logs write for a time that has not come.
NEVER = (0, -1)


def parse_dates(cells: pa.Array, time_format: TimeFormat = "") -> np.ndarray:
    """Seconds for each date or timestamp, and NaN for other cells. No zone means UTC."""
    if pa.types.is_timestamp(cells.type):
        return _since_1970(cells.to_numpy(zero_copy_only=False))
    seconds = np.full(len(cells), np.nan)
    if not pa.types.is_string(cells.type):
        return seconds
    dated = matches(cells, _DATE)
    if dated.any():
        dates = cells.filter(dated)
        zoned = matches(dates, r":.*(Z|[+-][\d:]+)$")
        parsed = np.empty(len(dates))
        parsed[zoned] = _to_seconds(dates.filter(zoned), "UTC")
        parsed[~zoned] = _to_seconds(dates.filter(~zoned), None)
        seconds[dated] = parsed
    if dated.all():
        return seconds
    if (halves := matches(cells, _HALF_DAY)).any():
        text = cells.filter(halves)
        mornings = _rewrite(text, (_HALF_DAY, r" \1\2"), (" 12:", " 0:"))
        seconds[halves] = parse_dates(mornings, time_format) + 43_200 * matches(text, "(?i)pm")
    if time_format in DATE_ORDERS and (loose := matches(cells, LOOSE_DATE) & ~halves).any():
        seconds[loose] = parse_dates(_in_iso_order(cells.filter(loose), time_format))
    return seconds


def _in_iso_order(dates: pa.StringArray, order: TimeFormat) -> pa.StringArray:
    centuries = (r"^(69|[789]\d)-", r"19\1-"), (r"^(\d\d)-", r"20\1-")
    padding = r"([- ])(\d)\b", r"\10\2"
    return _rewrite(dates, (LOOSE_DATE, DATE_ORDERS[order]), *centuries, (", ", " "), padding)


def _rewrite(text: pa.StringArray, *rules: tuple[str, str]) -> pa.StringArray:
    for written, plain in rules:
        text = pc.replace_substring_regex(text, written, plain)
    return text


def _to_seconds(dates: pa.StringArray, zone: str | None) -> np.ndarray:
    try:
        instants = dates.cast(pa.timestamp("us", zone)).to_numpy()
    except pa.ArrowInvalid:
        # Arrow is quick but strict, and does not say which of the values it refused.
        import pandas as pd

        dates = _rewrite(
            dates,
            *((f"^{day}", ordered) for day, ordered in _DAYS.items()),
            *((f"(?i)-{name}-", f"-{number}-") for number, name in enumerate(_MONTHS, 1)),
            (r"[.,](\d{1,6})\d*", r".\1"),
            (" ?(UTC|GMT)$", ""),
        )
        parsed = pd.to_datetime(dates.to_pylist(), format="ISO8601", utc=True, errors="coerce")
        instants = parsed.tz_localize(None).to_numpy()
    return _since_1970(instants)


def _since_1970(instants: np.ndarray) -> np.ndarray:
    return (instants.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def numbers_to_seconds(numbers: np.ndarray, time_format: TimeFormat) -> np.ndarray:
    """Seconds for each number written in this format, and NaN for those that cannot be."""
    if time_format == "YYMMDDHH":
        return _from_hour_stamps(numbers)
    if time_format not in _TICKS:
        return np.full(len(numbers), np.nan)
    seconds = numbers / _TICKS[time_format]
    # A number in another unit is refused, unless it means "never".
    earliest = -_LATEST if time_format == "seconds" else _LATEST / 1e3
    fits = ((seconds >= earliest) & (seconds < _LATEST)) | np.isin(numbers, NEVER)
    return np.where(fits, seconds, np.nan)


def as_text(seconds: float) -> str:
    return f"{np.datetime64(int(seconds // 60), 'm')} UTC".replace("T", " ", 1)


def request_seconds(numbers: np.ndarray, time_format: TimeFormat) -> np.ndarray:
    """Like `numbers_to_seconds`, but also takes seconds where they can be nothing else."""
    seconds = numbers_to_seconds(numbers, time_format)
    if not np.isnan(seconds).any():
        return seconds
    # From 1973 on, seconds are longer than YYMMDDHH and shorter than any finer unit.
    fits = numbers >= _LATEST / 1e3
    if not time_format or time_format in DATE_ORDERS:
        is_date = is_calendar_number(numbers) | is_spreadsheet_day(numbers)
        fits |= ~is_date & np.isnan(_from_hour_stamps(numbers))
    return np.where(np.isnan(seconds) & fits & (abs(numbers) < _LATEST), numbers, seconds)


def epoch_format(largest: float) -> TimeFormat:
    """The unit of epoch numbers up to this size."""
    return next((name for name, ticks in _TICKS.items() if largest / ticks < _LATEST), "seconds")


def are_likely_epochs(lowest: float, highest: float) -> bool:
    """Whether numbers in this range, all in one unit, are times from 1990 to 2099."""
    ticks = _TICKS[epoch_format(highest)]
    return 631_152_000 <= lowest / ticks <= highest / ticks < 4_102_444_800


def is_calendar_number(numbers: np.ndarray) -> np.ndarray:
    """Marks numbers shaped like YYYYMMDD, YYYYMMDDHH and so on, which are not epoch times."""
    found = np.zeros(len(numbers), bool)
    with np.errstate(invalid="ignore"):
        for clock_digits in (0, 2, 4, 6):
            day = numbers // 10**clock_digits
            year, month = day // 10**4, day // 100 % 100
            in_range = (year >= 1990) & (year < 2100) & (month >= 1) & (month <= 12)
            found |= in_range & (day % 100 >= 1) & (day % 100 <= 31)
    return found


def is_spreadsheet_day(numbers: np.ndarray) -> np.ndarray:
    """Marks what a spreadsheet stores for dates from 2000 to 2049: days since 1900."""
    return (numbers >= 36_526) & (numbers < 54_789)


def _from_hour_stamps(numbers: np.ndarray) -> np.ndarray:
    fits = (numbers >= 0) & (numbers < 1e8) & (numbers == np.floor(numbers))
    stamps = np.where(fits, numbers, 0).astype(np.int64)
    year, month, day, hour = (stamps // 100**place % 100 for place in (3, 2, 1, 0))
    months = np.datetime64("2000-01") + (year * 12 + month - 1).astype("timedelta64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    fits &= (month >= 1) & (month <= 12) & (hour < 24) & (days.astype("datetime64[M]") == months)
    return np.where(fits, days.astype(np.int64) * 86400.0 + hour * 3600, np.nan)
