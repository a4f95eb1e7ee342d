"""Columns that say the labels again. Left among the features, they make any method look perfect."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mltorch.columns.frames import LOADED, as_frame, table_of
from mltorch.columns.identifiers import is_free_text
from mltorch.columns.label_columns import UNKNOWN, LabelValues, label_matrix
from mltorch.columns.limits import DataError
from mltorch.columns.numbers import plain_numbers
from mltorch.columns.table import TEXT, Table, by_row, is_list, is_text
from mltorch.columns.tags import read_tags
from mltorch.columns.words import Words

_FEWEST_ROWS, _MOST_ROWS = 8, 2000  # that are compared
_MIN_MATCHING_TAGS = 8  # fewer equal tags can be a coincidence
_ALIKE = 0.95  # the share of the rows with either of two labels that have both


def check_not_restated(table: Table, columns: list[int], labels: LabelValues, keep: Collection[str]) -> None:
    """Refuse a column of tags that spells the labels out, and a 0/1 column that is named after one and equals it.

    A feature that merely predicts a label without fault is no restatement.
    """
    if table.n_rows < _FEWEST_ROWS or table.all_features:
        return
    names = [_key(name) for name in labels.names or ()]
    shared = int(len(names) > 1 and len({name.partition(" ")[0] for name in names}) == 1)  # as in tag_oak, tag_elm
    places = {own: at for at, name in enumerate(names) for own in (name, " ".join(name.split()[shared:]))}
    rows = np.arange(0, table.n_rows, -(-table.n_rows // _MOST_ROWS))
    rows = rows[~labels.take(rows).find_unknown_rows()]
    if not len(rows):
        return
    Y = sp.csc_array(labels.values[rows])
    for j in columns:
        name = table.names[j]
        if name in keep or table.kind(j) == TEXT:
            continue
        named = [places[part] for part in _parts(name) if part in places]
        if not (named or _may_hold_tags(table, j)):
            continue
        # The sample's errors are suppressed, and finding their line numbers would read the file again.
        sample = replace(table.select([j]).take(rows), locate=by_row)
        if (named and _equals_a_label(sample, Y[:, named])) or _spells_labels(sample, Y, names, labels.from_tags):
            raise DataError(
                f"the column {name!r} restates the labels, so a model would only copy it. Leave it out with ignore= "
                "(--ignore) or, if new rows will have it too, name it in keep= (--keep)."
            )


def check_frame(X: Any, labels: LabelValues) -> None:
    """The same for a frame that goes to `fit` without `load`."""
    if labels.names and (frame := as_frame(X)) is not None and LOADED not in getattr(frame, "attrs", ()):
        rows = np.arange(0, len(frame), -(-len(frame) // _MOST_ROWS))
        if not (table := table_of(frame.take(rows))).positional:
            try:
                check_not_restated(table, list(range(len(table.names))), labels.take(rows), ())
            except DataError as error:
                advice = "Drop it from X or, if new rows will have it too, fit on datasets.load(frame, keep=...)."
                raise DataError(f"X: {str(error).partition(' Leave')[0]} {advice}") from None


def _key(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _parts(name: str) -> set[str]:
    """The name and its runs of words: oak, for tag_oak and for oak (2)."""
    words = _key(name).split()[:12]
    return {" ".join(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop)}


def _alike(found: sp.csc_array, Y: sp.csc_array) -> sp.coo_array:
    """The pairs of a found label and a true one that mark the same rows, where some rows have neither."""
    found, true, unknown = (
        (matrix == value).astype(np.float64) for matrix, value in ((found, 1), (Y, 1), (Y, UNKNOWN))
    )
    both = (found.T @ true).tocoo()
    if not both.nnz:
        return both
    unsure = (found.T @ unknown).tocsr()[both.row, both.col]
    either = found.sum(axis=0)[both.row] + true.sum(axis=0)[both.col] - both.data - unsure
    both.data = (both.data >= _ALIKE * either) & (both.data >= 2) & (both.data < Y.shape[0])
    both.eliminate_zeros()
    return both


def _equals_a_label(sample: Table, Y: sp.csc_array) -> bool:
    with suppress(DataError):
        return _alike(sp.csc_array(label_matrix(sample, [0]).values), Y).nnz > 0
    return False


def _may_hold_tags(table: Table, column: int) -> bool:
    cells = table.arrays.get(column)
    if cells is None:
        return len(table.categories.get(column, ())) > 1
    if is_list(cells.type):
        return not pa.types.is_floating(cells.type.value_type) or set(cells[0].as_py() or ()) <= {0, 1}
    return is_text(cells.type) and (
        cells[:50].null_count > 40 or plain_numbers(cells[:50]) is None or _are_bits(cells[:8].to_pylist())
    )


def _are_bits(cells: list[str | None]) -> bool:
    return all(re.fullmatch(r"[01]([,; ]*[01])+", cell or "") for cell in cells)


def _has_enough_evidence(tags: sp.csc_array, Y: sp.csc_array, pairs: sp.coo_array, is_label_name: np.ndarray) -> bool:
    """Return whether the equal (tag, label) `pairs` are more than a coincidence among a few rare tags.

    They must account for half of the occurrences of the tags, of the labels, or of the tags named like a label.
    """
    tag_counts, label_counts = tags.sum(axis=0), (Y == 1).sum(axis=0)
    is_matched = np.isin(np.arange(len(tag_counts)), pairs.row)
    matched_count = tag_counts[is_matched].sum()
    return bool(
        2 * matched_count >= min(tag_counts.sum(), label_counts.sum())
        or (matched_count >= _MIN_MATCHING_TAGS and matched_count >= tag_counts[is_label_name & ~is_matched].sum())
    )


def _has_label_words(cells: Words, label_keys: list[str]) -> bool:
    """Return whether at least half of the distinct words in the first `cells` occur in the labels' names."""
    words = set(_key(" ".join(cells.words[:200].to_pylist())).split())
    return 2 * len(words.intersection(" ".join(label_keys).split())) >= len(words)


