"""A last row that sums the others, as spreadsheets have."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from mltorch.columns.label_columns import LabelValues
from mltorch.columns.limits import DataError
from mltorch.columns.table import NUMBER, Table


class Totals:
    """Watches the settled parts of a file. An empty cell of tags is no error, so nothing else gives that row away."""

    def __init__(self, labels: LabelValues) -> None:
        n_rows = labels.values.shape[0]
        self.is_watching, self.rows_left = n_rows >= 6 and not (labels.values[[-1]] == 1).sum(), n_rows
        self.sums: Any = 0
        self.counts: Any = 0

    def check(self, table: Table) -> None:
        if not self.is_watching or table.all_features or sp.issparse(table.matrix):
            return
        self.rows_left -= table.n_rows
        above, last = table.matrix if self.rows_left else table.matrix[:-1], table.matrix[-1]
        self.sums, self.counts = self.sums + np.nansum(above, axis=0), self.counts + (abs(above) > 0).sum(axis=0)
        filled = [j for j in np.flatnonzero(~np.isnan(last)).tolist() if table.kind(j) in (None, NUMBER)]
        is_sum = not self.rows_left and last[filled].any() and np.isclose(self.sums[filled], last[filled]).all()
        if is_sum and (self.counts[filled] >= 4).any():
            raise DataError(f"{table.where(table.n_rows - 1)} holds the totals of the rows above it. Remove that row.")
