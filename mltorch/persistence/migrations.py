"""Bringing an older model file up to date: its manifest, one format at a time, and scikit-learn's estimators in it."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator

type Node = dict[str, Any]


def _without_calibration(node: Node) -> None:
    """Format 1's kernel ridge could not calibrate."""
    if node["estimator"] in ("MultiLabelKernelRidge", "RidgeForestBlend"):
        node["parameters"]["calibrate"] = False
    if node["estimator"] == "MultiLabelKernelRidge" and node["fitted"]:
        node["fitted"]["calibration_"] = None


def _with_kinds_and_new_names(node: Node) -> None:
    """Format 2 had no kinds of columns, decided for a base learner at 0.5, and called packed trees a forest."""
    if node["estimator"] == "TunedThreshold" and node["fitted"]:
        node["fitted"]["reads_columns_"] = False
    for part in _parts(node["fitted"]):
        part["part"] = {"Forest": "PackedTrees", "ForestBank": "TreeBank"}.get(part["part"], part["part"])
        if "forest" in part["fields"]:
            part["fields"]["packed"] = part["fields"].pop("forest")
        if part["part"] == "EstimatorBank":
            part["fields"]["has_own_decision"] = False


def _with_decisions(node: Node) -> None:
    """Format 3 scaled features by their range, could predict no label for any row, and knew no hierarchy.

    A text's words were kept with its column's kind, and there was no profile of the training rows.
    """
    name, state = node["estimator"], node["fitted"]
    for schema in (part["fields"] for part in _parts(state) if part["part"] == "Schema"):
        texts = [
            (j, own["fields"])
            for j, own in schema.get("kinds", {"dict": []})["dict"]
            if own["fields"]["kind"] == "text"
        ]
        schema["texts"] = {
            "dict": [[j, [{"part": "Vocabulary", "fields": {"words": own.pop("words")}}]] for j, own in texts]
        }
    if name in ("MultiLabelKernelRidge", "MultiLabelForest", "RidgeForestBlend"):
        node["parameters"]["scaling"] = "range"
        state |= {"never_empty_": False, "hierarchy_": None} if state else {}
    if name == "MultiLabelForest" and state:
        state |= {"encoder_": state.pop("filler_"), "stretch_": None}
    if "n_labels_" in state:
        state["profile_"] = None
    if name == "TunedThreshold" and state:
        state |= {"short_labels_": [], "held_out_": {"dict": []}}
        state["decision_"] = {
            "part": "Decision",
            "fields": {"thresholds": state.pop("thresholds_"), "top_k": state.pop("k_")},
        }


def _upgrade_format_4(node: Node) -> None:
    """Format 4 had no derived features, so its time columns remain only seconds. It recorded no split or sample."""
    if "n_labels_" in node["fitted"]:
        node["fitted"]["validation_split_"] = None
    if node["estimator"] == "AutoClassifier" and node["fitted"]:
        node["fitted"] |= {"sampled_row_count_": None, "recent_model_": None, "drifted_labels_": []}
    for part in _parts(node["fitted"]):
        if part["part"] == "Schema":
            part["fields"]["derived"] = []


def _parts(fields: Node) -> list[Node]:
    """The parts among these fields, and within them."""
    found = [value for value in fields.values() if isinstance(value, dict) and value.keys() == {"part", "fields"}]
    return found + [inner for part in found for inner in _parts(part["fields"])]


# Each changes an estimator of that format.
_STEPS: dict[int, Callable[[Node], None]] = {
    1: _without_calibration,
    2: _with_kinds_and_new_names,
    3: _with_decisions,
    4: _upgrade_format_4,
}
FORMAT = max(_STEPS) + 1


def migrate(node: Any, version: int) -> None:
    """Change, in place, every estimator in a manifest of format `version`."""
    if isinstance(node, list | dict):
        for part in node.values() if isinstance(node, dict) else node:
            migrate(part, version)
    if isinstance(node, dict) and node.keys() == {"estimator", "parameters", "fitted"}:
        for step in range(version, FORMAT):
            _STEPS[step](node)


def add_new_parameters(value: Any) -> None:
    """Give scikit-learn's estimators within `value` the defaults of the parameters that are newer than they are."""
    if isinstance(value, BaseEstimator):
        for name, parameter in signature(type(value)).parameters.items():
            if parameter.default is not parameter.empty and not hasattr(value, name):
                setattr(value, name, parameter.default)
        value = vars(value)
    if isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            add_new_parameters(part)
