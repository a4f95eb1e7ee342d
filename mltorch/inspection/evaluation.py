"""`evaluate_model`: how well a fitted model does on new, labelled rows."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltorch.core.base import MultiLabelClassifier
from mltorch.core.outputs import CELLS_AT_ONCE
from mltorch.evaluation.baseline import BaselineSelector, compute_baseline
from mltorch.evaluation.constant_evaluator import ConstantEvaluator
from mltorch.inspection.bootstrap import Bootstrap, interval
from mltorch.inspection.description import thresholds_of
from mltorch.inspection.details import Details
from mltorch.inspection.drift import drift_table
from mltorch.inspection.labelled import Labelled
from mltorch.inspection.repeats import Repeats
from mltorch.inspection.report import export_evaluation
from mltorch.inspection.tally import Rules, Tally
from mltorch.inspection.weights import resolve_sample_weight
from mltorch.metrics.evaluator import CURVES, check_metric, greater_is_better, needs_scores
from mltorch.metrics.lists import LIST_METRICS, suits_lists, weights_of_counts
from mltorch.metrics.ranking import TIES
from mltorch.metrics.sets import ZERO_DIVISIONS
from mltorch.output.escaping import some_of
from mltorch.output.files import PathLike
from mltorch.output.progress import progress
from mltorch.persistence.files import open_model
from mltorch.persistence.rows import id_columns
from mltorch.runtime.checks import check_choice, make_rng

_OF_SETS = ("micro_f1", "micro_precision", "micro_recall", "macro_f1", "example_f1", "subset_accuracy")
_OF_SCORES = ("hamming_loss", "precision_at_1", "ranking_loss", "average_precision", "micro_pr_auc", "macro_roc_auc")
_SAMPLED_CELLS = 5_000_000  # whose scores are kept, for the curves and their areas
_WATCHED_ROWS = 20_000  # for drift


@dataclass(repr=False)
class Evaluation:
    """What `evaluate_model` found.

    Attributes
    ----------
    metrics : DataFrame
        By metric: its `value`, the `low` and `high` ends of its 95% interval, and the `baseline`, which is the value
        of the best constant prediction for that metric.
    labels : DataFrame
        By label: the columns of `metrics.label_report`, its `threshold`, its `training_rows` and whether it is `new`.
    new_labels, absent_labels : list of str
        Those that the model does not know, and those of the model that no row has.
    drift : DataFrame or None
        By column: its population stability index `psi`, its shares of missing values, and whether it has `drifted`.
    details : Details or None
        The frames `curves`, `calibration`, `confusions`, `worst_rows`, `likely_mislabelled` and `importance`.
    notes : list of str
    baseline_warning : str
        Empty unless the model loses to the baseline. Then it is also the first of the `notes`.
    is_weighted : bool
        Whether the rows have weights. `support` and `predicted` in `labels` are then sums of weights.
    """

    metrics: pd.DataFrame
    labels: pd.DataFrame
    new_labels: list[str]
    absent_labels: list[str]
    drift: pd.DataFrame | None
    details: Details | None
    notes: list[str]
    n_rows: int
    method: str
    data: str
    files: list[Path]
    baseline_warning: str = ""
    is_weighted: bool = False

    @property
    def other_notes(self) -> list[str]:
        """The notes without `baseline_warning`."""
        return [note for note in self.notes if note != self.baseline_warning]

    def __repr__(self) -> str:
        title, table = f"{self.method} on {self.n_rows:,} rows", self.metrics.round(4).to_string()
        return "\n".join(filter(None, [self.baseline_warning, title, table, *self.other_notes]))

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write .json, a .csv of the labels, or an .html report. Replacing a CSV or other file needs `overwrite`."""
        export_evaluation(self, path, overwrite)


