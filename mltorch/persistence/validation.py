"""Checks of a model that was read from a file, beyond those that each part makes of itself.

Every floating-point value must be finite, unless `NON_FINITE_VALUES` lists its attribute. That covers new parts
without any change here. A new attribute that holds indices needs an entry in `VALUE_RANGES`.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.features.estimator import TableClassifier
from mltorch.features.geometry import Geometry
from mltorch.features.onehot import OneHot
from mltorch.methods.boosting import MultiLabelBoosting
from mltorch.methods.registry import is_registered

# Attributes are named "Class.attribute", which also covers subclasses. A rule takes the object that has the attribute
# and the nearest estimator that contains it.
type Rule = Callable[[Any, Any], tuple[Any, ...]]

NON_FINITE_VALUES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], ...]] = {
    # A sum or a range of features near the largest float overflows.
    **dict.fromkeys(("Filler.fill", "Geometry.settings", "Scaler.scale", "Scaler.shift"), (np.isinf,)),
    "PackedTrees.value": (np.isinf,),  # The threshold of a split that separates only the missing values.
    "ParameterSearch.mean_scores_": (np.isnan,),  # An undefined metric.
    "Profile.draws": (np.isnan,),
    "Profile.edges": (np.isnan,),
    "TableClassifier.held_out_": (np.isnan,),
}


def _get_feature_range(owner: Any, model: Any) -> tuple[int, int]:
    return 0, getattr(owner, "schema", model.schema_).n_features - 1


def _get_label_range(_: Any, model: Any) -> tuple[int, int]:
    return 0, model.n_labels_ - 1


def _get_positive_range(*_: Any) -> tuple[float, float]:
    return 5e-324, np.inf


def _get_unit_range(*_: Any) -> tuple[float, float]:
    return 0.0, 1.0 + 1e-6


def _get_path_range(_: Any, model: Any) -> tuple[int, int]:
    label_sets = model.bank_.label_sets
    return -1, model.bank_.n_models * (label_sets.sets.shape[1] if label_sets else 1) - 1


def _get_input_range(_: Any, model: Any) -> tuple[int, int]:
    """Trees read the schema's features, or the columns that a preprocessor of their estimator makes of them."""
    parts = [part for name, part in vars(model).items() if name.endswith("_")]
    parts += [getattr(part, "encoder", None) for part in parts]
    column_counts = [len(part.sources) for part in parts if isinstance(part, Geometry | OneHot)]
    return 0, max(column_counts, default=model.schema_.n_features) - 1


# Inclusive bounds. If the lower one is an int, the values must be integers too.
VALUE_RANGES: dict[str, Rule] = {
    "AutoClassifier.drifted_labels_": _get_label_range,
    "Decision.top_k": lambda *_: (0, np.inf),
    "Geometry.curved": _get_feature_range,
    "Geometry.gaps": _get_feature_range,
    "Geometry.kept": _get_feature_range,
    "Geometry.normalized": _get_feature_range,
    "HOMER.paths_": _get_path_range,
    "Hierarchy.n_labels": lambda _, model: (model.n_labels_, model.n_labels_),
    "Hierarchy.pairs": _get_label_range,
    "LabelForest.children": lambda forest, _: (0, np.diff(forest.child_starts).max() - 1),
    "LabelForest.features": lambda forest, _: (0, forest.width),
    "LabelSets.sets": _get_unit_range,
    "LabelSets.starts": lambda label_sets, _: (0, label_sets.sets.shape[0] - 1),
    "MCML.order_": _get_label_range,
    "MLkNN.posterior_": _get_unit_range,
    "MultiLabelClassifier.label_counts_": lambda model, _: (0, model.n_rows_),
    "MultiLabelClassifier.n_rows_": lambda *_: (1, np.inf),
    "MultiLabelKernelRidge.unit_": _get_positive_range,
    "PackedTrees.distributions": lambda _, model: (-np.inf if isinstance(model, MultiLabelBoosting) else 0.0, np.inf),
    "PackedTrees.n_values": lambda _, model: (0, model.schema_.n_values.max(initial=2)),
    "Predictor.columns": _get_input_range,
    "Profile.chances": _get_unit_range,
    "Profile.features": _get_feature_range,
    "Profile.histograms": lambda *_: (0, np.inf),
    "Profile.words": _get_feature_range,
    "RAkEL.subsets_": lambda model, _: (-1, model.n_labels_ - 1),
    "RAkEL.voters_": lambda model, _: (0, len(model.subsets_)),
    "Scaler.columns": lambda scaler, _: (0, len(scaler.filler.encoder.sources) - 1),
    "Scaler.scale": _get_positive_range,
    "TransformationMethod.pairs_": _get_label_range,
    "TunedThreshold.short_labels_": _get_label_range,
    "Vocabulary.pairs": lambda vocabulary, _: (0, len(vocabulary.words) ** 2 - 1),
}


