"""Codes, whose numeric order means nothing: zero-padded numbers, foreign keys, postcodes and product codes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.identifiers import has_name_suffix, is_counter, is_identifier_name
from mltorch.columns.table import CATEGORY, CODE, Cells, Table, is_text
from mltorch.columns.words import Words

MIN_MATCH_FRACTION = 0.9  # of the non-missing cells, which must match a pattern
MIN_ROWS_PER_PREFIX = 5  # on average
MIN_DISTINCT_CODES = 20  # Fewer values are categories, even if none repeats.

_UK_OUTWARD, _UK_INWARD = r"[A-Z]{1,2}\d[A-Z\d]?", r"\d[A-Z]{2}"
# The formats that need no column name: the United Kingdom, Canada, the Netherlands and ZIP+4.
_POSTCODE = rf"(?i)^(?:{_UK_OUTWARD} *{_UK_INWARD}|[A-Z]\d[A-Z] ?\d[A-Z]\d|[1-9]\d{{3}} ?[A-Z]{{2}}|\d{{5}}-\d{{4}})$"
_POSTCODE_NAME = "(?:zip|post|postal|pin)[ _-]?codes?|zip5?|postal|plz|postleitzahl|cep|eircode|c[oó]d(?:e|igo) postal"
# Names that end like a key's: lines of code, total_sku, votes_no, AMOUNT PAID.
_MEASUREMENT_NAME = re.compile(
    r"(?i)^(?:n|num|count|total|votes?)[\W_]|[\W_](?:of|since|in)[\W_](?:\w+[\W_])?code$"
    r"|(?:^|[\W_])(?:(?:un|pre)?paid|(?:in)?valid|acid|bid|fluid|humid|lipid|liquid|solid)$"
)
_SHORT_CODE = r"(?i)^[A-Z]{0,5}[ \-]?\d[A-Z\d \-.]{0,10}$"
_LETTERS_THEN_DIGITS = r"(?i)^(?P<letters>[A-Z]{1,6})[ \-_/]?(?P<digits>\d{1,12})(?:[.\-]\d{1,4})?[A-Z]?$"


def is_zero_padded(values: Words) -> bool:
    """Return whether the values are digit strings of one length, of which some start with 0."""
    is_padded = values.matches(r"^0\d+$")
    if not is_padded.any():
        return False
    length = len(values.words[int(is_padded.argmax())].as_py())
    return _match_nearly_all(values, rf"^\d{{{min(length, 1000)}}}$")


def _has_leading_zero(cells: Cells | None, numbers: np.ndarray) -> bool:
    """Return whether the cell of the least positive integer starts with 0, as in any zero-padded string column."""
    if cells is None or not is_text(cells.type):
        return False
    row = int(np.where(numbers >= 1, numbers, np.inf).argmin())
    return (cells[row].as_py() or "").lstrip().startswith("0")


def is_postcode(name: str, values: Words) -> bool:
    """Return whether the values have a known postcode format, or are short codes in a column named like `zip`."""
    if not values.n_known:
        return False
    if has_name_suffix(name, _POSTCODE_NAME):
        return _match_nearly_all(values, _SHORT_CODE)
    # With one suffix, 1200 mm is a measurement and not a Dutch postcode.
    return _match_nearly_all(values, _POSTCODE) and len(pc.utf8_slice_codeunits(values.words, -2).unique()) > 5


def has_category_prefix(values: Words) -> bool:
    """Return whether the values are like TOY-4821: one of several recurring prefixes, then no running number."""
    if not _match_nearly_all(values, _LETTERS_THEN_DIGITS):
        return False
    letters, digits = pc.extract_regex(values.words, _LETTERS_THEN_DIGITS).flatten()
    prefix_count = pc.count_distinct(letters).as_py()
    numbers = values.spread(digits.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return 2 <= prefix_count <= values.n_known / MIN_ROWS_PER_PREFIX and not is_counter(numbers[~np.isnan(numbers)])


def choose_code_kind(values: Words) -> str:
    """Return CATEGORY if the codes recur, and otherwise CODE, of which only the prefixes are features."""
    return CODE if len(values.words) >= max(MIN_DISTINCT_CODES, values.n_known / 2) else CATEGORY


def infer_integer_code(table: Table, column: int, numbers: np.ndarray) -> tuple[str, Words] | None:
    """Return the type and the values of a column of the untyped `table`, if its `numbers` are codes."""
    name, cells = table.names[column], table.arrays.get(column)
    is_key, is_postal = _is_key_name(name, np.fmin.reduce(numbers)), has_name_suffix(name, _POSTCODE_NAME)
    if not (is_key or is_postal or _has_leading_zero(cells, numbers)):
        return None
    numbers = numbers[~np.isnan(numbers)]
    if not (np.isfinite(numbers) & (numbers == np.floor(numbers))).all():
        return None
    values = Words.of(table.text(column)).values_only()
    kind, is_mostly_zero = choose_code_kind(values), (numbers == 0).mean() > 0.5  # as the count of the word "zip" is
    is_named_code = not is_mostly_zero and (is_postal or (is_key and kind == CATEGORY))
    return (kind, values) if is_named_code or is_zero_padded(values) else None


def _is_key_name(name: str, minimum: float) -> bool:
    """Return whether `name` denotes a key. `minimum` is the column's least value: a small `*_number` is a count."""
    if _MEASUREMENT_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)):
        return False
    is_compound = bool(re.search(r"\w[\W_]+[\w#]|[a-z][A-Z]", name))
    return (
        is_identifier_name(name)
        or has_name_suffix(name, "code")
        or (is_compound and has_name_suffix(name, "key|no|nr|ref|#" + ("|num|number" if minimum >= 100 else "")))
    )


def normalize_codes(codes: pa.Array, digit_count: int) -> pa.Array:
    """Return one spelling of each code. Integers are padded to `digit_count`, since spreadsheets drop leading zeros."""
    codes = pc.replace_substring_regex(pc.utf8_upper(codes), r"^(\d+)\.0$", r"\1")
    codes = pc.replace_substring_regex(codes, r"[\s\p{Zs}]+", "")
    codes = pc.replace_substring_regex(codes, rf"^({_UK_OUTWARD})({_UK_INWARD})$", r"\1 \2")
    return pc.if_else(pc.utf8_is_digit(codes), pc.utf8_lpad(codes, digit_count, "0"), codes)


def _match_nearly_all(values: Words, pattern: str) -> bool:
    return bool(values.counts[values.matches(pattern)].sum() >= MIN_MATCH_FRACTION * values.n_known)
