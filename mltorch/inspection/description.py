"""`describe_model`: what a fitted model is, takes and gives."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mltorch.columns.table import NUMBER, VECTOR
from mltorch.columns.vectors import vector_of
from mltorch.core.base import MultiLabelClassifier
from mltorch.core.decisions import Decision
from mltorch.features.embedding import Embedding
from mltorch.output.files import PathLike
from mltorch.persistence.files import open_model, stored_versions
from mltorch.runtime.versions import library_versions


class Description(NamedTuple):
    """What `describe_model` found."""

    method: str  # the estimator, with the parameters that differ from its defaults
    training_rows: int
    columns: dict[str, str]  # each one's kind
    encoders: list[str]
    labels: pd.DataFrame  # by label: `training_rows` and `threshold`
    decision: str
    held_out: dict[str, float]  # empty if the method makes no such estimate
    summary: str
    versions: dict[str, str]


def describe_model(model: Any, *, trusted: Collection[str | type] = (), encoder: PathLike | None = None) -> Description:
    """The method, columns, labels, thresholds, held-out estimate and versions of a fitted model, or of a model file."""
    path, model = model, open_model(model, trusted, encoder, "auto", -1)[0]
    schema, columns = model.schema_, {}
    for j, name in enumerate(schema.names or [f"x{j}" for j in range(schema.n_columns)]):
        columns[vector_of(name) or name] = (
            VECTOR if vector_of(name) else schema.columns[j].kind if j in schema.columns else NUMBER
        )
    by_label = {"training_rows": model.label_counts_, "threshold": thresholds_of(model)}
    return Description(
        " ".join(repr(model).split()),
        model.n_rows_,
        columns,
        list({f"{part.name} at {part.revision}": 0 for _, part in schema.text_parts if isinstance(part, Embedding)}),
        pd.DataFrame(by_label, pd.Index(model._names, name="label")),
        _in_words(model._decision()),
        getattr(model, "held_out_", {}),
        model.summary(),
        stored_versions(path) if isinstance(path, str | os.PathLike) else library_versions(),
    )


def thresholds_of(model: MultiLabelClassifier, rule: Decision | None = None) -> np.ndarray:
    """By label: infinite for one that is never predicted, and NaN where no threshold decides."""
    decision = rule or model._decision()
    if decision is None or decision.thresholds is None:
        return np.full(model.n_labels_, np.nan)
    return np.where(decision.thresholds > 1 + 1e-6, np.inf, decision.thresholds.clip(0, 1))


def _in_words(decision: Decision | None) -> str:
    if decision is None:
        return "By the method's own rule."
    parts = [
        f"The {decision.top_k} best labels of each row." if decision.top_k else "A label is given from its threshold.",
        "A row that would get none gets its best." * decision.never_empty,
        "A label brings its ancestors." * bool(decision.hierarchy),
    ]
    return " ".join(filter(None, parts))
