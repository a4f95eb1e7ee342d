"""A column of equal-length lists of numbers, as embeddings are stored, is a block of features: emb[0], emb[1], …"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.limits import DataError, check_cells, check_columns
from mltorch.columns.table import VECTOR, Column, Table, is_list, is_number, is_text, whole
from mltorch.columns.words import NO_CATEGORY

_OPENS, _CLOSES = r"(?:array\(|tensor\()?\[|\(|\{", r"\](?:, dtype=[\w.]+)?\)?|\)|\}"
_NUMBER = r"(?:[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|null|none|\.\.\.)"
_LIST = rf"(?i)^\s*(?:{_OPENS})\s*{_NUMBER}(?:[\s,;]+{_NUMBER})*[\s,]*(?:{_CLOSES})\s*$"
_INTERVAL = r"\([^,]*,[^,]*\]|\[[^,\]]*,[^,\]]*\)"  # such as (0, 18], a category


def vector_of(name: str) -> str | None:
    """The column that a feature such as emb[3] comes from."""
    found = re.fullmatch(r"(?s)(.*)\[\d+\]", name)
    return found[1] if found else None


def expand_vectors(table: Table, columns: Iterable[int]) -> Table:
    """The table with each of these columns that holds vectors replaced by one column for each element."""
    blocks = {j: block for j in columns if j in table.arrays and (block := _read(table, j)) is not None}
    if not blocks:
        return table
    sources = [j for j in range(len(table.names)) for _ in range(len(blocks[j]) if j in blocks else 1)]
    check_columns(len(sources))
    check_cells(table.n_rows, len(sources), "columns")
    wide = replace(table.select(sources))
    wide.names, wide.arrays, wide.declared = list(wide.names), dict(wide.arrays), dict(wide.declared)
    for j, block in blocks.items():
        first = sources.index(j)
        for element, values in enumerate(block):
            at = first + element
            wide.names[at], wide.arrays[at] = f"{table.names[j]}[{element}]", pa.array(values)
            wide.declared[at] = Column(VECTOR)
    return wide


def _read(table: Table, column: int) -> np.ndarray | None:
    """(elements, rows), with NaN in a row that has no list."""
    cells, name = table.arrays[column], table.names[column]
    written = is_text(cells.type)
    lists = _split(table, column) if written else whole(cells) if is_list(cells.type) else None
    if lists is None or not (written or is_number(lists.type.value_type)):
        return None
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    lengths, counts = np.unique(sizes[sizes > 0], return_counts=True)
    may_be_tags = written or pa.types.is_integer(lists.type.value_type)
    if not len(lengths) or (may_be_tags and 10 * counts.max() < 9 * counts.sum()):
        return None
    length = int(lengths[counts.argmax()])
    for row in np.flatnonzero((sizes != length) & (sizes > 0))[:1]:
        raise DataError(
            f"{table.where(row)}: the list in {name!r} has {sizes[row]} numbers, and most have {length}. Lists of "
            "numbers are features only if they are equally long. Mend it, or leave it out with ignore= (--ignore)."
        )
    check_columns(length)
    check_cells(table.n_rows, length, "columns")
    block = np.full((length, table.n_rows), np.nan)
    values = lists.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    block[:, sizes > 0 if len(values) < block.size else slice(None)] = values.reshape(-1, length).T
    return block


def _split(table: Table, column: int) -> pa.Array | None:
    """The numbers of printed lists, still as text, or None unless most cells are such lists."""
    cells = table.arrays[column]
    head = (cells if cells[:8].null_count < len(cells[:8]) else cells.drop_null())[:8].to_pylist()
    if not any(cell and cell.rstrip()[-1:] in "])}" and re.match(_OPENS, cell.lstrip()) for cell in head):
        return None
    if any(re.fullmatch(_INTERVAL, (cell or "").strip()) for cell in head):
        return None
    cells = pc.utf8_trim_whitespace(whole(cells.cast(pa.large_string())))
    cells = pc.if_else(pc.is_in(cells, pa.array([*NO_CATEGORY, "NA", "None", "[]"], cells.type)), None, cells)
    fits = pc.match_substring_regex(cells, _LIST)
    if 2 * fits.true_count < len(cells) - cells.null_count:
        return None
    wrong = pc.or_(pc.invert(fits), pc.match_substring(cells, "...")).fill_null(False)
    for row in np.flatnonzero(wrong.to_numpy(zero_copy_only=False))[:1]:
        raise DataError(
            f"{table.where(row)}: {cells[row].as_py()[:40]!r}, in {table.names[column]!r}, is not a whole list of "
            "numbers. Mend the cell; NumPy and pandas cut a long array short when they print it."
        )
    inner = pc.replace_substring_regex(cells, rf"^(?:{_OPENS})|(?:{_CLOSES})$", "")
    for sign in ",;":
        inner = pc.replace_substring(inner, sign, " ")
    return pc.ascii_split_whitespace(
        pc.ascii_trim_whitespace(pc.replace_substring_regex(inner, "(?i)null|none", "nan"))
    )
