"""Finding the columns that hold a model's labels, if the user does not name them."""

import re
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from mltorch.columns.label_matching import respelled
from mltorch.columns.label_options import LabelOptions
from mltorch.columns.limits import DataError
from mltorch.columns.names import Names, strip_duplicate_suffix
from mltorch.columns.table import Table
from mltorch.columns.tag_cells import SEPARATORS
from mltorch.columns.tag_objects import has_objects, list_object_keys
from mltorch.columns.tags import TagColumn, read_tags
from mltorch.core.base import MultiLabelClassifier
from mltorch.datasets.header_rows import check_leading_rows

_SAMPLED_ROWS, _MAX_CANDIDATES = 1000, 200
_MIN_KNOWN_FRACTION = 0.25  # of a column's tags that must be the model's


class TagMatch(NamedTuple):
    """How well a column's tags match a model's, under `separator`."""

    known_fraction: float
    separator: str | None
    tag_counts: dict[str, int]  # of the model's tags, in a sample of the rows


def find_label_columns(
    model: MultiLabelClassifier, table: Table, separator: str | None, options: LabelOptions, skip_rows: int | None
) -> tuple[list[str] | None, list[str] | None]:
    """Return the `labels` and `tags` arguments: the columns named like the model's labels, or those with its tags."""
    if table.labels is not None or table.tags is not None:
        return None, None
    names = Names(table.names)
    features = {names.find(name) for name in model.schema_.names or ()}
    columns = sorted({j for name in model._names if (j := names.find(name)) is not None} - features)
    if 2 * len(columns) <= model.n_labels_ and (tags := _find_tag_columns(table, features, separator, options)):
        return None, tags
    if not columns and model.label_names_:
        for column in sorted(table.arrays.keys() - features)[:_MAX_CANDIDATES]:
            check_leading_rows(table, [column], skip_rows)
        raise DataError(
            f"no column has the model's labels, such as {model._names[:3]}. Name the label columns with labels= "
            "(--labels), or the columns of tags with tags= (--tags)."
        )
    return [table.names[j] for j in columns] or None, None


def _find_tag_columns(table: Table, features: set[Any], separator: str | None, options: LabelOptions) -> list[str]:
    """Return the columns that together hold the model's tags. Refuse two that are alternatives to each other."""
    candidates = [
        j for j in sorted({*table.arrays, *table.categories} - features) if strip_duplicate_suffix(table.names[j])
    ]
    matches: dict[str, TagMatch] = {}
    for column in candidates[:_MAX_CANDIDATES]:
        keys: list[str | None] = [None]
        with suppress(DataError):
            keys += list_object_keys(table, column)[:20] if has_objects(table, column) else []
        by_key = {key: find_best_separator(table, TagColumn(column, key), separator, options) for key in keys}
        key = max(by_key, key=lambda key: by_key[key].known_fraction)
        matches[table.names[column] + (f".{key}" if key else "")] = by_key[key]
    best_fraction = max((match.known_fraction for match in matches.values()), default=0)
    selected = [
        name for name, match in matches.items() if match.known_fraction >= max(_MIN_KNOWN_FRACTION, best_fraction / 2)
    ]
    for first, second in combinations(selected, 2):
        if not _are_parts_of_one_field(first, second) and _have_same_tags(matches[first], matches[second]):
            raise DataError(
                f"both {first!r} and {second!r} hold the model's tags. Name the true ones with tags= (--tags), or both "
                "for their union."
            )
    # A numbered column such as tag5 may be empty in the first rows.
    return [name for name in matches if any(_are_parts_of_one_field(name, other) for other in selected)]


def _are_parts_of_one_field(first: str, second: str) -> bool:
    """Return whether two names differ only in a number, as tag1 and tag2 do, or one is a key within the other."""
    stems = {re.sub(r"[\W_]*\d+$", "", strip_duplicate_suffix(name)) for name in (first, second)}
    is_numbered = len(stems) == 1 and len(min(stems)) > 1  # unlike a survey's Q1 and Q2
    return first == second or is_numbered or second.startswith(f"{first}.") or first.startswith(f"{second}.")


def _have_same_tags(first: TagMatch, second: TagMatch) -> bool:
    """Return whether most tags of either column also occur in the other."""
    return any(
        2 * sum(count for tag, count in counts.items() if tag in other) > sum(counts.values())
        for counts, other in ((first.tag_counts, second.tag_counts), (second.tag_counts, first.tag_counts))
    )


def find_best_separator(table: Table, source: TagColumn, separator: str | None, options: LabelOptions) -> TagMatch:
    """Return the match under `separator` or, if that is None, under the delimiter that gives the most known tags."""
    column, best = table.select([source.column]), TagMatch(0, separator, {})
    rows = np.flatnonzero(~column.blank_rows())
    sample, known_tags = column.take(rows[:: 1 + len(rows) // _SAMPLED_ROWS]), sorted(options.known_tags)
    for candidate in [separator] if separator else [None, *SEPARATORS, " ", *_find_symbols(sample)]:
        with suppress(DataError):
            labels = read_tags(sample, [source._replace(column=0)], candidate, options)
            counts = (labels.values == 1).sum(axis=0)
            pairs = zip(respelled(labels.names or [], known_tags), counts.tolist(), strict=True)
            known_counts = {name: count for name, count in pairs if count and name in options.known_tags}
            if (fraction := sum(known_counts.values()) / max(1, counts.sum())) > best.known_fraction + 0.01:
                best = TagMatch(float(fraction), candidate, known_counts)
        if best.known_fraction > 0.99:
            break
    return best


def _find_symbols(sample: Table) -> list[str]:
    """Return the first few runs of punctuation in the cells of a one-column table."""
    with suppress(DataError):
        text = " ".join(filter(None, sample.text(0)[:200].to_pylist()))
        return list(dict.fromkeys(re.findall(r"[^\w\s]+|_+", text)))[:8]
    return []