def _spells_labels(sample: Table, Y: sp.csc_array, names: list[str], from_tags: bool) -> bool:
    """Tags under other names count too, but not where only spaces part them, as they do the words of any category."""
    is_prose = False
    separators: list[str | None] = [None]
    if not (sample.arrays and is_list(sample.arrays[0].type)):
        words = Words.of(sample.text(0))
        if from_tags and not words.matches(r"[\s;|,/+<_\-&:]").any():  # one to a row
            return False
        is_prose = is_free_text(words)
        if not is_prose or _has_label_words(words, names):
            separators += [sign for sign in " /+_-&:" if words.matches(re.escape(sign)).any()]
        if not (
            words.matches(r"[^\d.,+\-eE ]").any()
            or any(map(str.isdigit, names))
            or _are_bits(words.words[:8].to_pylist())
        ):
            return False
    for separator in separators:
        with suppress(DataError):
            found = read_tags(sample, 0, separator)
            tags = sp.csc_array(found.values == 1)
            if not (pairs := _alike(tags, Y)).nnz:
                continue
            spelled = [_key(name) for name in found.names or ()]
            by_name = any(spelled[i] in _parts(names[j]) for i, j in zip(pairs.row, pairs.col, strict=True))
            if not _has_enough_evidence(tags, Y, pairs, np.isin(spelled, names)):
                continue
            # In prose, the words that give the labels away are among many others.
            is_only_labels = tags[:, np.unique(pairs.row)].nnz >= 0.9 * tags.nnz > 0
            if tags.sum(axis=1).max() < 2:  # one to a row: a category, unless it is the label columns' own names
                if not from_tags and is_only_labels and len(names) > 1 and set(names) == set(spelled):
                    return True
            elif (by_name or (separator is None and len(set(pairs.col)) > 1)) and (
                is_only_labels or not (is_prose and separator)
            ):
                return True
    return False
