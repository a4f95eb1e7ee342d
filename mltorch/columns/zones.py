"""The UTC offset of each timestamp, from which calendar features get the local time."""

import base64

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.table import Cells
from mltorch.columns.times import seconds_of
from mltorch.columns.words import Words

_OFFSET = (
    r"(?i)(?::\d\d(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?|t\d{6})(?: ?(?:z|utc|gmt))? ?"
    r"(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?(?: \d{4})?$"
)
_STORED_ROW = np.dtype([("seconds", "<f8"), ("offset", "<i4")])


def get_utc_offsets(cells: Cells) -> np.ndarray | None:
    """Return each row's offset in seconds, or None unless `cells` are timestamps with a zone."""
    if not getattr(cells.type, "tz", None):
        return None
    return np.nan_to_num(seconds_of(pc.local_timestamp(cells)) - seconds_of(cells)).round()


def parse_utc_offsets(cells: Words) -> np.ndarray | None:
    """Return each row's offset in seconds, or None if no cell has one."""
    if not cells.matches(_OFFSET).any():
        return None
    sign, hours, minutes = pc.extract_regex(cells.words, _OFFSET).flatten()
    hours, minutes = (
        pc.utf8_lpad(digits.fill_null(""), 1, "0").cast(pa.int64()).to_numpy() for digits in (hours, minutes)
    )
    signs = np.where(pc.equal(sign.fill_null(""), "-"), -1, 1)
    return np.nan_to_num(cells.spread(signs * (3600 * hours + 60 * minutes)))


def serialize_utc_offsets(seconds: np.ndarray, offsets: np.ndarray) -> str:
    """Return text for `DataFrame.attrs`: each row's instant and offset, or only one row if all offsets are equal."""
    rows = np.empty(len(seconds), _STORED_ROW)
    rows["seconds"], rows["offset"] = seconds, offsets
    known = rows[~np.isnan(seconds)]
    return base64.b64encode((known[:1] if np.ptp(known["offset"]) == 0 else rows).tobytes()).decode()


def restore_utc_offsets(serialized: str, seconds: np.ndarray, index: pd.Index) -> np.ndarray:
    """Return the offsets for any selection of the serialized rows.

    A row is matched by its index label if its instant agrees, and otherwise by the nearest instant that is not earlier.
    """
    rows = np.frombuffer(base64.b64decode(serialized), _STORED_ROW)
    labels = index.to_numpy(np.int64, na_value=0) if index.dtype.kind in "iu" else np.arange(len(index))
    matches = labels.clip(0, len(rows) - 1)
    is_unmatched = ~(abs(rows["seconds"][matches] - seconds) < 1e-3) & ~np.isnan(seconds)
    if is_unmatched.any():
        order = rows["seconds"].argsort(kind="stable")[: np.count_nonzero(~np.isnan(rows["seconds"]))]
        positions = rows["seconds"][order].searchsorted(seconds[is_unmatched] - 1e-3)
        matches[is_unmatched] = order[positions.clip(max=len(order) - 1)]
    return rows["offset"][matches].astype(np.float64)
