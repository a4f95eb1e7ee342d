"""Validated training data, and what several methods derive from it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from mltorch.columns.row_metadata import RowMetadata
from mltorch.core.labels import Labels
from mltorch.core.queries import Queries
from mltorch.features.containers import Matrix
from mltorch.features.geometry import Geometry
from mltorch.features.relevance import relevance
from mltorch.features.schema import Features, Schema
from mltorch.features.term_weights import are_magnitudes_informative, find_term_weights
from mltorch.model_selection.validation import ValidationSet, ValidationSplitter, get_validation_size
from mltorch.runtime.workers import Workers

BY_RANK = {"rank": 1.0, "robust": 0.0, "mixed": 0.5}  # the scalings of `Geometry`
_SAMPLED_CELLS = 1 << 22


@dataclass(frozen=True)
class Training:
    """Rows of weight 0 are gone."""

    features: Features
    schema: Schema
    labels: Labels
    weights: np.ndarray | None
    device: torch.device
    threads: int
    is_auto: bool = False  # whether each step may choose its own device
    row_metadata: RowMetadata = field(default_factory=RowMetadata)
    is_encoded: bool = True  # False if `features` holds the caller's own rows
    hold_out: ValidationSet | None = None  # the rows whose held-out scores the caller wants
    derived: dict[Any, Any] = field(default_factory=dict)  # shared by the methods that are fitted on these rows

    @property
    def workers(self) -> Workers:
        return Workers(self.device, self.threads)

    @property
    def all_rows(self) -> np.ndarray:
        return np.arange(self.features.n_rows)

    def queries(self, rows: np.ndarray) -> Queries:
        """Some of the rows, to be predicted."""
        return Queries(self.features.take(rows), self.device, self.threads, self.is_auto)

    def take(self, rows: np.ndarray) -> "Training":
        weights = None if self.weights is None else self.weights[rows]
        parts = self.features.take(rows), self.schema, self.labels.take(rows), weights
        return Training(*parts, self.device, self.threads, self.is_auto, self.row_metadata.take(rows), self.is_encoded)

    def placed(self, device: torch.device) -> "Training":
        return replace(self, device=device)

    @cached_property
    def row_weights(self) -> np.ndarray:
        """With a mean of 1."""
        return np.ones(self.features.n_rows) if self.weights is None else self.weights / self.weights.mean()

    @cached_property
    def _known_weights(self) -> np.ndarray:
        unknown = 0 if self.labels.unknown is None else self.row_weights @ self.labels.unknown
        return np.full(self.labels.n_labels, float(self.features.n_rows)) - unknown

    def priors(self, smoothing: float = 0) -> np.ndarray:
        """Each label's weighted share of the rows in which it is known."""
        return (self.row_weights @ self.labels.matrix + smoothing) / (self._known_weights + 2 * smoothing).clip(1e-9)

    def cell_weights(self, rows: np.ndarray) -> np.ndarray:
        """The weights of validation rows, (rows, labels). An unknown label, and a row that is not scored, have 0."""
        known, weights = self.labels.known(rows), self.row_weights[rows] * self.splitter.is_scored[rows]
        return weights[:, None] * (np.ones(self.labels.n_labels) if known is None else known)

    def residuals(self, rows: slice | np.ndarray) -> np.ndarray:
        """The labels less their priors. An unknown one is 0, and the known ones are scaled up to make up for it."""
        values, known = (
            self.labels.by_row[rows].toarray() - self._derive("priors", self.priors),
            self.labels.known(rows),
        )
        return values if known is None else values * known * (self.features.n_rows / self._known_weights.clip(1e-9))

    def geometry(self, scaling: str, with_terms: bool = True) -> tuple[Geometry, Matrix]:
        """One of `BY_RANK`, and the rows as points in it. The words and n-grams of texts may be left out."""
        with_terms = with_terms or not self.schema.is_term.any()
        arguments = (
            self.schema,
            self.features,
            self._summaries,
            BY_RANK[scaling],
            with_terms,
            self.term_weights,
            self.threads,
        )
        return self._derive((scaling, with_terms), lambda: Geometry.learn(*arguments))

    @property
    def term_weights(self) -> np.ndarray | None:
        """The features whose rows are scaled to unit length, if any."""

        def select_features() -> np.ndarray | None:
            if (features := find_term_weights(self.schema, self.features.matrix)) is None:
                return None
            rows = self.all_rows[:: 1 + self.features.n_rows // 5000]
            summaries = self._derive("relevance", lambda: self._label_summaries(48))
            return (
                None
                if are_magnitudes_informative(self.features.matrix[rows][:, features], summaries[rows])
                else features
            )

        return self._derive("term weights", select_features)

    @property
    def learns_from_held_out(self) -> bool:
        """Whether the held-out rows are too many for the features' relevance to do without."""
        return self.hold_out is not None and 2 * len(self.hold_out.rows) > self.features.n_rows

    def _relevance(self, points: Matrix, without: np.ndarray | None) -> np.ndarray:
        if without is None:
            without = self.all_rows[:0] if self.hold_out is None or self.learns_from_held_out else self.hold_out.rows
        rows = np.delete(self.all_rows, without if len(without) < self.features.n_rows else [])
        rows = rows[:: 1 + len(rows) // 20_000]
        summaries = self._derive("relevance", lambda: self._label_summaries(48))
        return relevance(points[rows], summaries[rows] * np.sqrt(self.row_weights[rows, None]))

    def feature_weights(
        self, geometry: Geometry, points: Matrix, strength: float, without: np.ndarray | None = None
    ) -> np.ndarray | None:
        """By column of the points, from their relevance. The columns of an embedding or a text share one weight."""
        if (blocks := geometry.blocks).min(initial=0) == blocks.max(initial=0) >= 0:
            return None
        found = self._relevance(points, without)
        for block in np.unique(blocks[blocks >= 0]):
            found[blocks == block] = found[blocks == block].mean()
        return np.sqrt((found / found.mean()) ** strength + 0.05) if len(found) and np.ptp(found) > 0 else None

    def most_relevant(self, points: Matrix, count: int) -> np.ndarray | None:
        """Weights that keep `count` of the points' columns, or None if there are no more.

        The held-out labels have no say, since among very many columns some would fit them by chance. Where all rows are
        held out, the columns that vary most are kept.
        """
        if points.shape[1] <= count:
            return None
        is_blind = self.learns_from_held_out
        merits = (points * points).sum(axis=0) if is_blind else self._relevance(points, None)
        return np.bincount(np.argsort(-merits, kind="stable")[:count], minlength=points.shape[1]).astype(np.float32)

    @property
    def splitter(self) -> ValidationSplitter:
        def create_splitter() -> ValidationSplitter:
            arguments = self.labels.strata, self.row_metadata, self.threads
            if self.is_encoded:
                return ValidationSplitter.from_features(self.schema, self.features, *arguments)
            return ValidationSplitter.from_data(self.features.matrix, *arguments)

        return self._derive("splitter", create_splitter)

    def get_validation_set(self, rng: np.random.Generator, size: int | None = None) -> ValidationSet:
        """Return the caller's validation set, or else draw one of about `size` rows."""
        return self.hold_out or self.splitter.draw_validation_set(
            size or get_validation_size(self.features.n_rows), rng
        )

    def _derive[Value](self, key: Any, make: Callable[[], Value]) -> Value:
        if key not in self.derived:
            self.derived[key] = make()
        return self.derived[key]

    def _summaries(self) -> tuple[np.ndarray, np.ndarray]:
        def learn() -> tuple[np.ndarray, np.ndarray]:
            values, units = self._label_summaries(16), np.unique(self.splitter.units, return_inverse=True)[1]
            return values / max(values.std(axis=0).max(), 1e-9), np.random.default_rng(0).permutation(units.max() + 1)[
                units
            ]

        return self._derive("summaries", learn)

    def _label_summaries(self, count: int) -> np.ndarray:
        """Each row's residuals along their `count` principal directions, roughly."""
        n_rows, n_labels = self.labels.matrix.shape
        if n_labels <= count:
            return self.residuals(slice(None))
        sample = self.residuals(self.all_rows[:: 1 + n_rows * n_labels // _SAMPLED_CELLS])
        directions = np.random.default_rng(0).normal(size=(n_labels, count))
        factors = [sample.T @ sample] if n_labels < 6 * count else [sample.T, sample]  # whichever is less work
        for _ in range(3):
            directions = np.linalg.qr(np.linalg.multi_dot([*factors, directions]))[0]
        values = self.labels.by_row @ directions
        if self.labels.unknown is not None:
            values += self.labels.unknown @ (self.priors()[:, None] * directions)
        return values - values.mean(axis=0)
