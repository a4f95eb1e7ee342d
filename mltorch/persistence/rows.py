"""A file's rows as a model takes them, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.kinds import ColumnReader
from mltorch.columns.limits import warn_of
from mltorch.columns.names import Names
from mltorch.columns.table import CATEGORY, Cells, Table
from mltorch.features.containers import take_rows
from mltorch.features.matching import arrange_file
from mltorch.features.schema import Schema


class Chunk(NamedTuple):
    X: Any  # a settled table, or rows in the caller's container
    ids: dict[str, Cells]
    is_blank: np.ndarray

    def take(self, rows: np.ndarray) -> "Chunk":
        """`rows` ascend."""
        if len(rows) == len(self.is_blank):
            return self
        X = self.X.take(rows) if isinstance(self.X, Table) else take_rows(self.X, rows)
        return Chunk(X, {name: cells.take(rows) for name, cells in self.ids.items()}, self.is_blank[rows])


def read_chunks(
    tables: Iterable[Table], schema: Schema, ids: Sequence[str], decimal: str | None, date_order: str | None
) -> Iterator[Chunk]:
    """The model's columns of each table, read as in training, and the `ids` as text."""
    reader = ColumnReader(schema.columns, decimal=decimal, date_order=date_order)
    for at, table in enumerate(tables):
        names = Names(table.names)
        wanted = [own.strip() for name in ids for own in ([name] if names.find(name) is not None else name.split(","))]
        found = {name: table.text(names.require(name, "id_column (--id)")) for name in wanted}
        settled = reader.read(arrange_file(table, schema.names, schema.n_columns, schema.identifiers))
        settled = replace(settled, names=schema.names or settled.names, positional=schema.names is None)
        if at == 0:
            warn_of(_describe_unseen(schema, settled))
        texts = {name: pc.utf8_trim_whitespace(cells.cast(pa.string())) for name, cells in found.items()}
        yield Chunk(settled, texts, table.blank_rows())


def id_columns(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given or ()))


def _describe_unseen(schema: Schema, table: Table) -> Iterator[str]:
    """A few unseen categories are normal. Nothing but those means another spelling or another column."""
    for j, words in table.categories.items():
        known = schema.columns[j].words or []
        if table.kind(j) == CATEGORY and len(words) > len(known):
            is_unseen = (codes := table.matrix[:, j])[~np.isnan(codes)] >= len(known)
            if len(is_unseen) >= 10 and is_unseen.all():
                yield (
                    f"No value in the first rows of the column {table.names[j]!r} occurred in training. There it held "
                    f"values such as {known[:3]}."
                )
