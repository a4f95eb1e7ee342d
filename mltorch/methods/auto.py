"""The default method: a stack of strong models, chosen for the data's shape."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mltorch.columns.limits import has_many_labels
from mltorch.core.decisions import Decision
from mltorch.core.explanations import LOG_ODDS, MARGIN, SCORE
from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.core.outputs import Top
from mltorch.core.queries import Cost, Queries
from mltorch.core.training import Training
from mltorch.core.tuning import Tuner, check_tunable
from mltorch.features.containers import count_values
from mltorch.features.schema import Features
from mltorch.features.text import EVERYTHING, Detail
from mltorch.methods.calibration import (
    calibrated,
    calibration_for,
    check_calibration,
    in_context,
    learn_context,
    squash,
)
from mltorch.methods.labeltree import LabelTree
from mltorch.methods.members import Shape, choose_members
from mltorch.methods.stacking import learn_weights
from mltorch.metrics.evaluator import evaluate
from mltorch.model_selection.concept_drift import detect_concept_drift
from mltorch.model_selection.sampling import sample_rows
from mltorch.model_selection.validation import get_validation_size
from mltorch.output.escaping import some_of
from mltorch.output.progress import progress
from mltorch.runtime.checks import check_choice, make_rng

_MOST_ROWS, _MOST_CELLS = 500_000, 60_000_000  # beyond both, a weighted sample of the rows is used
_JUDGED_CELLS = 1 << 21  # rows × labels
_FEWEST_JUDGED, _AMPLE = 30, 4000
_WORTH_A_BAR = 500_000  # cells of X
_TREE = "label tree"
_REPORTED = ("micro_f1", "macro_f1", "micro_pr_auc")


class AutoClassifier(HeldOutClassifier):
    """A few strong models, with their weights, the calibration and the decision learned from held-out scores.

    The members are kernel ridges, boosted trees, a forest, a network and a linear model, as far as each suits the shape
    of the data; for many thousands of labels, a `LabelTree` alone. The scores are probabilities. If every training row
    has a label, so has every prediction, and in a hierarchy no child scores above its parent.

    Parameters
    ----------
    tune_for : str, default="micro_f1"
        The metric of label sets that the decision is tuned for. "macro_f1" gives each label a threshold of its own.
    verbose : bool, default=True
        Whether a long fit shows its progress in a terminal or notebook.

    Attributes
    ----------
    members_ : dict
        The fitted models that are in use, by name.
    weights_ : ndarray of shape (members, labels)
    thresholds_ : ndarray of shape (labels,)
    held_out_ : dict
        Metrics of the held-out scores, with the number of those `rows`. They are a little optimistic, since the weights
        and thresholds come from the same scores. It is empty for under 30 rows.
    validation_split_ : str or None
        How the rows were split for those metrics: at random, by group or into blocks of time.
    drifted_labels_ : ndarray of int
        With a time column, the labels whose relation to the features changed in the latest rows. Only those rows teach
        them.

    References
    ----------
    Wolpert (1992). Stacked generalization. Neural Networks 5.

    Breiman (1996). Stacked regressions. Machine Learning 24.

    Examples
    --------
    >>> X = [[0.1], [0.2], [0.3], [0.7], [0.8], [0.9]]
    >>> Y = [[1, 0, 0]] * 3 + [[0, 1, 1]] * 3
    >>> AutoClassifier(random_state=0).fit(X, Y).predict([[0.15], [0.85]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    """

    calibration_: np.ndarray | None

    def __init__(
        self,
        *,
        tune_for: str = "micro_f1",
        verbose: bool = True,
        encoder: Any = None,
        encoder_prefix: str | None = None,
        random_state: Any = None,
        categorical_features: Any = "auto",
        device: str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.tune_for = tune_for
        self.verbose = verbose
        self.encoder = encoder
        self.encoder_prefix = encoder_prefix
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    @property
    def thresholds_(self) -> np.ndarray | None:
        return self.decision_.thresholds

    def _text_detail(self) -> Detail:
        return EVERYTHING

    def _steps_to_fit(self, training: Training) -> float:
        return 1  # each member chooses its own device

    def _fit_and_judge(self, training: Training) -> np.ndarray:
        check_tunable("tune_for", self.tune_for)
        check_choice("verbose", self.verbose, (True, False))
        rng, cells = make_rng(self.random_state), self.n_rows_ * training.features.cells_per_row
        self.sampled_row_count_: int | None = None
        self.recent_model_: AutoClassifier | None = None
        self.drifted_labels_ = np.empty(0, np.int64)
        if self.n_rows_ > _MOST_ROWS and cells > _MOST_CELLS and not (training.schema.texts or self._has_many_labels):
            size = max(_MOST_ROWS, self.n_rows_ * _MOST_CELLS // cells)
            rows, factors = sample_rows(training.labels.by_row, size, rng)
            weights, self.sampled_row_count_ = training.row_weights[rows] * factors, len(rows)
            training = replace(training.take(rows), weights=weights / weights.mean())
        points = training.geometry("mixed")[1]
        (n_rows, width), is_term = points.shape, training.schema.is_term
        text = bool(is_term.any()), int(is_term.any() * (~is_term).sum())
        shape = Shape(
            n_rows, width, 1 + count_values(points) // n_rows, self.n_labels_, *text, training.labels.counts.mean()
        )
        if shape.needs_label_tree:
            return self._fit_label_tree(training)
        members = choose_members(shape)
        # A lone linear model is quick to fit fold by fold, and rare labels need many rows for their thresholds.
        count = min(n_rows, 50_000) if list(members) == ["linear"] else get_validation_size(n_rows)
        rows, fit_member = _plan_validation(training, min(count, max(1000, _JUDGED_CELLS // self.n_labels_)), rng)
        with progress("Fitting", len(members) + 1, self.verbose and cells > _WORTH_A_BAR) as show:
            scores = []
            for done, (name, member) in enumerate(members.items()):
                show(done, f"Fitting the {name}")
                scores.append(fit_member(member.set_params(random_state=int(rng.integers(2**31)))))
            show(len(members), "Weighing the members")
            final_scores = self._learn_from(members, rows, scores, training)
            if len(final_scores) and training.splitter.timeline is not None:
                self._adapt_to_drift(rows, final_scores, training, rng)
        return final_scores

    @property
    def _has_many_labels(self) -> bool:
        return has_many_labels(self.n_rows_, self.n_labels_)

    def _fit_label_tree(self, training: Training) -> np.ndarray:
        """It stands alone, and calibrates and tunes itself on its top lists."""
        tree_count = 4 if self._has_many_labels else 3
        tree = LabelTree(tree_count, tune_for=self.tune_for, verbose=self.verbose, random_state=self.random_state)
        tree._fit_validated(training)
        self.members_: dict[str, Any] = {_TREE: tree}
        self.weights_, self.calibration_ = np.ones((1, self.n_labels_)), None
        self.decision_, self.held_out_ = tree._decision(), tree.held_out_
        self.validation_split_ = tree.validation_split_
        return np.empty((0, self.n_labels_))

    def _learn_from(
        self, members: dict[str, Any], rows: np.ndarray, scores: list[np.ndarray], training: Training
    ) -> np.ndarray:
        """`scores` are each member's out-of-fold scores of the validation `rows`."""
        self.priors_ = training.priors()
        self.calibration_ = None
        self.context_: np.ndarray | None = None
        self.held_out_ = {}
        if len(rows) < _FEWEST_JUDGED or any(len(own) != len(rows) for own in scores):
            self.members_, self.weights_ = members, np.full((len(members), self.n_labels_), 1 / len(members))
            self.decision_ = super()._decision()
            return np.empty((0, self.n_labels_))
        truth, cell_weights = training.labels.by_row[rows].toarray(), training.cell_weights(rows)
        weights = learn_weights(np.stack(scores), truth, cell_weights, self.priors_)
        used = np.flatnonzero(weights.any(axis=1)).tolist()
        self.members_, self.weights_ = (
            {name: members[name] for name in np.take(list(members), used).tolist()},
            weights[used],
        )
        mixed = self._mix([torch.from_numpy(scores[at]) for at in used])
        self.calibration_ = calibration_for(training, rows, mixed.numpy())
        if self.calibration_ is not None:
            evidence = torch.from_numpy(truth).double(), torch.from_numpy(cell_weights)
            self.context_ = learn_context(calibrated(mixed, torch.from_numpy(self.calibration_)), *evidence)
        final = self._finish(mixed)
        is_macro = self.tune_for.startswith("macro")
        is_ample = self.tune_for == "micro_f1" and len(rows) >= _AMPLE  # enough to mend each label's calibration
        tuner = Tuner(
            truth, final.numpy(), self.tune_for, cell_weights, never_empty=self.never_empty_, calibrated=not is_ample
        )
        tuned = tuner.decision("per_label" if is_macro or (is_ample and training.schema.texts) else "global")
        self.decision_ = replace(super()._decision(), thresholds=self._with_constants(tuned.thresholds))
        arguments = np.where(cell_weights > 0, truth, np.nan), self.decision_(final).numpy(), final.numpy()
        weighted = None if training.weights is None else training.weights[rows]
        found = evaluate(*arguments, metrics=dict.fromkeys([self.tune_for, *_REPORTED]), sample_weight=weighted)
        self.held_out_ = {"rows": len(rows), **found}
        self.validation_split_ = training.splitter.describe()
        return final.numpy()

    def _adapt_to_drift(
        self, rows: np.ndarray, scores: np.ndarray, training: Training, rng: np.random.Generator
    ) -> None:
        """If the validation `scores` show drifted labels, fit a model for them on the rows after the change point."""
        assert training.splitter.timeline is not None
        ranks = training.splitter.timeline.ranks
        order = ranks[rows].argsort()
        rows, y_true = rows[order], training.labels.by_row[rows[order]].toarray()
        drifted_labels, start = detect_concept_drift(y_true, scores[order], training.cell_weights(rows), self.priors_)
        if not len(drifted_labels):
            return
        model = AutoClassifier(tune_for=self.tune_for, verbose=False, random_state=int(rng.integers(2**31)))
        model._fit_validated(training.take(np.flatnonzero(ranks >= ranks[rows[start]])))
        self.recent_model_, self.drifted_labels_ = model, drifted_labels
        assert self.thresholds_ is not None and model.thresholds_ is not None
        self.thresholds_[drifted_labels] = model.thresholds_[drifted_labels]

    def _mix(self, scores: list[torch.Tensor]) -> torch.Tensor:
        priors, weights = (self.on(scores[0].device, name) for name in ("priors_", "weights_"))
        return squash(sum(((own - priors).mul_(weight) for own, weight in zip(scores, weights, strict=True)), priors))

    def _finish(self, mixed: torch.Tensor) -> torch.Tensor:
        scores = mixed if self.calibration_ is None else calibrated(mixed, self.on(mixed.device, "calibration_"))
        scores = scores if self.context_ is None else in_context(scores, self.context_)
        return self.hierarchy_.capped(scores) if self.hierarchy_ else scores

    def _decision(self) -> Decision:
        return self.decision_

    def _linear_part(self) -> Any:
        return self.members_.get("linear")

    def _contributes_to(self) -> str:
        """Near 1 a probability hardly moves. A label tree's can be 0, which has no log-odds."""
        is_linear = list(self.members_) == ["linear"] and self.recent_model_ is None
        return MARGIN if is_linear else SCORE if _TREE in self.members_ else LOG_ODDS

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_calibration(self.calibration_, self.n_labels_)

    def _bytes_per_row(self) -> int:
        return super()._bytes_per_row() + 8 * self.weights_.size

    def _cost(self, features: Features) -> Cost:
        models = [*self.members_.values(), *filter(None, [self.recent_model_])]
        return super()._cost(features).with_parts(model._cost(features) for model in models)

    def _gains_from_gpu(self, features: Features) -> bool:
        return _TREE not in self.members_

    def _scores(self, queries: Queries) -> torch.Tensor:
        if _TREE in self.members_:
            return self.members_[_TREE]._all_scores(queries)
        scores = self._finish(self._mix([member._all_scores(queries) for member in self.members_.values()]))
        if self.recent_model_ is None:
            return scores
        drifted = self.on(scores.device, "drifted_labels_")
        scores.index_copy_(1, drifted, self.recent_model_._all_scores(queries).index_select(1, drifted))
        return self.hierarchy_.capped(scores) if self.hierarchy_ else scores

    def _top(self, queries: Queries, k: int) -> Top:
        return (
            self.members_[_TREE]._all_top(queries, k, queries.device)
            if _TREE in self.members_
            else super()._top(queries, k)
        )

    def _predicts_from_lists(self) -> bool:
        return _TREE in self.members_ and not self.hierarchy_

    def _top_cost(self, features: Features, k: int) -> Cost:
        if _TREE in self.members_:
            return self.members_[_TREE]._top_cost(features, k)._replace(steps=1)
        return super()._top_cost(features, k)

    def summary(self) -> str:
        """What was chosen, and how well it did on held-out rows."""
        self._check_fitted()
        shares = self.weights_ @ (self.label_counts_ + 1)
        members = sorted(zip(shares / shares.sum(), self.members_, strict=True), reverse=True)
        lines = ["Members: " + ", ".join(f"{name} {share:.0%}" for share, name in members) + "."]
        if self.sampled_row_count_:
            lines.append(
                f"Fitted on a weighted sample of {self.sampled_row_count_:,} of the {self.n_rows_:,} rows, which keeps "
                "the rows of rare labels."
            )
        if self.held_out_:
            lines.append(self._describe_validation(self.held_out_, self.tune_for))
        if self.recent_model_ is not None:
            lines.append(
                f"Concept drift in {some_of(np.take(self._names, self.drifted_labels_).tolist())}: predicted from the "
                f"latest {self.recent_model_.n_rows_:,} rows alone. The held-out metrics omit that correction."
            )
        return "\n".join(lines)


def _plan_validation(
    training: Training, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, Callable[[HeldOutClassifier], np.ndarray]]:
    """Return about `size` validation rows, and a function that fits a member and returns its scores of them."""
    splitter = training.splitter
    if splitter.is_crossed:  # No member's own folds are free of leakage, so each is fitted twice.
        train_rows, test_rows = splitter.make_holdout(size, rng)
        subset = training.take(train_rows)

        def fit_twice(member: HeldOutClassifier) -> np.ndarray:
            scores = member._fit_validated(subset)._all_scores(training.queries(test_rows)).cpu().numpy()
            member._fit_validated(training)
            return scores

        if len(train_rows) and len(test_rows):
            return test_rows, fit_twice
    validation_set = training.get_validation_set(rng, size)
    training, is_scored = replace(training, hold_out=validation_set), splitter.is_scored[validation_set.rows]

    def fit_once(member: HeldOutClassifier) -> np.ndarray:
        scores = member._fit_holding_out(training)
        return scores[is_scored] if len(scores) == len(is_scored) else scores[:0]

    return validation_set.rows[is_scored], fit_once
