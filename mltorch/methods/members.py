"""Which models `AutoClassifier` fits on data of a given shape, and how large each may be.

The sizes come from counts of operations, and never from a clock, so that a seed fixes the result.
"""

from math import ceil, sqrt
from typing import Any, NamedTuple

import numpy as np

from mltorch.columns.limits import has_many_labels
from mltorch.core.held_out_classifier import HeldOutClassifier
from mltorch.methods.boosting import MOST_FEATURES, MultiLabelBoosting
from mltorch.methods.forest import MultiLabelForest
from mltorch.methods.linear import MOST_WEIGHTS, MultiLabelLinear
from mltorch.methods.mlp import MOST_INPUTS, MultiLabelMLP
from mltorch.methods.ridge import DEFAULT_COMPONENTS, MAX_EXACT_ROWS, MultiLabelKernelRidge
from mltorch.model_selection.validation import MAX_FULLY_VALIDATED_ROWS
from mltorch.trees.boosted.grower import LABELS_PER_TREE

_SMALL = 1500  # rows, on which everything is cheap
_LARGE = 20_000  # rows
_LABELS_FOR_A_NETWORK = 40
# From this many labels, a label tree replaces linear weights that would outnumber the data's nonzero values so far.
_MIN_TREE_LABELS, _MAX_WEIGHTS_PER_VALUE = 300, 20
_MIN_ROWS_PER_LABEL = 4  # With fewer, a model fitted without a fold lacks many labels, so stacking has no evidence.


class Shape(NamedTuple):
    rows: int
    width: int  # of the points
    cells: int  # stored for a row
    labels: int
    has_text: bool = False
    beside_words: int = 0  # with text, the features that are not its terms
    rows_per_label: float = np.inf

    @property
    def is_wide(self) -> bool:
        """As text is. Such rows are nearly orthogonal, and linear models do best."""
        return self.width > MOST_INPUTS and (self.has_text or self.width > 10 * self.cells)

    @property
    def needs_label_tree(self) -> bool:
        too_many_weights = self.is_wide and self.width * self.labels > MOST_WEIGHTS / 2 and self.rows > MAX_EXACT_ROWS
        outgrows_data = (
            self.labels >= _MIN_TREE_LABELS
            and self.width * self.labels > _MAX_WEIGHTS_PER_VALUE * self.rows * self.cells
        )
        lacks_examples = self.labels >= _MIN_TREE_LABELS / 3 and self.rows_per_label < _MIN_ROWS_PER_LABEL
        is_text_like = self.has_text or self.is_wide
        return (
            has_many_labels(self.rows, self.labels)
            or too_many_weights
            or (is_text_like and (outgrows_data or lacks_examples))
        )


def choose_members(shape: Shape) -> dict[str, HeldOutClassifier]:
    members = _ridges(shape) | {
        "linear": _linear(shape),
        "boosting": _boosting(shape),
        "forest": _forest(shape),
        "network": _network(shape),
    }
    return {name: member for name, member in members.items() if member is not None}


def _ridges(shape: Shape) -> dict[str, HeldOutClassifier | None]:
    """One weighs the features by their relevance, and one does not."""
    size = int(np.clip(sqrt(4e11 / shape.rows), 500, DEFAULT_COMPONENTS)) if shape.rows > MAX_EXACT_ROWS else None
    if shape.is_wide:
        fits = shape.rows <= MAX_EXACT_ROWS / 2 or shape.width * shape.labels > MOST_WEIGHTS
        return {
            "ridge": MultiLabelKernelRidge(n_components=size, relevance=0, calibrate=False) if fits else None,
            "ridge without words": MultiLabelKernelRidge(n_components=size, use_words=False, calibrate=False)
            if shape.beside_words
            else None,
        }
    if size:
        return {"ridge": MultiLabelKernelRidge(n_components=size, calibrate=False)}
    ridges: dict[str, dict[str, Any]] = {
        "ridge": {"relevance": 0, "scaling": "robust"},
        "weighted ridge": {"relevance": 1},
    }
    if shape.rows <= 3000:
        ridges["local ridge"] = {"kernel": "exponential", "gamma": 2.5, "alpha": 0.1, "relevance": 1}
        ridges["smooth ridge"] = {"kernel": "rbf", "gamma": 0.5, "alpha": 1}
    return {name: MultiLabelKernelRidge(calibrate=False, **settings) for name, settings in ridges.items()}


def _linear(shape: Shape) -> HeldOutClassifier | None:
    suits = shape.has_text or (shape.width > 10 * shape.cells and shape.width > MOST_FEATURES)
    return MultiLabelLinear() if suits and shape.width * shape.labels <= MOST_WEIGHTS else None


def _boosting(shape: Shape) -> HeldOutClassifier | None:
    """As many rounds as the budget allows. Fewer take larger steps."""
    width, groups = min(shape.width, MOST_FEATURES), ceil(shape.labels / LABELS_PER_TREE)
    share = float(np.clip(16 / width, 0.03, 0.2))
    folds = 2 if shape.rows > MAX_FULLY_VALIDATED_ROWS else 8 if shape.rows <= _SMALL and groups == 1 else 4
    each_round = folds * groups * 6 * (min(0.7 * shape.rows + 600, 12_000) * max(4, share * width) + 3 * shape.rows)
    budget = 3e8 + 3e4 * shape.rows**1.15 * shape.labels**0.1
    if shape.rows > _LARGE and shape.labels >= _LABELS_FOR_A_NETWORK:  # there more rounds cost much and gain little
        budget *= 0.4
    rounds = int(min(600, min(budget, 3e10) / each_round))
    if rounds < 40 or (shape.has_text and shape.is_wide and not 0 < shape.beside_words < 100):
        return None
    rate = float(np.clip(24 / rounds, 0.06, 0.4))
    return MultiLabelBoosting(max_rounds=rounds, learning_rate=rate, max_features=share, n_boosters=folds)


def _forest(shape: Shape) -> HeldOutClassifier | None:
    if shape.rows > _LARGE or shape.is_wide:
        return None
    drawn = ceil(max(sqrt(shape.width), min(0.3 * shape.width, 40)))
    trees = int(np.clip(300_000 / shape.rows, 32, 300))
    return MultiLabelForest(trees, max_features=drawn, min_samples_split=4, max_samples=0.75, scaling="rank")


def _network(shape: Shape) -> HeldOutClassifier | None:
    """It needs many rows, or many labels to share its hidden units."""
    if (
        shape.is_wide
        or (shape.rows <= MAX_FULLY_VALIDATED_ROWS and shape.labels < _LABELS_FOR_A_NETWORK)
        or shape.rows < 500
    ):
        return None
    weights = 256 * (min(shape.width, MOST_INPUTS) + 256 + shape.labels)
    steps = np.clip(4e3 * shape.rows + 1.5e8, 0, 1.2e9) / weights
    return MultiLabelMLP(max_steps=max(150, int(steps)), n_networks=2)
