"""Dates and times as numbers: seconds since 1970, in UTC where a zone is given."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.table import Cells
from mltorch.columns.words import Words

DATE_ORDERS = ("day", "month", "year")

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?"
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?[+-]\d\d(?::?\d\d)?)?"
_THEN_CLOCK = rf"(?:(?:t|,? +){_CLOCK}{_ZONE})?"
_YEAR, _MONTH, _DAY = r"[12]\d{3}", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_NAME = r"(?:(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?"
_NAME += r"|(?:sept?|nov|dec)(?:ember)?)\.?"
_WEEKDAY, _NTH = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? +)?", rf"{_DAY}(?:st|nd|rd|th|\.)?"
_ISO = rf"(?i)^{_YEAR}(?:[-/.]{_MONTH}[-/.]{_DAY}{_THEN_CLOCK}|[-/](?:0[1-9]|1[0-2])|\d{{4}}t\d{{6}}{_ZONE})$"
_NAMED = (
    rf"(?i)^{_WEEKDAY}(?:(?:{_NTH}[ \-/]?{_NAME}|{_NAME}[ \-]+{_NTH}),?[ \-/]?(?:{_YEAR}|\d\d){_THEN_CLOCK}"
    rf"|{_NAME}[ \-]{_YEAR}|{_YEAR}[ \-]{_NAME}[ \-]{_DAY}|{_NAME} +{_DAY} {_CLOCK}{_ZONE} {_YEAR})$"
)
# With points and a short year, only the padded form: 1.10.12 is a version.
_YEAR_LAST = (
    rf"(?i)^(?:(?:{_DAY}[-/]{_MONTH}|{_MONTH}[-/]{_DAY})[-/](?:{_YEAR}|\d\d)"
    rf"|(?:{_DAY}\. ?{_MONTH}|{_MONTH}\. ?{_DAY})\. ?{_YEAR}|[0-3]\d\.[0-3]\d\.\d\d){_THEN_CLOCK}$"
)
_FIELDS = r"^(\d+)[-/.] ?(\d+)[-/.] ?(\d+),?"
_ONLY_CLOCK = r"(?i)^(?:[01]?\d|2[0-3]):[0-5]\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?$"
_ANY = "|".join(f"(?:{pattern})" for pattern in (_ISO, _NAMED, _YEAR_LAST, _ONLY_CLOCK))
_WEAK = r"^\d+[-/]\d\d$|^\d\d?:\d\d$"  # also seasons, as 2009-10, and ratios, as 1:10
_ZONES = {"EST": "-05", "EDT": "-04", "CDT": "-05", "MST": "-07", "MDT": "-06", "PST": "-08", "PDT": "-07"}
_ZONES |= {"CET": "+01", "CEST": "+02", "EET": "+02", "EEST": "+03", "JST": "+09"}
# Other ways to write a time, each with its rewriting into one of the above.
_REWRITES = [
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
    (r"^(\d{4}):(\d\d):(\d\d) ", r"\1-\2-\3 "),  # EXIF
    (r"^(\d\d/?[A-Za-z]{3}/?\d{4}):", r"\1 "),  # web server logs, and SAS
    (r"^(0[1-9]|1[0-2])[/.]([12]\d{3})$", r"\2-\1"),
    *((rf"^([12]\d{{3}})[ \-]?Q{n + 1}$", rf"\1-{3 * n + 1:02}") for n in range(4)),
    (r"(\d)(?: ?(?:GMT|UTC))([+-]\d[\d:]*)(?: \(.*\))?$", r"\1 \2"),
    *((rf"(:\d\d(?: [AP]M)?) {zone}$", rf"\1 {offset}00") for zone, offset in _ZONES.items()),
]


def seconds_of(cells: Cells) -> np.ndarray:
    """Of a column with one of Arrow's types for dates, times or durations."""
    kind = cells.type
    if pa.types.is_date(kind):
        return seconds_of(cells.cast(pa.timestamp("ms")))
    ticks = cells.cast(pa.int32() if pa.types.is_time32(kind) else pa.int64())
    if kind.unit == "ns":  # more digits than a float holds, which must not make equal times differ by their unit
        ticks = pc.divide(ticks, 1000)
    per_second = {"s": 1, "ms": 1e3}.get(kind.unit, 1e6)
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / per_second


def as_datetimes(seconds: np.ndarray) -> np.ndarray:
    return (seconds * 1e6).round().astype("datetime64[us]")


