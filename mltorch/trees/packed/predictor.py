"""From the nodes that rows reach to probabilities, as tensor work on either device."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from mltorch.features.containers import Matrix
from mltorch.features.schema import Features
from mltorch.runtime.compiled import kernel
from mltorch.runtime.devices import DeviceCache, chunks, divide, runs_compiled, to_device
from mltorch.runtime.sparse_rows import SparseRows, ranges
from mltorch.trees.packed.lane_sums import LaneSums
from mltorch.trees.packed.layout import LEAF, PackedTrees
from mltorch.trees.packed.spreading import summed_answers
from mltorch.trees.packed.walkers import walk_on, walk_trees

_MOST_WALKS = 1 << 18  # that rows with unknown values are multiplied into at a time


class Inputs(NamedTuple):
    """A chunk of rows, ready for a bank of models."""

    X: torch.Tensor
    labels: torch.Tensor  # (rows, label slots): where a method writes the labels that later models read
    has_unknown: bool
    threads: int
    on_cpu: Matrix | None = None  # in place of X, for scikit-learn's classifiers


@dataclass
class Predictor(DeviceCache):
    """Packed trees as models, each of which is the mean of `trees_per_model` consecutive trees.

    Its input is the features that it tests, followed by `n_slots` columns for predicted labels.
    """

    packed: PackedTrees
    columns: np.ndarray  # the features in its input
    n_slots: int
    trees_per_model: int
    from_sklearn: bool  # those trees compare float32 values, and send an unknown value down one branch whole

    @classmethod
    def pack(
        cls, packed: PackedTrees, n_features: int, trees_per_model: int = 1, from_sklearn: bool = False
    ) -> "Predictor":
        """Drops the untested features from the input if they are most of it, as they are in wide sparse data."""
        tested = np.zeros(len(packed.n_values) + 1, bool)
        tested[packed.feature] = tested[0] = tested[n_features:] = True
        if 2 * tested[:n_features].sum() > n_features:
            tested[:] = True
        else:
            renumbered = np.append(np.cumsum(tested[:-1]) - 1, LEAF).astype(np.int32)
            packed.feature, packed.n_values = renumbered[packed.feature], packed.n_values[tested[:-1]]
        return cls(
            packed, np.flatnonzero(tested[:n_features]), len(tested) - 1 - n_features, trees_per_model, from_sklearn
        )

    @property
    def n_models(self) -> int:
        return len(self.packed.roots) // self.trees_per_model

    @property
    def width(self) -> int:
        return len(self.columns) + self.n_slots

    @property
    def steps_per_row(self) -> int:
        return len(self.packed.roots) * self.packed.steps_per_walk

    @property
    def bytes_per_answer(self) -> int:
        """To ask one model about one row, with the tensor walker's temporaries."""
        return 72 * self.trees_per_model

    def inputs(self, features: Features, device: torch.device, threads: int) -> Inputs:
        matrix, n_used = features.matrix, len(self.columns)
        if isinstance(matrix, np.ndarray):
            X = to_device(matrix if n_used == matrix.shape[1] else matrix.take(self.columns, axis=1), device).double()
            X = torch.nn.functional.pad(X, (0, self.n_slots)) if self.n_slots else X
        elif runs_compiled(device):
            places = np.full(matrix.shape[1], -1, np.int64)
            places[self.columns] = np.arange(n_used)
            X = to_device(np.zeros((matrix.shape[0], self.width)), device)
            _scatter(matrix.indptr, matrix.indices, matrix.data, places, X.numpy())
        else:
            X = (
                SparseRows(matrix[:, self.columns])
                .dense(torch.arange(matrix.shape[0], device=device), self.width)
                .double()
            )
        X = X.float().double() if self.from_sklearn else X
        return Inputs(X, X[:, n_used:], features.has_unknown, threads)

    def positive(self, inputs: Inputs, models: slice) -> torch.Tensor:
        """The positive class's probability by binary trees: (models, rows)."""
        value = self.packed.on(inputs.X.device, "value")
        nodes = self._walk(inputs, models)
        out = value.index_select(0, nodes.view(-1))
        if inputs.has_unknown:
            stuck = self._is_stuck(inputs.X, nodes)
            if runs_compiled(out.device):
                out.masked_fill_(stuck, 0)
                for cells, reached, shares in self._fan_out(inputs.X, nodes.view(-1), stuck.nonzero()[:, 0]):
                    out.index_put_((cells,), value[reached] * shares, accumulate=True)
            else:
                out = summed_answers(self.packed, inputs.X, self._trees(models), 1, None).view(-1)
            out = self._settle_ties(out, stuck)
        if self.trees_per_model == 1:
            return out.view(nodes.shape)
        trees = out.view(-1, self.trees_per_model, nodes.shape[1]).unbind(1)
        return divide(sum(trees[1:], trees[0]), self.trees_per_model)  # in order, so that every device agrees

    def mean_rows(self, inputs: Inputs, models: slice, table: SparseRows) -> torch.Tensor:
        """The mean of the rows of `table` that each model answers with: (models, rows, table width)."""
        device, n_rows = inputs.X.device, len(inputs.X)
        value, nodes = self.packed.on(device, "value"), self._walk(inputs, models)
        out = torch.zeros(len(nodes) // self.trees_per_model * n_rows, table.width, dtype=torch.float64, device=device)

        def add(cells: torch.Tensor, reached: torch.Tensor, shares: torch.Tensor | None) -> None:
            if self.trees_per_model > 1:
                cells = cells // (n_rows * self.trees_per_model) * n_rows + cells % n_rows
            for part in chunks(len(cells), 64, device):
                table.add_rows(out, cells[part], value[reached[part]].long(), None if shares is None else shares[part])

        cells = torch.arange(nodes.numel(), device=device)
        if inputs.has_unknown:
            stuck = self._is_stuck(inputs.X, nodes)
            if runs_compiled(device):
                add(cells[~stuck], nodes.view(-1)[~stuck], None)
                for arrivals in self._fan_out(inputs.X, nodes.view(-1), cells[stuck]):
                    add(*arrivals)
            else:
                sums = summed_answers(self.packed, inputs.X, self._trees(models), self.trees_per_model, table.matrix)
                out = sums.view(out.shape)
            out = self._settle_ties(out, stuck[:, None])
        else:
            add(cells, nodes.view(-1), None)
        if self.trees_per_model > 1:  # rounded, since the devices sum the trees in different orders
            out = divide(out, self.trees_per_model).round_(decimals=13)
        return out.view(-1, n_rows, table.width)

    def mean_of_all(self, inputs: Inputs) -> torch.Tensor:
        """For one model and known values, the mean answer of its trees: (rows, classes).

        A few trees take all the rows at a time, so that their nodes and answers stay in the cache.
        """
        device, n_rows, table = inputs.X.device, len(inputs.X), self.probabilities
        out, rows = (
            torch.zeros(n_rows, table.width, dtype=torch.float64, device=device),
            torch.arange(n_rows, device=device),
        )
        for trees in chunks(self.trees_per_model, 72 * n_rows, device):
            nodes = walk_trees(self.packed, inputs.X, trees, False, inputs.threads)
            answers = self.packed.on(device, "value").index_select(0, nodes.view(-1)).long()
            table.add_rows(out, rows.repeat(len(nodes)), answers)
        return divide(out, self.trees_per_model).round_(decimals=13)  # the devices sum the trees in different orders

    def boosted_mean(self, inputs: Inputs) -> torch.Tensor:
        """`mean_of_all` for trees that `LaneSums` takes."""
        return divide(self._lane_sums(inputs.X), self.trees_per_model)

    @cached_property
    def _lane_sums(self) -> LaneSums:
        return LaneSums(self.packed)

    def mean_of_some(self, inputs: Inputs, voters: torch.Tensor) -> torch.Tensor:
        """For one model and known values, each row's mean answer by its own `voters`, a mask of (trees, rows)."""
        (trees, rows), table = voters.nonzero().T.contiguous(), self.probabilities
        answers = self.packed.on(rows.device, "value")[self._walk(inputs, slice(0, 1))[trees, rows]].long()
        out = torch.zeros(len(inputs.X), table.width, dtype=torch.float64, device=rows.device)
        table.add_rows(out, rows, answers)
        return out / voters.sum(0)[:, None]

    def best_class(self, inputs: Inputs, models: slice) -> torch.Tensor:
        """The most probable class, the first among equals: (models, rows)."""
        device = inputs.X.device
        if self.trees_per_model == 1 and not inputs.has_unknown:
            nodes = self._walk(inputs, models)
            return self.on(device, "_best_by_node").index_select(0, nodes.view(-1)).view(nodes.shape)
        bytes_each = 8 * self.probabilities.width * (models.stop - models.start)
        parts = [inputs._replace(X=inputs.X[rows]) for rows in chunks(len(inputs.X), bytes_each, device)]
        return torch.cat([self.mean_rows(part, models, self.probabilities).argmax(2) for part in parts], dim=1)

    @cached_property
    def probabilities(self) -> SparseRows:
        return SparseRows(self.packed.distributions)

    @cached_property
    def _best_by_node(self) -> np.ndarray:
        table = self.probabilities
        highest = np.repeat(np.maximum.reduceat(table.values, table.starts), table.sizes)
        best = np.minimum.reduceat(np.where(table.values == highest, table.columns, table.width), table.starts)
        return best[np.clip(self.packed.value, 0, len(best) - 1).astype(np.int64)].astype(np.int64)

    def _trees(self, models: slice) -> slice:
        return slice(models.start * self.trees_per_model, models.stop * self.trees_per_model)

    def _walk(self, inputs: Inputs, models: slice) -> torch.Tensor:
        return walk_trees(self.packed, inputs.X, self._trees(models), inputs.has_unknown, inputs.threads)

    def _settle_ties(self, out: torch.Tensor, blended: torch.Tensor) -> torch.Tensor:
        """Round away the error of summing over branches, which would otherwise decide ties."""
        return out if self.from_sklearn else torch.where(blended, out.round(decimals=12).clamp_(max=1), out)

    def _is_stuck(self, X: torch.Tensor, nodes: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
        """Whether each walk is stuck: stopped at a test of an unknown value, as a flat mask."""
        column = self.packed.on(X.device, "feature")[nodes]
        rows = torch.arange(len(X), device=X.device) if rows is None else rows
        return ((column != LEAF) & X[rows, column].isnan()).view(-1)

    def _fan_out(
        self, X: torch.Tensor, nodes: torch.Tensor, cells: torch.Tensor
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Send each stuck walk down every branch, with a share of its weight, as C4.5 does for an unknown value.

        A cell is a walk's place among all (tree, row) pairs. Yields (cells, nodes, shares) as the parts end.
        """
        feature, child, share, n_values = (
            self.packed.on(X.device, name) for name in ("feature", "child", "shares", "n_values")
        )
        most = max(1, _MOST_WALKS // max(2, int(self.packed.n_values.max())))
        pending = [(cells, nodes[cells], torch.ones(len(cells), dtype=torch.float64, device=X.device))]
        while pending:
            cells, nodes, shares = pending.pop()
            if len(cells) > most:
                pending += zip(cells.split(most), nodes.split(most), shares.split(most), strict=True)
            elif len(cells):
                parent, nodes = ranges(child[nodes].long(), n_values[feature[nodes]].clamp(min=2).long())
                taken = share[nodes] > 0
                cells, shares = cells[parent][taken], (shares[parent] * share[nodes])[taken]
                nodes = walk_on(self.packed, X, cells % len(X), nodes[taken])
                stuck = self._is_stuck(X, nodes, cells % len(X))
                yield cells[~stuck], nodes[~stuck], shares[~stuck]
                pending.append((cells[stuck], nodes[stuck], shares[stuck]))

    def check(self) -> None:
        """Raise ValueError unless a predictor read from a file gives its trees the input that they read."""
        if (
            not isinstance(self.packed, PackedTrees)
            or self.columns.dtype.kind != "i"
            or self.columns.ndim != 1
            or not (np.diff(self.columns, prepend=-1) > 0).all()
            or self.n_slots < 0
            or self.width != len(self.packed.n_values)
            or self.trees_per_model < 1
            or len(self.packed.roots) % self.trees_per_model
        ):
            raise ValueError("its trees do not fit its features")


@kernel
def _scatter(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for at in range(indptr[row], indptr[row + 1]):
            if places[indices[at]] >= 0:
                out[row, places[indices[at]]] = data[at]
