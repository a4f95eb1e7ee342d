"""The base of all multi-label estimators: it validates once and restores the caller's container."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils import Tags

from mltorch.columns.encoder_spec import EncoderSpec, make_encoder_spec
from mltorch.columns.frames import check_same_order
from mltorch.columns.labels import LABEL_DTYPES
from mltorch.columns.named import with_names
from mltorch.columns.row_metadata import encode_groups, get_row_metadata
from mltorch.core.decisions import Decision
from mltorch.core.hierarchy import Hierarchy
from mltorch.core.labels import Labels, read_targets
from mltorch.core.outputs import LISTED, Prediction, Top
from mltorch.core.profile import Profile
from mltorch.core.queries import Cost, Queries, Work, arithmetic_for, fill
from mltorch.core.tagging import TaggingMixin
from mltorch.core.training import Training
from mltorch.datasets.restating import check_frame
from mltorch.features.containers import as_weights, from_tensor, like_input
from mltorch.features.estimator import TableClassifier
from mltorch.features.schema import Features, Schema
from mltorch.metrics.evaluator import evaluate
from mltorch.runtime.checks import check_choice, check_integer
from mltorch.runtime.devices import CPU, DeviceCache, has_float64, host_memory, place, read_device
from mltorch.runtime.memory import format_bytes
from mltorch.runtime.threads import count_threads


class MultiLabelClassifier(TaggingMixin, DeviceCache, TableClassifier, ABC):
    """A subclass supplies `_fit` and `_predict`, and keeps what it learns in NumPy arrays, off the device."""

    label_names_: list[str] | None
    profile_: Profile | None
    validation_split_: str | None  # how the rows behind `held_out_` were split, as in "by group"
    _takes_unknown_labels = False
    __metadata_request__fit: ClassVar = {"groups": True}

    @abstractmethod
    def _fit(self, training: Training) -> None:
        """Learn from validated data, into attributes whose names end with an underscore."""

    @abstractmethod
    def _predict(self, queries: Queries) -> Prediction:
        """The decisions and scores for one chunk of rows, as tensors on `queries.device`."""

    def _decide(self, queries: Queries) -> torch.Tensor:
        """For methods that can decide faster without scores."""
        return self._predict(queries).relevant

    def _top(self, queries: Queries, k: int) -> Top:
        """For methods that can find the best labels without scoring all."""
        return Top.of(self._predict(queries), k)

    def _predicts_from_lists(self) -> bool:
        """Whether every label that it predicts is among a row's `LISTED` best, which it finds without scoring all."""
        return False

    def _scores_per_row(self) -> int:
        return min(LISTED, self.n_labels_) if self._predicts_from_lists() else self.n_labels_

    @property
    def _lists_only_some(self) -> bool:
        """Whether most labels of a row get no score."""
        return self._scores_per_row() < self.n_labels_

    def _decision(self) -> Decision | None:
        """For methods that decide from their scores alone."""
        return None

    @property
    def _hierarchy(self) -> Hierarchy | None:
        return decision.hierarchy if (decision := self._decision()) else None

    def _top_cost(self, features: Features, k: int) -> Cost:
        return self._cost(features)

    @cached_property
    def _constant_(self) -> np.ndarray:
        """0 or 1 for a label that had that value in every training row, and NaN for the others."""
        return np.where(self.label_counts_ % self.n_rows_ == 0, self.label_counts_ / self.n_rows_, np.nan)

    def _pin_constants(self, scores: torch.Tensor) -> torch.Tensor:
        """For methods whose smoothing or votes would not by themselves predict a constant label."""
        constant = self.on(scores.device, "_constant_")
        return scores if np.isnan(self._constant_).all() else torch.where(constant.isnan(), scores, constant)

    def _with_constants(self, thresholds: Any) -> np.ndarray:
        """By label, with those of the constant labels out of every score's reach."""
        return np.where(np.isnan(self._constant_), thresholds, 2 - 3 * self._constant_)

    def _bytes_per_row(self) -> int:
        """Roughly what `_predict` needs for each row, which sets the size of a chunk."""
        return 32 * self.n_labels_

    def _steps_per_row(self) -> int | None:
        """Roughly the steps that a row costs, from which "auto" chooses a device. Unknown work goes to the GPU."""
        return None

    def _steps_to_fit(self, training: Training) -> float | None:
        """Likewise for those steps of fitting that a GPU could take."""
        return None

    def _has_small_steps(self, features: Features) -> bool:
        """Whether predicting these rows is many small operations in turn, which neither a GPU nor threads speed up."""
        return False

    def _cost(self, features: Features) -> Cost:
        n_values, matrix = self.schema_.n_values, features.matrix
        # Encoding copies a row a few times. It may make one dense that has a value in every 40th cell.
        cells = 10 * matrix.nnz // features.n_rows if sp.issparse(matrix) else int(n_values.clip(1).sum())
        return Cost(self._bytes_per_row(), 32 * cells, self._steps_per_row(), not self._has_small_steps(features))

    def _gains_from_gpu(self, features: Features) -> bool:
        return not self._has_small_steps(features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output, tags.target_tags.multi_output = False, True
        tags.classifier_tags.multi_class, tags.classifier_tags.multi_label = False, True
        return tags

    def fit(self, X: Any, y: Any = None, *, Y: Any = None, groups: Any = None) -> Self:
        """Learn from X of shape (rows, features) and the labels, y or Y.

        X is a NumPy array, a frame, a SciPy sparse matrix, a tensor or a list of texts. The labels are a 0/1 matrix of
        shape (rows, labels) in any such container, or a list of tags for each row. Rows with the same value in
        `groups`, of shape (rows,), stay on one side of every internal validation split.
        """
        return self._validate_and_fit(X, _one_of(y, Y), None, groups)

    def _validate_and_fit(self, X: Any, Y: Any, sample_weight: Any, groups: Any) -> Self:
        self._forget()
        resources = self._resources()
        check_same_order(X=X, Y=Y, sample_weight=sample_weight, groups=groups)
        schema, features = self._learn_columns(X)
        given = read_targets(Y, features.n_rows)
        check_frame(X, given)
        unknown_counts, weights = given.count_unknown(), as_weights(sample_weight, features.n_rows)
        if unknown_counts.any() and not self._takes_unknown_labels:
            raise ValueError(describe_unknown_labels(unknown_counts.sum(), type(self).__name__))
        for label in np.flatnonzero(unknown_counts == features.n_rows):
            raise ValueError(f"The label in column {label} is unknown in every training row. Leave it out.")
        metadata = get_row_metadata(X, None if groups is None else encode_groups(from_tensor(groups), features.n_rows))
        # Rows with weight 0 or without a known label are dropped, so the flags of the latter need no expansion.
        is_used = ~given.find_unknown_rows() & (True if weights is None else weights > 0)
        labels = Labels.of(given._replace(unknown_rows=None))
        training = Training(features, schema, labels, weights, *resources, metadata, not self._passes_columns)
        training = training if is_used.all() else training.take(np.flatnonzero(is_used))
        labels = training.labels
        self._fit_validated(training)
        self.label_dtype_, self.label_names_ = given.dtype, given.names
        if self._has_features:
            self.profile_ = Profile.learn(schema, features, None if labels.unknown is None else labels.n_known)
        return self

    @property
    def _passes_columns(self) -> bool:
        """Whether `fit` will pass X on without encoding it."""
        return False

    @property
    def _has_features(self) -> bool:
        """Otherwise it passes X on as it comes."""
        return True

    @property
    def _names(self) -> list[str]:
        return self.label_names_ or [f"y{j}" for j in range(self.n_labels_)]

    def _learn_columns(self, X: Any) -> tuple[Schema, Features]:
        return Schema.learn(
            X,
            self._setting("categorical_features"),
            self._text_detail(),
            self._get_encoder_spec(),
            self._named_device(),
        )

    def _fit_validated(self, training: Training) -> Self:
        self.schema_ = training.schema
        self.n_labels_ = training.labels.n_labels
        self.label_names_ = self.profile_ = self.validation_split_ = None
        self.label_counts_ = training.labels.counts.astype(np.int64)
        self.n_rows_ = training.features.n_rows
        self.label_dtype_ = "int64"
        self._copies: dict[Any, Any] = {}
        steps = self._steps_to_fit(training)
        training = training.placed(place(steps)) if training.is_auto else training
        with arithmetic_for(steps, training.device):
            self._fit(training)
        _ = self._constant_  # now, so that predicting changes no attribute
        # A pair for each label. Two plain numbers would make scikit-learn's scorers take two labels for one target.
        self.classes_ = np.tile([0, 1], (self.n_labels_, 1))
        return self

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_choice("its type of labels", self.label_dtype_, LABEL_DTYPES)
        if {len(self.classes_), len(self.label_counts_), len(self.label_names_ or self.classes_)} != {self.n_labels_}:
            raise ValueError("its labels are inconsistent")

    def _setting(self, name: str) -> Any:
        """A parameter that nested estimators of ours share. At its default, it is left to the inner one."""
        owner: Any = self
        while isinstance(inner := getattr(owner, "estimator", None), TableClassifier) and _is_default(owner, name):
            owner = inner
        return getattr(owner, name)

    def _get_encoder_spec(self) -> EncoderSpec | None:
        return make_encoder_spec(self._setting("encoder"), self._setting("encoder_prefix"))

    def _named_device(self) -> torch.device | None:
        return read_device(self._setting("device"))

    def _resources(self) -> tuple[torch.device, int, bool]:
        named = self._named_device()
        return named or CPU, count_threads(self._setting("n_jobs")), named is None

    def predict(self, X: Any) -> Any:
        """The 0/1 matrix of relevant labels, of shape (rows, labels), in Y's column order and type."""
        self._check_fitted()
        return self._answers(X, lambda part: [self._decide(part)], self.label_dtype_)[0]

    def predict_proba(self, X: Any) -> Any:
        """A score in [0, 1] for each label, of shape (rows, labels), in Y's column order."""
        return self._answers(X, lambda part: [self._predict(part).scores], "float64")[0]

    def predict_with_scores(self, X: Any) -> tuple[Any, Any]:
        """`predict(X)` and `predict_proba(X)` for the cost of one."""
        self._check_fitted()
        relevant, scores = self._answers(X, self._predict, self.label_dtype_, "float64")
        return relevant, scores

    def predict_top(self, X: Any, k: int = 5) -> tuple[Any, Any]:
        """Each row's k best labels, as Y's column numbers from the best, and their scores.

        Both have shape (rows, k), or fewer columns if there are fewer labels. Nothing of size rows × labels is made.
        """
        labels, scores, _ = (
            like_input(each, X) for each in self._all_top(self._queries(X), check_integer("k", k, 1), CPU)
        )
        return labels, scores

    def _all_top(self, queries: Queries, k: int, home: torch.device) -> Top:
        k = min(k, self.n_labels_)
        kinds = torch.int64, torch.float64, torch.bool
        return Top(
            *self._fill(queries, lambda part: self._top(part, k), self._top_cost(queries.features, k), k, home, kinds)
        )

    def summary(self) -> str:
        """What was chosen in fitting, if anything."""
        self._check_fitted()
        return ""

    def _describe_validation(self, metrics: dict[str, float], objective: str) -> str:
        values = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items() if name != "rows")
        split = f"\nThe rows were split {self.validation_split_}." if self.validation_split_ else ""
        return f"On {metrics['rows']:,} held-out rows, tuned for {objective}: {values}.{split}"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Subset accuracy: the share of rows whose label set is exactly right."""
        check_same_order(X=X, y=y, sample_weight=sample_weight)
        return float(
            evaluate(y, self.predict(X), metrics="subset_accuracy", sample_weight=sample_weight)["subset_accuracy"]
        )

    def _answers(self, X: Any, work: Work, *dtypes: str) -> list[Any]:
        """An array knows the labels' names, if they have any, so that the metrics can match it by name."""
        home = X.device if torch.is_tensor(X) and has_float64(X.device) else CPU
        answers = [like_input(each, X) for each in self._in_chunks(self._queries(X), work, home, *dtypes)]
        is_named = self.label_names_ and not torch.is_tensor(X)
        return [with_names(each, self.label_names_ or []) for each in answers] if is_named else answers

    def _queries(self, X: Any) -> Queries:
        return Queries(self._encode(X), *self._resources())

    def _all_scores(self, queries: Queries) -> torch.Tensor:
        """For a method that is made of others. They come back on `queries.device`, wherever they are computed."""
        return self._in_chunks(queries, lambda part: [self._predict(part).scores], queries.device, "float64")[0]

    def _in_chunks(self, queries: Queries, work: Work, home: torch.device, *dtypes: str) -> list[torch.Tensor]:
        kinds, n_rows = [getattr(torch, name) for name in dtypes], queries.features.n_rows
        if (size := n_rows * self.n_labels_ * sum(kind.itemsize for kind in kinds)) > host_memory() / 2:
            raise ValueError(
                f"A result for {n_rows:,} rows and {self.n_labels_:,} labels would take {format_bytes(size)}, more "
                f"than half of the memory limit of {format_bytes(host_memory())}. Use predict_top, or fewer rows."
            )
        return self._fill(queries, work, self._cost(queries.features), self.n_labels_, home, kinds)

    def _fill(
        self, queries: Queries, work: Work, cost: Cost, width: int, home: torch.device, kinds: Sequence[torch.dtype]
    ) -> list[torch.Tensor]:
        features = queries.features
        if queries.is_auto:
            steps = cost.steps and cost.steps * features.n_rows
            queries = queries._replace(device=place(steps) if self._gains_from_gpu(features) else CPU)
        with torch.inference_mode(False):
            outputs = [torch.empty(features.n_rows, width, dtype=kind, device=home) for kind in kinds]
        fill(outputs, work, queries, cost)
        return outputs


