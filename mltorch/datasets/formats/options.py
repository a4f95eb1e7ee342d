"""What the user can say about a file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

from mltorch.columns.label_options import to_list
from mltorch.columns.names import Names


@dataclass(frozen=True)
class ExpectedColumns:
    """What the caller knows of a file's columns. It identifies the header, and permits tags in trailing cells."""

    names: Any = None  # of label columns or a model's features, or patterns
    tags: Any = None  # the `tags` argument
    tag_separator: str | None = None
    known_tags: Collection[str] = ()  # of a model

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether `cells` include an expected column."""
        return _has_match(cells, [*to_list(self.names)[:20], *to_list(self.tags)])

    def is_tag_column(self, name: str) -> bool:
        """Return whether the column `name` holds tags or, for a model's input, can hold them."""
        if self.tags is None:
            return bool(self.known_tags) and not _has_match([name], to_list(self.names))
        return _has_match([name], to_list(self.tags))


def _has_match(cells: Sequence[str], patterns: list[Any]) -> bool:
    names = Names(cells)
    return any(name and names.match(name) for name in names.split_names(patterns))


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. None means to find out from the file."""

    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header_line: int | None = None  # counted from 1; 0 if there is no header
    sheet: str | None = None
    skip_rows: int | None = None  # under the header
    expected_columns: ExpectedColumns = ExpectedColumns()

    @classmethod
    def of(cls, keywords: dict[str, Any], expected_columns: ExpectedColumns | None = None) -> "FileOptions":
        """From a function's remaining keyword arguments."""
        for name in keywords.keys() - {each.name for each in fields(cls) if each.name != "expected_columns"}:
            raise TypeError(f"There is no argument {name!r}.")
        return cls(**keywords, expected_columns=expected_columns or ExpectedColumns())
