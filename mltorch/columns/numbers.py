"""Numbers as people write them: with either decimal mark, thousands separators and a unit."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.table import Cells, is_number, is_text
from mltorch.columns.words import Words

PERCENT_SIGNS = ("%", "\uff05")


def _number_pattern(decimal: str) -> str:
    point, group = re.escape(decimal), "[" + ("," if decimal == "." else ".") + " '\u00a0\u202f]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"^[+\-−]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?$"


_PATTERNS = {decimal: _number_pattern(decimal) for decimal in ".,"}
_NUMBER_LIKE = r"(?i)^[(+\-−]?\s?(?:[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:e[+-]?\d+)?|inf|infinity)\s?[%)\-]?$"
_NO_NUMBER = r"^\d+\.(\d\d?|\d{4,})\.\d|^\d+\.\d+\.(\d\d?|\d{4,})(\.|$)"  # versions and addresses, such as 1.10.2
_WITH_UNIT = (
    r"^(?P<sign>[+\-−]?)(?P<before>(?:[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY))?)[\s\p{Zs}]?"
    r"(?P<number>[+\-−]?[.,]?\d(?:[\d.,' \x{a0}\x{202f}]*\d)?(?:[eE][+-]?\d+)?)"
    r"[\s\p{Zs}]?(?P<after>(?:[\pL\p{Sc}°][\pL\p{Sc}°/²³.]{0,11}|k?[cm]?m[23]|[%\x{ff05}‰])?)$"
)
# A far quicker test, which all that have a unit pass.
_MAY_HAVE_UNIT = r"^[+\-−]?(\D{0,2}\p{Sc}|[A-Z]{3})\W{0,3}\d|^\W{0,2}\d.*([^\d.,+\-eE ]|[eE]$)"
# Several of these in one column are one measure in different units. Other endings are codes: 1st, 2nd, 12A, 12B.
_MEASURE = re.compile(
    r"(?i)[kmµ]?g|t|lbs?|oz|[kcm]?m|mi|ft|in|[mcd]l|l|[kmgt]i?b|ms|s|sec|min|h|hrs?|°[cf]|[kmg]?(w|wh|hz)|\W+|usd|eur"
)


def plain_numbers(cells: Cells) -> np.ndarray | None:
    """The quick way: the values of a column in which no cell needs a closer look."""
    kind = cells.type
    if not (is_number(kind) or pa.types.is_null(kind) or (is_text(kind) and not pa.types.is_dictionary(kind))):
        return None
    try:
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values


def comma_numbers(cells: Cells) -> np.ndarray | None:
    """Likewise for text with decimal commas and no points, if a cell at the top shows that they are decimal."""
    if not pa.types.is_dictionary(cells.type) and shows_mark(cells[:50], ",") and not _has(cells, "."):
        return plain_numbers(pc.replace_substring(cells, ",", "."))
    return None


def shows_mark(cells: Cells, mark: str) -> bool:
    """Whether a column of plain numbers has this mark where it cannot part thousands. The top settles nearly all."""
    pattern = r"\.(\d{0,2}($|\D)|\d{4})|(^|\D)0?\.|\d{4}\.".replace(r"\.", re.escape(mark))
    if any(re.search(pattern, cell) for cell in cells[:8].to_pylist() if cell):
        return True
    return _has(cells, mark) and bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _has(cells: Cells, sign: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, sign)).as_py())


class Written(NamedTuple):
    """A text column read as numbers."""

    cells: Words
    digits: Words  # the same words without their units
    units: list[str]  # of each word

    @classmethod
    def of(cls, cells: Words) -> "Written":
        if not cells.matches(_MAY_HAVE_UNIT).any():
            return cls(cells, cells, [])
        parts = pc.extract_regex(cells.words, _WITH_UNIT)
        sign, before, number, after = parts.flatten()
        nothing = pa.scalar("", pa.large_string())
        digits = pc.coalesce(pc.binary_join_element_wise(sign, number, nothing), cells.words)
        units = pc.binary_join_element_wise(before, after, nothing).fill_null("")
        units = pc.replace_substring_regex(units, "^(?i:kg)$", "kg")  # in other units case matters: mW, MW
        return cls(cells, Words(digits, cells.places), units.to_pylist() if pc.max(units).as_py() else [])

    @property
    def unit(self) -> str:
        """The commonest one; empty if most cells have none."""
        if not self.units:
            return ""
        units, places = np.unique(self.units, return_inverse=True)
        return str(units[np.bincount(places, self.cells.counts).argmax()])

    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers: at least half its cells look like one, or all are truth values."""
        like = self.digits.matches(_NUMBER_LIKE) & ~self.digits.matches(_NO_NUMBER)
        units = set(self.units) - {""}
        if len(units) > 1 and not all(map(_MEASURE.fullmatch, units)):
            like &= np.isin(self.units, ["", self.unit]) if self._has_main_unit() else np.equal(self.units, "")
        elif units and not self.cells.mostly(np.not_equal(self.units, "")):
            like &= np.equal(self.units, "")
        if self._is_set_of_codes(units):
            return False
        return self.cells.mostly(like) or not np.isnan(self.cells.truths()).any()

    def _is_set_of_codes(self, units: set[str]) -> bool:
        """A few values that all recur, of which some are no numbers: 1, 2, 3, 4+. A slip of the hand does not recur."""
        counts = self.cells.counts
        if (
            not 0 < len(counts) <= 12
            or self.cells.n_known < 3 * len(counts)
            or (len(units) > 1 and all(map(_MEASURE.fullmatch, units)))
        ):
            return False
        others = counts[~(self._fits(".") | self._fits(",")) & np.isnan(self.cells.truths())]
        return len(others) > 0 and others.min() >= max(2, self.cells.n_known / 200)

    def _has_main_unit(self) -> bool:
        """A stray other unit among many values of one is a mistake in a number column."""
        return 10 * self.units.count(self.unit) >= 9 * len(self.units)

    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        point, comma = self._fits("."), self._fits(",")
        return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}

    def doubt(self, mark: str) -> tuple[int, str] | None:
        """The first cell, such as 1,234, in which this mark may part decimals or thousands."""
        return self.cells.first_row(self._fits(".") & self._fits(",") & self.digits.matches(re.escape(mark)))

    def looks_like_thousands(self) -> bool:
        """Whether points stand beside whole hundreds, as in 950 and 1.234, or only in round amounts such as 1.200."""
        dotted = self.digits.matches(r"\.")
        return bool(self.digits.matches(r"^\D?\d{3}$").any() or self.digits.matches("0$")[dotted].all())

    def values(self, decimal: str, unit: str) -> np.ndarray:
        """The value of each word; NaN if it is no finite number in this unit or none. Truth values are 0 and 1."""
        truths = self.cells.truths()
        if not np.isnan(truths).any():
            return truths
        valid = pc.if_else(self._fits(decimal), self.digits.words, None)
        plain = pc.replace_substring_regex(pc.replace_substring(valid, "−", "-"), rf"[^\deE+\-{decimal}]", "")
        values = pc.replace_substring(plain, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_valid = np.isfinite(values) & ([cell_unit in ("", unit) for cell_unit in self.units] or True)
        if unit in PERCENT_SIGNS and self.units:  # Beside 31%, a bare 0.31 may mean 31% or 0.31%.
            is_valid &= ~(np.equal(self.units, "") & (abs(values) > 0) & (abs(values) < 1))
        return np.where(is_valid, values, np.nan)

    def _fits(self, decimal: str) -> np.ndarray:
        return self.digits.matches(_PATTERNS[decimal])