def evaluate_model(
    model: Any,
    source: Any,
    Y: Any = None,
    *,
    sample_weight: Any = None,
    metrics: Iterable[str] | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    ignore_new_labels: bool = False,
    details: bool = True,
    id_column: str | Sequence[str] | None = None,
    ties: str = "worst",
    zero_division: int | None = None,
    seed: int = 1,
    trusted: Collection[str | type] = (),
    encoder: PathLike | None = None,
    device: str = "auto",
    n_jobs: int | None = -1,
    **reading: Any,
) -> Evaluation:
    """Score a fitted model on labelled rows, with bootstrap intervals, beside a baseline that ignores the features.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file to load with `trusted`, `encoder`, `device` and `n_jobs`
    source : path, frame or Dataset; or X, with its labels as `Y`
        A file is read a chunk at a time. The columns with the model's labels are found by themselves.
    sample_weight : array of shape (rows,), optional
        The default is the weights of a Dataset or an ARFF file, if it has any.
    metrics, ties, zero_division
        As in `metrics.evaluate`.
    top_k, threshold : optional
        As in `predict_tags`, in place of the model's own decision.
    ignore_new_labels : bool, default=False
        Leave out the labels that the model does not know. Otherwise each use of one is a miss.
    details : bool, default=True
        Whether to find what only the HTML report shows, which takes a few seconds more.
    id_column : str or list of str, optional
        Columns that name the rows in the report.
    seed : int, default=1
        Of the bootstrap, and of the samples of rows.
    **reading
        The options for labels, such as `tags` and `blank_label`, and those for files, as in `datasets.load`.
    """
    check_choice("ties", ties, TIES)
    check_choice("zero_division", zero_division, ZERO_DIVISIONS)
    names = (
        None
        if metrics is None
        else list(dict.fromkeys(map(check_metric, [metrics] if isinstance(metrics, str) else metrics)))
    )
    model, files = open_model(model, trusted, encoder, device, n_jobs)
    has_lists = model._lists_only_some
    names = names or list(dict.fromkeys(_OF_SETS + (LIST_METRICS if has_lists else _OF_SCORES)))
    rule, given = model._rule(top_k, threshold), Labelled.of(model, source, Y, id_columns(id_column), reading)
    n_labels, rng = model.n_labels_, make_rng(seed)
    data = replace(given, labels=given.labels.of_first(n_labels), names=model._names) if ignore_new_labels else given
    counts = np.pad(model.label_counts_, (0, len(data.names) - n_labels))
    sample_weight = resolve_sample_weight(data, source, sample_weight)
    rules = Rules(names, ties, zero_division, weights_of_counts(counts, model.n_rows_), sample_weight)
    length = max(rules.list_length, top_k or 0) if has_lists and all(map(suits_lists, names)) else None
    seen = Repeats(model)
    tally, histograms = _run(model, data, rules, rule, length, seen, rng)
    baseline = _compute_model_baseline(model, data, rules)

    counted_row_count = data.labels.n_rows if sample_weight is None else np.count_nonzero(sample_weight)
    resampled, rows = tally.resampled(), {}
    for name in names:
        value = tally.value(name)
        rows[name] = value, *interval(value, resampled[name], np.inf if name == "coverage" else 1), baseline[name]
    table = pd.DataFrame.from_dict(rows, "index", columns=["value", "low", "high", "baseline"]).rename_axis("metric")
    thresholds = np.pad(thresholds_of(model, rule), (0, len(data.names) - n_labels), constant_values=np.nan)
    labels = tally.by_label(data.names).assign(
        threshold=thresholds, training_rows=counts, new=np.arange(len(counts)) >= n_labels
    )
    drift = None if histograms is None else drift_table(model.schema_, model.profile_, histograms)
    absent = np.flatnonzero(given.labels.counts[:n_labels] == 0)
    baseline_warning = _describe_baseline_losses(table)
    notes = [baseline_warning] if baseline_warning else []
    notes += _notes(given, n_labels, absent, ignore_new_labels, drift)
    notes += seen.notes(model.n_rows_, "The figures flatter it.")
    if sample_weight is not None:
        notes.append("The metrics, the baseline and the table of labels are weighted by the row weights.")
    if len(tally.sampled) < counted_row_count and not set(names).isdisjoint(CURVES):
        notes.append(f"The areas under curves are those of {len(tally.sampled):,} random rows.")
    return Evaluation(
        table,
        labels,
        given.names[n_labels:],
        [given.names[j] for j in absent],
        drift,
        Details.of(model, data, tally, labels, rng) if details else None,
        notes,
        data.labels.n_rows,
        type(model).__name__,
        data.name,
        files + data.files,
        baseline_warning,
        sample_weight is not None,
    )


