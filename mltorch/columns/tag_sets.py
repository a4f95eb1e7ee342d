"""Feature columns in which each cell is a set of tags, such as `red, blue, shoe`, `1,2` or a list of strings."""

import json
from collections import Counter
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa

from mltorch.columns.identifiers import is_free_text
from mltorch.columns.table import Cells, is_list
from mltorch.columns.tag_cells import SEPARATORS, TagSyntaxError, is_plain, split_cell
from mltorch.columns.words import Words, composed

SAMPLE_SIZE = 2000  # distinct cells from which a column's type is inferred
MAX_INTEGER_CODES = 100  # A column such as 1,2 with more distinct items holds decimal numbers.
_PRINTED_LIST = r"""^(?:\[.*\]|\{.*\}|(?:c|array)?\(['"\[].*\))$"""
_INTERVAL = r"^[\[(][^,]*\d[^,]*,[^,]*(?:\)|\])$"


def is_flat_list(cells: Cells | None) -> bool:
    return cells is not None and is_list(cells.type) and not pa.types.is_nested(cells.type.value_type)


def format_lists(cells: Cells) -> pa.Array:
    """Return each list as a JSON array, which `split_tags` parses."""
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    return pa.array([None if items is None else encode(items) for items in cells.to_pylist()], pa.large_string())


def split_tags(cell: str, separator: str) -> list[str]:
    """Return the tags of a stripped cell. With `separator=""`, any of SEPARATORS delimits them."""
    return [composed(tag) for item in _split_items(cell, separator) if item is not None and (tag := str(item).strip())]


def _split_items(cell: str, separator: str) -> list:
    if separator and is_plain(cell):
        return cell.split(separator)
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    try:
        return [tag.text for tag in split_cell(cell, separator or None)[0]]
    except TagSyntaxError:  # An unclosed quote or bracket is part of its tag.
        return cell.split(separator or ",")


def find_tag_separator(values: Words) -> str | None:
    """Return the separator if the cells are sets of tags, "" if they are printed lists, and otherwise None."""
    sample = values.words[:: 1 + len(values.words) // SAMPLE_SIZE]
    cells = sample.slice(0, 50).to_pylist()
    if len(sample) < 3 or np.mean([len(cell) for cell in cells]) > 500:
        return None
    cells = sample.to_pylist()
    counts = {separator: sum(separator in cell for cell in cells) for separator in SEPARATORS}
    candidates = sorted((s for s in counts if 20 * counts[s] >= len(cells)), key=lambda s: (s == ",", -counts[s]))
    if values.mostly(values.matches(_PRINTED_LIST)) and not values.matches(_INTERVAL).all():
        candidates = [""]
    is_prose = bool(candidates) and candidates != [""] and is_free_text(values)
    for separator in candidates:
        if _are_tag_sets([{tag.casefold() for tag in split_tags(cell, separator)} for cell in cells], is_prose):
            return separator
    return None


def _are_tag_sets(tag_sets: list[set[str]], is_prose: bool) -> bool:
    """Return whether distinct cells share their items, unlike the parts of `Leeds, UK` or the clauses of a sentence."""
    counts = Counter(chain.from_iterable(tag_sets))
    sizes = np.array([len(tags) for tags in tag_sets])
    if sizes.max() < 2:
        return False
    words_per_tag = sum(len(tag.split()) * count for tag, count in counts.items()) / counts.total()
    if is_prose:
        return bool(2 * len(counts) <= len(tag_sets) and words_per_tag <= 2.5 and (sizes > 1).mean() >= 0.5)
    shared_fraction = sum(count for count in counts.values() if count > 1) / counts.total()
    is_pair = (sizes == 2).mean() > 0.9
    return len(counts) < len(tag_sets) or bool(len(tag_sets) >= 10 and not is_pair and shared_fraction >= 0.3)


def may_list_codes(cells: Cells) -> bool:
    """Return whether a string column may list integer codes. The first rows reject most columns of decimal numbers."""
    items = {item for cell in cells[:200].to_pylist() if cell for item in cell.split(",")}
    return len(items) <= MAX_INTEGER_CODES and estimate_code_list_likelihood(Words.of(cells)) > 0


def estimate_code_list_likelihood(values: Words) -> float:
    """Return 1 if cells such as 1,2 list integer codes, 0 if they are numbers, and 0.5 if the values allow both."""
    if not values.matches(",").any() or not values.matches(r"^\d+(?:, ?\d+)*$").all():
        return 0
    is_no_number = values.matches(r",.*,|, ") & ~values.matches(r"^[1-9]\d{0,2}(?:,\d\d\d?)*,\d{3}$")
    if values.counts[is_no_number].sum() >= max(2, values.n_known / 200):
        return 1
    if values.n_known < 10 or len(values.words) > MAX_INTEGER_CODES**2:
        return 0
    lists = [cell.replace(" ", "").split(",") for cell in values.words.to_pylist()]
    first_items = {items[0] for items in lists}
    multiple = [items for items in lists if len(items) > 1]
    later_items = [item for items in multiple for item in items[1:]]
    if (
        len(first_items.union(later_items)) > MAX_INTEGER_CODES
        or set(later_items) <= {"0", "5"}  # halves
        or np.mean([item in first_items for item in later_items]) < 0.7
    ):
        return 0
    # Of decimal numbers, about half have a fractional part that is no greater than their integer part.
    if len(multiple) >= 10 and all(float(items[0]) < float(items[1]) for items in multiple):
        return 1
    return 0.5 if 4 * values.counts[~values.matches(",")].sum() >= values.n_known else 0
