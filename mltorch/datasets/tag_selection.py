"""Resolving the `tags` argument to columns: names, patterns, repeated names, trailing columns and keys of objects."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from mltorch.columns.limits import DataError
from mltorch.columns.names import Names, strip_duplicate_suffix
from mltorch.columns.table import Table
from mltorch.columns.tag_objects import has_objects
from mltorch.columns.tags import TagColumn
from mltorch.columns.words import Words


def select_tag_columns(table: Table, tags: Any, ignored: Collection[int] = ()) -> list[TagColumn]:
    """Return the columns that `tags` names, in the table's order. One in `ignored` must be named exactly."""
    names, selected = Names(table.names), list[TagColumn]()
    for name in names.split_names(tags):
        matches = names.match(name)
        sources = _find_object_columns(table, names, name.strip(), matches) or list(map(TagColumn, matches))
        if not sources:  # R renames every copy of a repeated name
            sources = [TagColumn(j) for j, column in enumerate(table.names) if strip_duplicate_suffix(column) == name]
        for source in sources or [TagColumn(names.require(name, "tags"))]:
            related = [*_find_copies(table, source.column), *_find_trailing_columns(table, source.column)]
            selected += [
                source._replace(column=column)
                for column in [source.column, *related]
                if column not in ignored or column == names.find(name) or len(sources) + len(related) == 1
            ]
    if not selected:
        raise DataError(f"tags (--tags) must name a column that is not ignored, got {tags!r}.")
    return sorted(dict.fromkeys(selected), key=lambda source: source.column)


def is_same_vocabulary(values: Collection[str], vocabulary: Iterable[str]) -> bool:
    """Return whether there are `values`, and at least half of them occur in `vocabulary`."""
    known = set(map(str.casefold, vocabulary))
    return 2 * sum(value.casefold() in known for value in values) >= len(values) > 0


def _find_object_columns(table: Table, names: Names, name: str, matches: list[int]) -> list[TagColumn]:
    """Resolve `name` as "column.key" or as an object's column. `matches` are the columns that have that very name.

    JSON Lines and Parquet flatten an object to columns named "column.key", but not a list of objects.
    """
    for end in (index for index, character in enumerate(name) if character == "."):
        parent, key = names.find(name[:end]), name[end + 1 :]
        if parent is None or key.isdigit():
            continue
        if has_objects(table, parent) or (matches and _are_exclusive(table, parent, matches[0])):
            return [TagColumn(parent, key), *map(TagColumn, matches)]
    children = [
        index
        for index, column in enumerate(table.names)
        if column.casefold().startswith(f"{name.casefold()}.")
        and not column[len(name) + 1 :].strip(".").isdigit()
        and all(_are_exclusive(table, parent, index) for parent in matches)
    ]
    if len(children) > 1:
        raise DataError(
            f"the objects in {name!r} have several keys: {', '.join(repr(table.names[j]) for j in children[:10])}. "
            f"Name the one with the tags with tags= (--tags) or, if each key is a label, give --labels '{name}.*'."
        )
    parents = [TagColumn(parent, table.names[child][len(name) + 1 :]) for parent in matches for child in children]
    return [*parents, *map(TagColumn, children)]


def _are_exclusive(table: Table, first: int, second: int) -> bool:
    """Return whether no row has a value in both columns, as when a key holds either a string or an object."""
    return bool((table.select([first]).blank_rows() | table.select([second]).blank_rows()).all())


def _find_copies(table: Table, column: int) -> list[int]:
    """Return the other columns that have the same name in the file's header."""
    name = table.names[column]
    copies = [j for j, other in enumerate(table.names) if j != column and strip_duplicate_suffix(other) == name]
    return [j for j in copies if not (table.names[j].startswith(f"{name}.") and _is_unrelated(table, column, j))]


def _is_unrelated(table: Table, column: int, other: int) -> bool:
    """Return whether `other`, such as Q5.1 beside Q5, is as full as `column` and has none of its values."""
    if any(pa.types.is_nested(table.arrays[j].type) for j in (column, other) if j in table.arrays):
        return False
    first, second = (Words.of(table.text(j)) for j in (column, other))
    is_disjoint = set(first.words.to_pylist()).isdisjoint(second.words.to_pylist())
    return is_disjoint and second.n_known >= first.n_known > 0


def _find_trailing_columns(table: Table, column: int) -> list[int]:
    """Return the unnamed columns that directly follow `column`, if they continue its tags."""
    trailing = []
    for index in range(column + 1, len(table.names)):
        if strip_duplicate_suffix(table.names[index]):
            break
        trailing.append(index)
    if not trailing or any(pa.types.is_nested(table.arrays[j].type) for j in [column, *trailing] if j in table.arrays):
        return []
    first, *others = (Words.of(table.text(index)) for index in [column, *trailing])
    values = [np.repeat(np.array(words.words.to_pylist(), object), words.counts) for words in others]
    if not any(map(len, values)):
        return []
    vocabulary = [*first.words.to_pylist(), *(word for words in others[1:] for word in words.words.to_pylist())]
    return trailing if is_same_vocabulary(values[0].tolist(), vocabulary) else []
