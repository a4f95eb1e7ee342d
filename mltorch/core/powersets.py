"""Label powerset's encoding: one class per distinct set of labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.runtime.devices import DeviceCache
from mltorch.runtime.sparse_rows import SparseRows
from mltorch.trees.c45.builder import Subproblem


@dataclass
class LabelSets(DeviceCache):
    """What the classes of label-powerset models stand for: model m's class c is row `starts[m] + c`."""

    sets: sp.csr_array  # (classes of all models, outputs of a model)
    starts: np.ndarray

    @cached_property
    def table(self) -> SparseRows:
        return SparseRows(self.sets)

    @property
    def most_classes(self) -> int:
        return int(np.diff(self.starts, append=self.sets.shape[0]).max())

    def decode(self, classes: torch.Tensor, models: slice) -> torch.Tensor:
        """From (models, rows) classes to a (models, rows, outputs) mask."""
        rows = classes + self.on(classes.device, "starts")[models, None]
        return self.table.mask(rows.view(-1)).view(*classes.shape, -1)


class PowersetEncoder:
    """Makes subproblems with up to `width` outputs each, and remembers what their classes stand for."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.starts = [0]
        self.classes: list[np.ndarray] = []
        self.outputs: list[np.ndarray] = []

    def subproblem(self, rows: np.ndarray, members: list[np.ndarray]) -> Subproblem:
        """`members[j]` are the positions in `rows` that have output j.

        The most frequent set is class 0, and so on, since a tie goes to the lower class.
        """
        codes = np.zeros(len(rows), np.int64)
        for j, positions in enumerate(members):
            if j and j % 32 == 0:  # make room for 32 more bits
                codes = np.unique(codes, return_inverse=True)[1] << 32
            codes[positions] += 1 << j % 32
        if len(members) > 12:
            codes = np.unique(codes, return_inverse=True)[1]
        counts = np.bincount(codes)
        target = (-counts).argsort(kind="stable").argsort()[codes]
        n_classes = int(np.count_nonzero(counts))

        example = np.empty(n_classes, np.int64)  # one row of each class speaks for it
        example[target] = np.arange(len(rows))
        cells = np.concatenate(members)
        speaks = example[target[cells]] == cells
        self.classes.append(self.starts[-1] + target[cells[speaks]])
        self.outputs.append(np.repeat(np.arange(len(members)), [len(each) for each in members])[speaks])
        self.starts.append(self.starts[-1] + n_classes)
        return Subproblem(rows, target, n_classes)

    def label_sets(self) -> LabelSets:
        classes, outputs = np.concatenate(self.classes), np.concatenate(self.outputs)
        order = classes.argsort(kind="stable")
        bounds = classes[order].searchsorted(np.arange(self.starts[-1] + 1))
        sets = sp.csr_array((np.ones(len(order)), outputs[order], bounds), shape=(self.starts[-1], self.width))
        return LabelSets(sets, np.array(self.starts[:-1]))
