"""Fitting many C4.5 trees on one feature matrix, on all cores."""

import threading
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.features.schema import Features, Schema
from mltorch.runtime.threads import interruptible, map_threads
from mltorch.trees.c45.batch import Batch, Output, fit_batch
from mltorch.trees.c45.sorted_columns import Columns, sort_columns
from mltorch.trees.c45.workspace import MAX_TALLIED_CLASSES, Settings, Workspace, make_workspace
from mltorch.trees.packed.layout import PackedTrees, TreeArrays
from mltorch.trees.packed.predictor import Predictor

_CELLS_PER_BATCH = 20_000  # enough work to hide the cost of a call; later batches take up to 16 times that


class Subproblem(NamedTuple):
    """A single-label problem on the shared features."""

    rows: np.ndarray  # training rows; a bootstrap sample repeats some
    target: np.ndarray  # the class of each, from 0
    n_classes: int = 2
    label_columns: np.ndarray | None = None  # labels that it sees after the features, in ascending order
    lane: int = 0  # which copy of the labels it reads at prediction; each chain of an ensemble has its own


class TrainingSet(NamedTuple):
    features: Features
    schema: Schema
    weights: np.ndarray | None
    threads: int
    labels: sp.csc_array | None = None  # if any subproblem has label columns
    n_lanes: int = 0


def fit_trees(
    data: TrainingSet,
    subproblems: Iterable[Subproblem],
    settings: Settings,
    *,
    binary: bool,
    multilabel: sp.csr_array | None = None,
) -> Predictor:
    """One tree per subproblem. With `multilabel`, ML-C4.5's tree on those labels, whatever the target."""
    schema = data.schema
    columns = sort_columns(data.features.matrix, schema.n_values, schema.is_coded, data.labels, data.threads)
    n_labels = len(columns.start) - schema.n_features
    weights = np.empty(0) if data.weights is None else data.weights
    memories: dict[int, _Memory] = {}  # by thread
    stopped = threading.Event()

    def fit(group: list[Subproblem]) -> tuple[TreeArrays, int]:
        batch = _as_batch(group, n_labels, weights, binary)
        if multilabel is not None:
            batch = batch._replace(targets=batch.targets[:0])
        if threading.get_ident() not in memories:
            memories[threading.get_ident()] = _Memory(columns, multilabel, stopped)
        trees = memories[threading.get_ident()].fit(batch, settings)
        if data.n_lanes > 1:
            lanes = np.repeat([task.lane for task in group], np.diff(trees.roots, append=len(trees.child)))
            trees.feature[:] += (trees.feature >= schema.n_features) * lanes * n_labels
        return trees, int(batch.n_classes.max())

    def stop() -> None:
        stopped.set()
        for memory in list(memories.values()):
            memory.stop()

    groups = _group(subproblems, len(columns.entries) / data.features.n_rows)
    threads = min(data.threads, length_hint(subproblems, data.threads))
    fitted = interruptible(lambda: map_threads(fit, groups, threads), stop)
    memories.clear()
    n_classes = None if binary else max(n_classes for _, n_classes in fitted)
    parts = [trees for trees, _ in fitted]
    fitted.clear()
    n_values = np.append(schema.n_values * schema.is_coded, np.zeros(n_labels * data.n_lanes))
    return Predictor.pack(PackedTrees.join(parts, n_values, n_classes), schema.n_features)


def _group(subproblems: Iterable[Subproblem], cells_per_row: float) -> Iterator[list[Subproblem]]:
    group, cells, n_groups = [], 0.0, 0
    for subproblem in subproblems:
        group.append(subproblem)
        cells += (len(subproblem.rows) + 8) * (cells_per_row + 1)
        if cells >= _CELLS_PER_BATCH * min(16, 1 + n_groups // 4):
            yield group
            group, cells, n_groups = [], 0.0, n_groups + 1
    if group:
        yield group


def _as_batch(group: list[Subproblem], n_labels: int, weights: np.ndarray, binary: bool) -> Batch:
    masks = np.zeros((len(group), n_labels), bool)
    if n_labels:
        for mask, subproblem in zip(masks, group, strict=True):
            if subproblem.label_columns is not None:
                mask[subproblem.label_columns] = True
    return Batch(
        bounds=np.cumsum([0] + [len(subproblem.rows) for subproblem in group]),
        rows=np.concatenate([subproblem.rows for subproblem in group], dtype=np.uint32, casting="unsafe"),
        targets=np.concatenate([subproblem.target for subproblem in group], dtype=np.uint32, casting="unsafe"),
        n_classes=np.array([subproblem.n_classes for subproblem in group], np.int64),
        label_masks=masks,
        weights=weights,
        binary=binary,
    )


class _Memory:
    """One thread's workspace and output, enlarged whenever a batch does not fit."""

    def __init__(self, columns: Columns, multilabel: sp.csr_array | None, stopped: threading.Event) -> None:
        self.columns, self.multilabel, self.stopped = columns, multilabel, stopped
        self.n_classes, self.scale = 0, 1

    def stop(self) -> None:
        """The kernel gives up as soon as it finds its memory full, so say that it is."""
        if hasattr(self, "work"):
            self.work.tree["full"] = True

    def fit(self, batch: Batch, settings: Settings) -> TreeArrays:
        if batch.n_classes.max() > self.n_classes:
            self.n_classes = max(MAX_TALLIED_CLASSES, int(batch.n_classes.max()))
            self._allocate()
        while True:
            out = self.out._replace(used=np.zeros(3, np.int64), roots=np.empty(len(batch.n_classes), np.int32))
            if fit_batch(self.columns, batch, settings, self.work, out):
                break
            if self.stopped.is_set():
                raise InterruptedError
            self.scale *= 4
            self._allocate()
        nodes, answers, cells = out.used
        by_node = [array[:nodes].copy() for array in (out.feature, out.child, out.value, out.weight)]
        by_cell = [array[:cells].copy() for array in (out.classes, out.shares)]
        return TreeArrays._make([out.roots, *by_node, np.diff(out.indptr[: answers + 1]), *by_cell])

    def _allocate(self) -> None:
        self.work: Workspace = make_workspace(self.columns, self.n_classes, self.multilabel, self.scale)
        n_nodes = 2 * len(self.work.nodes) + self.scale * 2**15
        n_cells = len(self.work.pool_counts) + self.scale * 2**15
        self.out = Output(
            used=np.empty(0),
            roots=np.empty(0),
            feature=np.empty(n_nodes, np.int32),
            child=np.empty(n_nodes, np.int32),
            value=np.empty(n_nodes),
            weight=np.empty(n_nodes, np.float32),
            source=np.empty(n_nodes, np.int32),
            indptr=np.empty(n_nodes + 1, np.int64),
            classes=np.empty(n_cells, np.int32),
            shares=np.empty(n_cells),
        )
        self.out.indptr[0] = 0
