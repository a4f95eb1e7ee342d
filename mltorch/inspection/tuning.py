"""`tune_model`: a fitted model's decisions, tuned on validation rows."""

from collections.abc import Collection
from copy import copy
from typing import Any

import numpy as np

from mltorch.columns.limits import warn_of
from mltorch.core.outputs import CELLS_AT_ONCE
from mltorch.inspection.labelled import Labelled
from mltorch.inspection.repeats import Repeats
from mltorch.inspection.weights import resolve_sample_weight
from mltorch.methods.thresholds import TunedThreshold
from mltorch.output.files import PathLike
from mltorch.persistence.files import open_model
from mltorch.runtime.checks import make_rng

_MOST_CELLS = 20_000_000  # of scores


def tune_model(
    model: Any,
    source: Any,
    Y: Any = None,
    *,
    sample_weight: Any = None,
    tune_for: str | None = None,
    precision: float | None = None,
    recall: float | None = None,
    strategy: str | None = None,
    trusted: Collection[str | type] = (),
    encoder: PathLike | None = None,
    device: str = "auto",
    n_jobs: int | None = -1,
    **reading: Any,
) -> TunedThreshold:
    """The same model with new thresholds, as a `TunedThreshold` to use or save. The given one is unchanged.

    Parameters
    ----------
    model, source, Y, sample_weight, **reading
        As in `evaluate_model`. The rows must be ones that the model was not trained on. Beyond 20 million scores, a
        random sample of them is used.
    tune_for : str, default="micro_f1"
        The metric of label sets to tune for.
    precision, recall : float, optional
        Instead, what each label must reach. The result's `unreached_` names those that cannot.
    strategy : str, optional
        As in `TunedThreshold`. The default is a threshold for each label for a macro mean, a precision or a recall, and
        else one for all. It is also one for all where the model scores only each row's best labels.
    """
    if tune_for and (precision, recall) != (None, None):
        raise ValueError("Tune either for a metric or for a required precision or recall.")
    model = open_model(model, trusted, encoder, device, n_jobs)[0]
    hierarchy, is_tuned = model._hierarchy, isinstance(model, TunedThreshold) and model._is_ours
    model = (
        model._inner_model() if is_tuned else copy(model)
    )  # so that fitting the given one again changes nothing here
    width = model._scores_per_row()
    is_by_label = str(tune_for).startswith("macro") or (precision, recall) != (None, None)
    strategy = strategy or ("per_label" if is_by_label and not model._lists_only_some else "global")
    tuned = TunedThreshold(
        model, strategy=strategy, metric=tune_for or "micro_f1", precision=precision, recall=recall, cv="prefit"
    )
    tuned._goal()  # refuses what is wrong before the file is read
    data = Labelled.of(model, source, Y, (), reading)
    weights = resolve_sample_weight(data, source, sample_weight)
    counted_rows = np.arange(data.labels.n_rows) if weights is None else np.flatnonzero(weights)
    rows = np.sort(make_rng(0).permutation(counted_rows)[: _MOST_CELLS // width])
    if n_new := len(data.names) - model.n_labels_:
        warn_of([f"Labels that are new to the model: {n_new:,}. They take no part in the tuning."])
    seen = Repeats(model)
    batches = (seen.watch(model._queries(chunk.X)) for _, chunk in data.chunks(CELLS_AT_ONCE // width, rows))
    tuned._tune_fitted(model, batches, data.labels.take(rows), None if weights is None else weights[rows], hierarchy)
    warn_of(seen.notes(model.n_rows_, "The thresholds will not hold on new rows: tune on others."))
    return tuned
