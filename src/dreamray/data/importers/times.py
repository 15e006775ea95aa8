"""Dates and clock times as seconds, and where they run backwards."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dreamray.core.names import DAY

DATE_ORDERS = ("dmy", "mdy")
HOUR = 3600
# From here on, a plain number is taken for Unix time or the like, and never for a duration.
LEAST_UNIX_TIME = 1e7
# A day in hours, minutes, HHMM, seconds and HHMMSS.
_DAY_LENGTHS = (24, 1440, 2400, DAY, 240000)
# Dates without a year are put in this leap year, before any log's.
_NO_YEAR = 1972
_MONTHS = "jan feb mar|mär|mrz apr|avr|abr may|mai jun jul aug|ago sep oct|okt nov dec|dez|dic"
_CLOCK = (
    r"(?P<hour>\d+):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:[.,]\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:(?:utc|gmt)?(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?"
)
_DATE = r"(?P<first>m?\d+)[^\dm]+(?P<second>m?\d+)(?:[^\dm]+(?P<third>\d+))?"


def read_times(cells: pa.Array, order: str | None) -> np.ndarray:
    """`[rows, 2]` seconds, for the day first and for the month first. They are NaN where a cell is no such time."""
    cells = compute.if_else(compute.equal(cells, ""), None, cells)
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:16].cast(pa.timestamp("ns", zone))  # Failing is slow for each cell.
            return both_ways(cells.cast(pa.timestamp("ns", zone)).to_numpy(zero_copy_only=False))
    text = compute.replace_substring_regex(compute.utf8_lower(cells), r"^(\d{4})(\d\d)(\d\d)($|[t _-])", r"\1-\2-\3 ")
    text = compute.replace_substring_regex(text, r"(\d[t _])(\d\d)[-.]?(\d\d)[-.]?(\d\d)", r"\1\2:\3:\4")
    clock = compute.extract_regex(text, _CLOCK)
    hour, minute, second, zone_minute = (_field(clock, name) for name in ("hour", "minute", "second", "zone_minute"))
    for half, start in (("a", 0), ("p", 12)):
        hour = np.where(_has(compute.struct_field(clock, "half"), half), hour % 12 + start, hour)
    offset = np.nan_to_num(_field(clock, "zone"))
    offset = offset * HOUR + np.copysign(np.nan_to_num(zone_minute), offset) * 60
    seconds = hour * HOUR + minute * 60 + np.nan_to_num(second) - offset
    dates = compute.replace_substring_regex(text, _CLOCK, " ").fill_null("").dictionary_encode()
    days, has_date = (each[dates.indices.to_numpy()] for each in _days(dates.dictionary, order))
    return np.where(has_date[:, None], days * DAY + np.nan_to_num(seconds)[:, None], seconds[:, None])


def both_ways(values: np.ndarray) -> np.ndarray:
    """Numbers or numpy's times, in the form that `read_times` gives."""
    if values.dtype.kind in "Mm":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    return np.where(np.isinf(values), np.nan, values).astype(np.float64).reshape(-1, 1).repeat(len(DATE_ORDERS), axis=1)


def joined_times(parts: Sequence[tuple[np.ndarray, bool]]) -> tuple[np.ndarray, bool]:
    """One time from a column, or from a date's and a clock's. Each comes with whether it was spelled as a time."""
    if len(parts) == 1 or np.isnan(parts[1][0]).all():
        return parts[0]
    (date, date_is_spelled), (clock, is_spelled) = parts
    if np.isnan(date).all():
        return parts[1]
    if date_is_spelled and is_spelled:
        return date + clock, True
    # The unit of a plain number is unknown, so a day counts for more than any clock shows.
    return (date / DAY if date_is_spelled else date) * 1e6 + clock, False


def falls(before: np.ndarray, after: np.ndarray, is_spelled: np.ndarray) -> np.ndarray:
    """Where time runs backwards, other than at midnight or in the hour that the end of summer time repeats."""
    change = after - before
    if not (fell := change < 0).any():
        return fell
    usual = np.nanmedian(abs(change))
    is_repeated_hour = (before // HOUR == after // HOUR) & ((before // HOUR + 1) % 24 <= 4)
    is_repeated_hour &= change + HOUR <= max(HOUR / 2, 2 * usual)
    # A clock of 12 hours falls by nearly that much.
    is_new_day = (before < LEAST_UNIX_TIME) & (after >= -DAY) & (change < -11 * HOUR)
    is_new_day |= (before < (_NO_YEAR - 1968) * 365 * DAY) & (change < -330 * DAY)
    wraps = [
        (abs(before / day - 47 / 48) < 1.01 / 48) & (abs(after / day - 1 / 48) < 1.01 / 48) for day in _DAY_LENGTHS
    ]
    return fell & ~np.where(is_spelled, is_repeated_hour | is_new_day, np.any(wraps, axis=0))


def _days(text: pa.Array, order: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970 in each of the orders, and whether a cell holds a date at all."""
    text = compute.replace_substring_regex(text, r"(^|[^\pL])(mon|mo|mi|mittwoch)(day|tag)?\b", " ")
    for number, spellings in enumerate(_MONTHS.split(), 1):
        text = compute.replace_substring_regex(text, rf"({spellings})\pL*", f" m{number} ")
    date = compute.extract_regex(text, _DATE)
    first, second, third = (_field(date, name) for name in ("first", "second", "third"))
    first_is_month, second_is_month = (_has(compute.struct_field(date, name), "m") for name in ("first", "second"))
    year_is_first = (first > 31) | ((order == "ymd") & ~first_is_month)
    lacks_a_part = np.isnan(third) & (first_is_month | second_is_month)
    lacks_a_day = lacks_a_part & (second > 31)
    year = np.select([year_is_first, lacks_a_day, lacks_a_part], [first, second, _NO_YEAR], third)
    second = np.where(lacks_a_day, 1, second)
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    readings = []
    for each in DATE_ORDERS:
        month_is_first = first_is_month | (((order or each) == "mdy") & ~second_is_month)
        month = np.where(month_is_first & ~year_is_first, first, second)
        day = np.where(year_is_first, np.nan_to_num(third, nan=1), np.where(month_is_first, second, first))
        is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (year < 10000)
        months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
        readings.append(np.where(is_valid, months.astype("datetime64[D]").astype(np.int64) + day - 1, np.nan))
    return np.stack(readings, axis=1), ~np.isnan(year)


def _field(matches: pa.Array, name: str) -> np.ndarray:
    text = compute.replace_substring(compute.utf8_ltrim(compute.struct_field(matches, name), "m+"), ",", ".")
    return compute.if_else(compute.equal(text, ""), None, text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _has(text: pa.Array, part: str) -> np.ndarray:
    return np.array(compute.match_substring(text, part).fill_null(False))


def as_date(seconds: np.ndarray) -> np.ndarray:
    """To the second, unless some lie between two."""
    exact = (seconds * 1e3).round().astype("datetime64[ms]")
    return exact if (seconds.round(3) % 1).any() else exact.astype("datetime64[s]")