class WeightedClassifier(MultiLabelClassifier):
    """A multi-label estimator whose training rows can have weights."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, Y: Any = None, groups: Any = None) -> Self:
        """Learn from X of shape (rows, features) and the labels, y or Y.

        X is a NumPy array, a frame, a SciPy sparse matrix, a tensor or a list of texts. The labels are a 0/1 matrix of
        shape (rows, labels) in any such container, or a list of tags for each row. `sample_weight` has shape (rows,).
        To C4.5 weights count as rows do, so those with a mean under 1 are rescaled to 1. Rows with the same value in
        `groups`, of shape (rows,), stay on one side of every internal validation split.
        """
        return self._validate_and_fit(X, _one_of(y, Y), sample_weight, groups)


def describe_unknown_labels(count: int, method: str) -> str:
    return (
        f"Y has {count:,} unknown labels, which are not taken for 0. {method} cannot use them; BinaryRelevance (br) "
        "can, and so can AutoClassifier (default), blend, ridge, forest, boosting, mlp, linear and labeltree."
    )


def _one_of(y: Any, Y: Any) -> Any:
    if y is not None and Y is not None:
        raise ValueError("Give the labels as y or as Y, not as both.")
    return Y if y is None else y


def _is_default(estimator: Any, name: str) -> bool:
    value = getattr(estimator, name)
    if name in ("encoder", "encoder_prefix"):
        return value is None
    return isinstance(value, str | int) and value == (-1 if name == "n_jobs" else "auto")
