"""Which of a table's columns are the labels, the groups and the features."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mltorch.columns.label_columns import LabelValues, label_matrix
from mltorch.columns.label_options import LabelOptions
from mltorch.columns.limits import DataError
from mltorch.columns.names import Names
from mltorch.columns.table import IDENTIFIER, Table
from mltorch.columns.tags import TagColumn, read_tags
from mltorch.columns.words import Words
from mltorch.datasets.hierarchies import read_classes
from mltorch.datasets.label_selection import label_columns
from mltorch.datasets.tag_selection import select_tag_columns


@dataclass
class Roles:
    """The columns that are no features."""

    labels: list[int]
    groups: list[int]
    ignored: list[int]
    tag_columns: list[TagColumn] = field(default_factory=list)  # if `labels` hold tags

    @classmethod
    def choose(
        cls, table: Table, path: Path | None, labels: Any, tags: Any, ignore: Any, groups: str | None
    ) -> "Roles":
        names = Names(table.names)
        if tags is not None and labels is not None:
            raise DataError("give either labels or tags, not both.")
        ignored = names.choose(ignore, "ignore")
        if tags is not None:
            tag_columns = select_tag_columns(table, tags, ignored)
        else:
            tag_columns = [TagColumn(table.tags)] if labels is None and table.tags is not None else []
        taken = sorted({source.column for source in tag_columns}) or label_columns(table, path, labels)
        if not taken:
            raise DataError("labels names no column.")
        grouped = [] if groups is None else [names.require(groups, "groups")]
        return cls(taken, grouped, [j for j in ignored if j not in taken], tag_columns)

    @property
    def are_tags(self) -> bool:
        return bool(self.tag_columns)

    def read_labels(self, table: Table, separator: str | None, options: LabelOptions) -> LabelValues:
        if not self.are_tags:
            return label_matrix(table, self.labels, options)
        if table.classes and self.labels == [table.tags]:
            return read_classes(table, self.labels[0])
        return read_tags(table, self.tag_columns, separator, options, validate=True)

    def select_labels(self, table: Table) -> tuple[Table, "Roles"]:
        """Return the label columns of one part of a file, and their roles in that narrower table."""
        selected = replace(table.select(self.labels), tags=0 if self.labels == [table.tags] else None)
        tag_columns = [source._replace(column=self.labels.index(source.column)) for source in self.tag_columns]
        return selected, Roles(list(range(len(self.labels))), [], [], tag_columns)

    def split_by(self, table: Table, used: list[str] | None) -> tuple[list[int], list[int]]:
        """The columns that a model uses, and the others that are no labels."""
        columns = [j for j, name in enumerate(table.names) if name and j not in self.labels]
        found = set(columns if used is None else map(Names(table.names).find, used))
        return [j for j in columns if j in found], [j for j in columns if j not in found]

    def features(self, table: Table) -> list[int]:
        """A column without a name must be empty, unless it is the first: that is a saved row index."""
        # Labels that were not chosen are still no features.
        taken = {*self.labels, *self.groups, *self.ignored, *(table.labels or ())}
        unnamed = [
            j for j, name in enumerate(table.names) if not name and j not in taken and table.kind(j) != IDENTIFIER
        ]
        filled = [j for j in unnamed if len(Words.of(table.text(j)).words)]
        for j in filled:
            if j > 0:
                raise DataError(
                    f"column {j + 1} holds values but has no name in the header. Name it, or give the header's "
                    "line with header_line= (--header-line)."
                )
        return [j for j, name in enumerate(table.names) if name and j not in taken]