def _has_valid_class_count(trees: Any, model: Any) -> bool:
    label_sets = getattr(getattr(model, "bank_", None), "label_sets", None)
    return trees.distributions.shape[1] <= (label_sets.sets.shape[0] if label_sets else len(model.classes_))


# Only those that `check_trial_prediction` would miss, or would meet as a huge allocation.
SHAPE_CHECKS: dict[str, Callable[[Any, Any], bool]] = {
    "Geometry.tables": lambda geometry, _: all(
        index >= 0 and len(table) > geometry.schema.n_values[index] for index, table in geometry.tables.items()
    ),
    "LabelSets.sets": lambda label_sets, model: (
        label_sets.sets.shape[1] <= max(model.n_labels_, getattr(model, "k", 0))
    ),
    "MLkNN.posterior_": lambda model, _: model.posterior_.shape == (model.n_labels_, model.k_ + 1),
    "PackedTrees.distributions": _has_valid_class_count,
}


def check_fitted_state(model: TableClassifier) -> None:
    """Raise ValueError if `model`, or any estimator or part within it, holds a value that fitting cannot produce."""
    _check_object(model, model, set())


def check_trial_prediction(model: Any) -> None:
    """Predict a row of missing values, so that parts that do not fit together fail at loading and not in use."""
    if not getattr(model, "_has_features", True):  # A user's pipeline might not accept such a row.
        return
    row = model.schema_.blank_row()
    if np.isnan(model.predict_proba(row)).any() and is_registered(type(model)):
        raise ValueError("its scores for a row of missing values are NaN")
    model.predict(row)


def _check_object(owner: Any, model: Any, visited_ids: set[int]) -> None:
    if id(owner) in visited_ids:
        return
    visited_ids.add(id(owner))
    if isinstance(owner, TableClassifier):
        model, names = owner, [name for name in vars(owner) if not name.startswith("_")]
    else:
        names = [field.name for field in fields(owner)]
    for name in names:
        # Parameters are checked by `fit`, and a user's subclass may keep any value in an attribute of its own.
        is_fitted_state = owner is not model or (name.endswith("_") and is_registered(type(model)))
        for value in _iterate_leaves(getattr(owner, name)):
            if isinstance(value, TableClassifier) or is_dataclass(value):
                _check_object(value, model, visited_ids)
            elif is_fitted_state and (array := _get_numeric_array(value)) is not None and array.size:
                _check_array(array, owner, name, model)
        key = f"{type(owner).__name__}.{name}"
        if key in SHAPE_CHECKS and getattr(owner, name) is not None and not SHAPE_CHECKS[key](owner, model):
            raise ValueError(f"{key} has a shape that does not match the rest of the model")


def _iterate_leaves(value: Any) -> Iterator[Any]:
    """Yield `value`, or the items of nested lists and dicts. Strings are skipped: a vocabulary has very many."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str):
                yield from _iterate_leaves(item)
    else:
        yield value.estimator if type(value).__name__ == "FrozenEstimator" else value


def _get_numeric_array(value: Any) -> np.ndarray | None:
    value = value.data if sp.issparse(value) else value.numpy() if torch.is_tensor(value) else value
    is_numeric = isinstance(value, int | float | np.ndarray) and np.asarray(value).dtype.kind in "biufc"
    return np.asarray(value) if is_numeric else None


def _check_array(array: np.ndarray, owner: Any, name: str, model: TableClassifier) -> None:
    keys = [f"{cls.__name__}.{name}" for cls in type(owner).__mro__]
    if array.dtype.kind in "fc" and not (is_valid := np.isfinite(array)).all():
        for is_allowed in (test for key in keys for test in NON_FINITE_VALUES.get(key, ())):
            is_valid = is_valid | is_allowed(array)
        if not is_valid.all():
            raise ValueError(f"{keys[0]} must be finite, got {array[~is_valid][0]}")
    for low, high in (VALUE_RANGES[key](owner, model) for key in keys if key in VALUE_RANGES):
        if isinstance(low, int) and array.dtype.kind not in "iu":
            raise ValueError(f"{keys[0]} must hold integers, got dtype {array.dtype}")
        if not low <= array.min().item() <= array.max().item() <= high:
            raise ValueError(f"{keys[0]} must be from {low} to {high}, got {array.min()} to {array.max()}")
