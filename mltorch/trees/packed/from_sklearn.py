"""scikit-learn's fitted trees in the layout of `PackedTrees`."""

from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from mltorch.trees.packed.layout import LEAF, TreeArrays

SINGLE_TREES, FORESTS = (DecisionTreeClassifier, ExtraTreeClassifier), (RandomForestClassifier, ExtraTreesClassifier)


def count_trees(estimator: Any) -> int:
    """The trees in one such model, or 0 if it cannot be packed. A subclass may predict in its own way."""
    if getattr(estimator, "categorical_features", None) is not None:  # its tests are of sets, and not thresholds
        return 0
    return estimator.n_estimators if type(estimator) in FORESTS else int(type(estimator) in SINGLE_TREES)


def convert(model: Any, columns: np.ndarray, binary: bool) -> list[TreeArrays]:
    """The trees of a fitted model, whose column j is the packed trees' input column `columns[j]`."""
    return [
        _convert_tree(tree.tree_, model.classes_, columns, binary) for tree in getattr(model, "estimators_", [model])
    ]


def constant(target: int, binary: bool) -> TreeArrays:
    """A lone leaf."""
    answer = np.array([float(target) if binary else 0.0])
    node, cells = np.zeros(1, np.int32), int(not binary)
    distribution = np.ones(cells, np.int64), np.full(cells, target, np.int32), np.ones(cells)
    return TreeArrays(node.copy(), node + LEAF, node, answer, np.ones(1, np.float32), *distribution)


def _convert_tree(tree: Any, classes: np.ndarray, columns: np.ndarray, binary: bool) -> TreeArrays:
    tests = np.flatnonzero(tree.children_left >= 0)
    # The root, then each test's two children in turn.
    order = np.append(0, np.column_stack([tree.children_left[tests], tree.children_right[tests]]))
    is_leaf = tree.children_left[order] < 0
    child = np.where(is_leaf, np.arange(len(order)), 1 + 2 * np.searchsorted(tests, order))
    feature = np.where(is_leaf, LEAF, columns[np.maximum(tree.feature[order], 0)])
    goes_left = tree.missing_go_to_left[tests] != 0  # an unknown value takes one branch whole
    weight = np.append(1, np.column_stack([goes_left, ~goes_left])).astype(np.float32)

    value, probabilities = tree.threshold[order], tree.value[order[is_leaf], 0]
    value[is_leaf] = probabilities[:, 1] if binary else np.arange(len(probabilities))
    probabilities = probabilities[:0] if binary else probabilities
    leaves, present = np.nonzero(probabilities)
    return TreeArrays(
        np.zeros(1, np.int32),
        feature.astype(np.int32),
        child.astype(np.int32),
        value,
        weight,
        np.bincount(leaves, minlength=len(probabilities)),
        classes[present].astype(np.int32),
        probabilities[leaves, present],
    )
