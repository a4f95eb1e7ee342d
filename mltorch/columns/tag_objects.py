"""Tags inside objects, such as {"choices": ["a", "b"]} or [{"name": "a"}], in typed columns or serialized as text."""

import json
import re
import warnings
from ast import literal_eval
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.limits import DataError
from mltorch.columns.table import Table, is_list, is_text, texts_of

_OBJECT_START = r"""^[\s\[]*(?:["'][^"']*["']\s*,\s*)*\{\s*["'][^"']*["']\s*:"""
_MAX_DEPTH = 20


def has_objects(table: Table, column: int) -> bool:
    """Return whether any cell of `column` is an object or a list of objects."""
    if column not in table.arrays and column not in table.categories:
        return False
    cells = table.arrays[column] if column in table.arrays else table.text(column)
    if is_text(cells.type):
        return bool(pc.any(pc.match_substring_regex(cells.cast(pa.large_string()), _OBJECT_START)).as_py())
    item_type = cells.type.value_type if is_list(cells.type) else cells.type
    return pa.types.is_struct(item_type) and item_type.num_fields > 0


def list_object_keys(table: Table, column: int) -> list[str]:
    """Return the dotted paths of all the values in the objects of `column`."""
    return _list_keys(_parse_cells(table, column))


def extract_object_tags(table: Table, column: int, key: str | None) -> list[list[str | None] | None]:
    """Return each row's tags under the dotted path `key`, or None for a null cell.

    `key` may be None if the objects have only one. A string outside any object is one tag.
    """
    name, cells = table.names[column], _parse_cells(table, column)
    keys = _list_keys(cells)
    if key is None and len(keys) == 1:
        key = keys[0]
        for row, cell in enumerate(cells):
            if isinstance(cell, dict) and isinstance(cell.get(key), int | float):
                raise DataError(
                    f"{table.where(row)}: the object in {name!r} maps {key!r} to a number. If that is a tag, give "
                    f"tags='{name}.{key}' (--tags {name}.{key})."
                )
    if key not in keys and keys:
        raise DataError(
            f"the objects in {name!r} have the keys {', '.join(map(repr, keys[:10]))}. Name the one that holds the "
            f"tags with tags='{name}.KEY' (--tags {name}.KEY)."
        )
    rows = [[value for path, value in _iterate_leaves(cell) if path in ("", key)] for cell in cells]
    tags = iter(texts_of(value for row in rows for value in row).to_pylist())
    return [None if cell is None else [next(tags) for _ in row] for cell, row in zip(cells, rows, strict=True)]


def _list_keys(cells: list[Any]) -> list[str]:
    return list(dict.fromkeys(path for cell in cells for path, _ in _iterate_leaves(cell) if path))


def _parse_cells(table: Table, column: int) -> list[Any]:
    cells = (table.arrays[column] if column in table.arrays else table.text(column)).to_pylist()
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            text = cell.strip()
            cells[row] = _deserialize(text) if re.match(r"""[\[{]\s*["'\[\]{}]|\[\s*\d""", text) else text or None
            if text and cells[row] is None:
                raise DataError(f"{table.where(row)}: {text[:60]!r}, in {table.names[column]!r}, is not valid JSON.")
    return cells


def _deserialize(text: str) -> Any:
    """Parse JSON or a Python literal. Return None if `text` is neither."""
    for parse in (json.loads, literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            value = parse(text)
            json.dumps(value, ensure_ascii=False).encode()  # rejects lone surrogates and types that JSON lacks
            return value
    return None


def _iterate_leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each non-null scalar with the dotted path of its keys. Lists add nothing to the path."""
    if depth > _MAX_DEPTH:
        raise DataError(f"objects are nested more than {_MAX_DEPTH} levels deep.")
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_leaves(item, f"{path}.{key}" if path else str(key), depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_leaves(item, path, depth + 1)
    elif value is not None:
        yield path, value