def _compute_model_baseline(model: MultiLabelClassifier, data: Labelled, rules: Rules) -> dict[str, float]:
    profile = model.profile_
    known_counts = (
        np.full(model.n_labels_, model.n_rows_) if not profile or profile.n_known is None else profile.n_known
    )
    rows = ConstantEvaluator(data.labels, rules.sample_weight, rules.weights, rules.zero_division)
    return compute_baseline(BaselineSelector(rows, (model.label_counts_, known_counts)), rows, rules.metrics)


def _describe_baseline_losses(table: pd.DataFrame) -> str:
    """Return a warning if the model loses to the baseline on some metric of `table`, or beats it on none; else "".

    A set's precision or recall counts only if there is no other metric: predicting every label has a recall of 1.
    """
    table = table.dropna(subset=["value", "baseline"])
    two_sided = [name for name in table.index if needs_scores(name) or not name.endswith(("precision", "recall"))]
    table = table.loc[two_sided or table.index]
    margins = (table["value"] - table["baseline"]) * [1 if greater_is_better(name) else -1 for name in table.index]
    losses = [
        f"{row.Index} ({row.value:.4f} against {row.baseline:.4f})" for row in table[margins < -1e-9].itertuples()
    ]
    baseline = "the baseline, a constant prediction that ignores the features"
    if losses:
        return f"The model is worse than {baseline}, on {', '.join(losses)}."
    if len(table) and margins.max() <= 1e-9:
        return f"The model is no better than {baseline}."
    return ""


def _run(
    model: MultiLabelClassifier,
    data: Labelled,
    rules: Rules,
    rule: Any,
    length: int | None,
    seen: Repeats,
    rng: np.random.Generator,
) -> tuple[Tally, np.ndarray | None]:
    """The model's tally and the columns' histograms. `length` is that of the top lists, if any."""
    n_rows, width, profile = data.labels.n_rows, length or len(data.names), model.profile_
    bootstrap, order = Bootstrap.of(n_rows, rng, rules.sample_weight), rng.permutation(n_rows)
    counted_rows = order[bootstrap.row_weights[order] > 0]
    sampled, watched = np.sort(counted_rows[: max(1, _SAMPLED_CELLS // width)]), order[:_WATCHED_ROWS]
    tally = Tally(data.labels, rules, bootstrap, sampled)
    histograms: Any = profile and np.zeros_like(profile.histograms)
    with progress("Evaluating", n_rows) as show:
        for rows, chunk in data.chunks(CELLS_AT_ONCE // width):
            queries = seen.watch(model._queries(chunk.X))
            tally.add(rows, model._answer(queries, rule, length))
            if profile and len(own := np.flatnonzero(np.isin(rows, watched))):
                histograms += profile.count(model.schema_, queries.features.matrix[own])
            show(rows[-1] + 1)
    return tally, histograms


def _notes(
    data: Labelled, n_labels: int, absent: np.ndarray, ignores_new: bool, drift: pd.DataFrame | None
) -> list[str]:
    notes, counts, names = [], data.labels.counts, np.array(data.names, object)
    if len(new := n_labels + np.argsort(-counts[n_labels:], kind="stable")):
        fate = "are left out" if ignores_new else "count as misses"
        notes.append(
            f"Labels that are new to the model: {len(new):,} ({some_of(names[new].tolist(), 5)}). "
            f"Their {counts[new].sum():,} uses {fate}."
        )
    if unknown_row_count := data.source_row_count - data.labels.n_rows:
        notes.append(f"Rows whose labels are all unknown are excluded: {unknown_row_count:,}.")
    is_unknown = data.labels.n_known[absent] == 0
    for own, what in (
        (absent[~is_unknown], "that no row has"),
        (absent[is_unknown], "that are unknown throughout, and so left out"),
    ):
        if len(own):
            notes.append(
                f"Labels of the model {what}: {len(own):,} of {n_labels:,} ({some_of(names[own].tolist(), 5)})."
            )
    if drift is not None and len(columns := drift.index[drift["drifted"]]):
        notes.append(f"Columns that have drifted since training: {some_of(columns.tolist(), 10)}.")
    return notes
