"""Trees of linear models over clustered labels, for tens of thousands of labels."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.labels import Labels
from mltorch.core.outputs import LISTED, Top
from mltorch.core.queries import Cost, Queries
from mltorch.core.training import Training
from mltorch.core.tuning import check_tunable, tune_on_lists
from mltorch.features.schema import Features
from mltorch.features.text import EVERYTHING, Detail
from mltorch.linear.beam import MOST_CHILDREN
from mltorch.linear.dual_descent import Rows
from mltorch.linear.tree_builder import Model, Node, Settings, TreeBuilder, pack, unit_rows
from mltorch.methods.calibration import learn_curve, on_curve
from mltorch.metrics.lists import ListEvaluator
from mltorch.output.progress import progress
from mltorch.runtime.checks import check_choice, check_integer, check_number, make_rng
from mltorch.runtime.devices import to_device
from mltorch.runtime.threads import map_threads

_MIN_ROWS_TO_TUNE = 200
_MIN_VALIDATION_SIZE, _MAX_VALIDATION_SIZE = 400, 4000


class LabelTree(HeldOutClassifier):
    """Labels clustered into balanced trees, with a linear SVM for each child of each node, and beam search.

    A label's score is the product of the chances along its path, averaged over the trees. Only a row's best 100 labels
    get a score above 0. From 200 rows, the first tree is fitted without up to 4,000 validation rows, on which it
    calibrates the scores and tunes the threshold; with fewer rows the threshold is 0.5. The other trees, or a lone tree
    once it is tuned, are fitted on all rows. All the work is done on the CPU.

    Parameters
    ----------
    n_trees : int, default=3
        Each has its own clustering.
    leaf_size : int, default=100
        The most labels in a leaf, up to 255. Any other node has up to 16 children.
    C : float, default=None
        The inverse of the L2 penalty. Rows are scaled to length 1. The default is 8 over the mean number of rows per
        label, within 0.7 to 6: with few rows, a stronger penalty would leave the ranking to the intercepts.
    prune : float, default=0.1
        Smaller weights are dropped.
    beam : int, default=10
        The nodes of each level that a search follows.
    tune_for : str, default="micro_f1"
        The metric of label sets that the threshold is tuned for.
    verbose : bool, default=True
        Whether a long fit shows its progress in a terminal or notebook.

    Attributes
    ----------
    threshold_ : float
    held_out_ : dict
        Metrics of the first tree on the validation rows, and their number as `rows`.

    References
    ----------
    Prabhu, Kag, Harsola, Agrawal and Varma (2018). Parabel: partitioned label trees for extreme classification with
    application to dynamic search advertising. WWW.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> LabelTree(random_state=0).fit(X, Y).predict_top([[0.15], [0.85]], k=1)[0].tolist()
    [[0], [1]]
    """

    def __init__(
        self,
        n_trees: int = 3,
        *,
        leaf_size: int = 100,
        C: float | None = None,
        prune: float = 0.1,
        beam: int = 10,
        tune_for: str = "micro_f1",
        verbose: bool = True,
        encoder: Any = None,
        encoder_prefix: str | None = None,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.n_trees = n_trees
        self.leaf_size = leaf_size
        self.C = C
        self.prune = prune
        self.beam = beam
        self.tune_for = tune_for
        self.verbose = verbose
        self.encoder = encoder
        self.encoder_prefix = encoder_prefix
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def _text_detail(self) -> Detail:
        return EVERYTHING

    def _steps_to_fit(self, training: Training) -> float:
        return 1

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        check_tunable("tune_for", self.tune_for)
        check_choice("verbose", self.verbose, (True, False))
        check_integer("beam", self.beam, 1)
        leaf_size = int(check_number("leaf_size", check_integer("leaf_size", self.leaf_size, 2), 2, MOST_CHILDREN))
        C = float(np.clip(8 / max(training.labels.counts.mean(), 1), 0.7, 6)) if self.C is None else self.C
        settings = Settings(leaf_size, check_number("C", C, 0, above=True), check_number("prune", self.prune, 0))
        (self.geometry_, points), rng = training.geometry("mixed"), make_rng(self.random_state)
        X, tree_count = unit_rows(points), check_integer("n_trees", self.n_trees, 1)
        self.threshold_ = 0.5
        self.curve_: np.ndarray | None = None
        self.held_out_: dict[str, float] = {}
        trees: list[list[Node]] = []
        models: list[Model] = []
        size = min(self.n_rows_ // 5, int(np.clip(self.n_rows_ // 20, _MIN_VALIDATION_SIZE, _MAX_VALIDATION_SIZE)))
        if self.n_rows_ >= _MIN_ROWS_TO_TUNE:
            train, test = training.splitter.make_holdout(size, rng)
            if len(train) and len(test := test[-_MAX_VALIDATION_SIZE:]):
                trees, models = self._grow_trees(X, train, 1, settings, rng, training)
                self.trees_ = pack(trees, models, X.shape[1], self.n_labels_)
                self._tune(X[test], training.labels.take(test), training.row_weights[test])
                self.validation_split_ = training.splitter.describe()
        if tree_count == 1:
            trees, models = [], []
        new_trees, new_models = self._grow_trees(X, None, tree_count - len(trees), settings, rng, training)
        self.trees_ = pack(trees + new_trees, models + new_models, X.shape[1], self.n_labels_)
        return np.empty((0, self.n_labels_))

    def _grow_trees(
        self,
        X: sp.csr_array,
        rows: np.ndarray | None,
        tree_count: int,
        settings: Settings,
        rng: np.random.Generator,
        training: Training,
    ) -> tuple[list[list[Node]], list[Model]]:
        """Return trees that are fitted on `rows`, or on all rows if that is None, and the models of their nodes."""
        labels, weights = training.labels, training.row_weights
        if rows is not None:
            X, labels, weights = X[rows], labels.take(rows), weights[rows]
        builder = TreeBuilder(X, labels.matrix, labels.unknown, weights, settings)
        is_shown = self.verbose and labels.matrix.nnz > 100_000
        with progress("Clustering the labels", tree_count, is_shown):
            trees = map_threads(builder.cluster, rng.spawn(tree_count), training.threads)
        nodes = [(node, index == 0, int(rng.integers(2**62))) for tree in trees for index, node in enumerate(tree)]
        completed_counts = iter(range(1, len(nodes) + 1))
        with progress("Fitting the label trees", len(nodes), is_shown) as show:
            models = map_threads(
                lambda job: (builder.fit(*job), show(next(completed_counts)))[0], nodes, training.threads
            )
        return trees, models

    def _tune(self, X: sp.csr_array, labels: Labels, weights: np.ndarray) -> None:
        found, scores = self.trees_.search(Rows.of(X), self.beam, min(30, self.n_labels_))
        lists = ListEvaluator(labels.by_row, labels.unknown_by_row, found, weights)
        self.curve_ = learn_curve(scores[lists.is_known], lists.hits[lists.is_known])
        scores = on_curve(scores, self.curve_)
        self.threshold_, relevant = tune_on_lists(lists, scores, self.tune_for, self.never_empty_)
        self.held_out_ = {"rows": labels.n_rows} | {
            name: lists.value(name, relevant)
            for name in (self.tune_for, "micro_f1", "precision_at_1", "precision_at_5")
        }

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.trees_.n_labels != self.n_labels_:
            raise ValueError("its trees do not fit its labels")

    def summary(self) -> str:
        """How well it did on held-out rows."""
        self._check_fitted()
        return self._describe_validation(self.held_out_, self.tune_for) if self.held_out_ else ""

    def _threshold(self) -> float:
        return self.threshold_

    def _gains_from_gpu(self, features: Features) -> bool:
        return False

    def _steps_per_row(self) -> int:
        return 1000 * self.beam * len(self.trees_.roots)

    def _predicts_from_lists(self) -> bool:
        return not self.hierarchy_

    def _top_cost(self, features: Features, k: int) -> Cost:
        cost = self._cost(features)
        return cost if self.hierarchy_ else cost._replace(bytes=10_000 + 64 * (k + features.cells_per_row))

    def _search(self, queries: Queries, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        rows = Rows.of(unit_rows(self.geometry_.transform(queries.features)))
        labels, scores = self.trees_.search(rows, check_integer("beam", self.beam, 1), k)
        scores = scores if self.curve_ is None else on_curve(scores, self.curve_)
        scores[:, LISTED:] = 0
        return to_device(labels, queries.device), to_device(scores, queries.device)

    def _top(self, queries: Queries, k: int) -> Top:
        if self.hierarchy_:
            return super()._top(queries, k)
        labels, scores = self._search(queries, k)
        return Top(labels, scores, self._decision().of_lists(labels, scores))

    def _scores(self, queries: Queries) -> torch.Tensor:
        labels, scores = self._search(queries, min(LISTED, self.n_labels_))
        scores = scores.new_zeros(len(scores), self.n_labels_).scatter_(1, labels, scores)
        return self.hierarchy_.capped(scores) if self.hierarchy_ else scores
