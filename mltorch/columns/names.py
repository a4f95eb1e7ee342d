"""Finding columns by name or pattern."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from mltorch.columns.label_options import to_list
from mltorch.columns.limits import DataError
from mltorch.columns.table import Table
from mltorch.columns.vectors import expand_vectors, vector_of
from mltorch.columns.words import composed
from mltorch.runtime.checks import suggest


class Names:
    """Finds columns by their exact name or, failing that, whatever the case and surrounding spaces."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.exact = names, {name: j for j, name in enumerate(names)}
        self._folded: dict[str, list[int]] = {}

    def find(self, name: str) -> int | None:
        if name in self.exact:
            return self.exact[name]
        if not self._folded:
            for j, own in enumerate(self.names):
                self._folded.setdefault(composed(own).strip().casefold(), []).append(j)
        found = self._folded.get(composed(name).strip().casefold(), [])
        return found[0] if len(found) == 1 else None

    def require(self, name: str, option: str) -> int:
        found = self.find(name)
        if found is None:
            shown = ", ".join(repr(own[:30]) for own in self.names[:8]) + (", …" if len(self.names) > 8 else "")
            raise DataError(
                f"{option} names {name!r}, but there is no such column.{suggest(name, self.names[:5000])} The "
                f"columns are {shown}."
            )
        return found

    def choose(self, requested: Any, option: str) -> list[int]:
        """Return the sorted indices of the `requested` names and patterns. An item may list several, with commas."""
        indices: set[int] = set()
        for name in self.split_names(requested):
            indices.update(self.match(name) or [self.require(name, option)])
        return sorted(indices)

    def split_names(self, requested: Any) -> list[str]:
        """Split each item of `requested` at its commas, unless it matches a column as it is."""
        return [
            name for item in map(str, to_list(requested)) for name in ([item] if self.match(item) else item.split(","))
        ]

    def match(self, name: str) -> list[int]:
        """Return the index of the column `name` or, failing that, the indices that match it as a glob pattern."""
        if (index := self.find(name)) is not None:
            return [index]
        if not any(character in name for character in "*?["):
            return []
        pattern = name.strip().casefold()
        return [index for index, column in enumerate(self.names) if fnmatchcase(column.casefold(), pattern)]


def strip_duplicate_suffix(name: str) -> str:
    """Return a repeated column's name as the header has it, before mltorch, pandas, polars or R made it unique."""
    return re.sub(r"( \([1-9]\d{0,2}\)|\.[1-9]\d{0,2}|\.\.\.\d+|_duplicated_\d+|^Unnamed: \d+)$", "", name)


def find_columns(table: Table, wanted: Sequence[str]) -> tuple[Table, list[int | None]]:
    """The place of each wanted column, in the table with those vectors expanded whose elements are wanted."""
    finder = Names(table.names)
    found = list(map(finder.find, wanted))
    vectors = {vector_of(name) for name, at in zip(wanted, found, strict=True) if at is None} - {None}
    if not vectors:
        return table, found
    table = expand_vectors(table, [at for name in vectors if (at := finder.find(str(name))) is not None])
    finder = Names(table.names)
    found = list(map(finder.find, wanted))
    for at in set(range(len(table.names))).difference(found):
        if (vector := vector_of(table.names[at])) in vectors:
            raise DataError(f"the lists in {vector!r} are longer than those in training.")
    return table, found