def rewritten(cells: Words) -> Words:
    """With the rewritings that the first words, or the last, call for."""
    words = cells.words
    sample = [word for word in words[:30].to_pylist() + words[-30:].to_pylist() if len(word) < 80]
    if any(re.search(pattern, word) for word in sample for pattern, _ in _REWRITES):
        for pattern, replacement in _REWRITES:
            words = pc.replace_substring_regex(words, pattern, replacement)
    return Words(words, cells.places)


def is_time(cells: Words) -> bool:
    cells = rewritten(cells)
    fits = cells.matches(_ANY)
    return bool(fits.any()) and cells.mostly(fits if fits.all() else fits & ~cells.matches(_WEAK))


def date_order(cells: Words) -> str | None:
    """What the cells such as 25/03/2024 show to come first: "day", "month", or None if they do not show it."""
    counts, dated = cells.counts, cells.matches(_YEAR_LAST)
    day, month = (
        counts[dated & cells.matches(late)].sum() for late in (r"^(1[3-9]|[23]\d)", r"^\d+\D+(1[3-9]|[23]\d)")
    )
    if day == month == 0 or (month == 0 and _year_may_be_first(cells)):
        return None
    return "day" if day >= month else "month"


def _year_may_be_first(cells: Words) -> bool:
    """In 24-03-25 it may. With slashes or points it is last, unless the last number varies more than the first."""
    if not cells.matches(r"^\d\d[-/.]\d\d[-/.](0[1-9]|[12]\d|3[01])(\D|$)").all():
        return False
    first, last = (len(pc.utf8_slice_codeunits(cells.words, start, start + 2).unique()) for start in (0, 6))
    return bool(cells.matches(r"^\d\d-").any()) or last > first


def order_in_doubt(cells: Words) -> tuple[int, str] | None:
    """The first cell, such as 01/02/2024, that is another date in another order."""
    dated = cells.matches(_YEAR_LAST)
    if not dated.any() or _year_may_be_first(cells):
        return cells.first_row(dated)
    first, second = (pc.replace_substring_regex(cells.words, rf"{_FIELDS}.*", field) for field in (r"\1", r"\2"))
    return cells.first_row(
        dated & pc.not_equal(pc.utf8_ltrim(first, "0"), pc.utf8_ltrim(second, "0")).to_numpy(zero_copy_only=False)
    )


def read_times(cells: Words, order: str) -> np.ndarray:
    """The seconds of each word, NaN if it is no time."""
    words = cells.words
    with suppress(pa.ArrowInvalid):
        return seconds_of(words.cast(pa.timestamp("us")))
    dated = cells.matches(_YEAR_LAST)
    iso = pc.replace_substring_regex(words, _FIELDS, {"day": r"\3-\2-\1", "year": r"\1-\2-\3"}.get(order, r"\3-\1-\2"))
    # A short year is from 1969 to 2068, as in POSIX.
    iso = pc.replace_substring_regex(iso, r"^(69|[7-9]\d)-", r"19\1-")
    iso = pc.replace_substring_regex(iso, r"^(\d\d)-", r"20\1-")
    words = pc.if_else(dated, iso, pc.replace_substring_regex(words, _ONLY_CLOCK, r"1970-01-01 \0"))
    if (named := cells.matches(_NAMED)).any():
        short = rf"(?i)^({_WEEKDAY}(?:{_NTH}[ \-/]?{_NAME}|{_NAME}[ \-]+{_NTH}),?[ \-/]?)(69|7\d)\b"
        words = pc.if_else(named, pc.replace_substring_regex(words, short, r"\119\2"), words)
    # The lenient parser below would swap a month over 12 with its day.
    valid = cells.matches(_ANY) & ~(dated & Words(iso, cells.places).matches(r"^\d+-(1[3-9]|[23]\d)"))
    texts = pc.if_else(valid, words, None).to_numpy(zero_copy_only=False)
    seconds = parse_times(texts, "ISO8601")
    if (others := np.isnan(seconds) & valid).any():
        seconds[others] = parse_times(texts[others], "mixed")
    return seconds


def parse_times(texts: Any, pattern: str) -> np.ndarray:
    """By pandas, with a pattern as `to_datetime` takes it. NaN where a text does not fit."""
    return np.array(seconds_of(pa.array(pd.to_datetime(texts, format=pattern, utc=True, errors="coerce"))))
