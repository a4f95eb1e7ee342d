"""Printing a model and its evaluation."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from mltorch.cli.display import say, show_columns, show_table
from mltorch.evaluation.summaries import title
from mltorch.inspection.description import describe_model
from mltorch.output.escaping import printable, shape_in_words
from mltorch.persistence.files import load_model

_MOST_LABELS = 30


def _figure(value: float, digits: int = 3) -> str:
    return "–" if value != value else "never" if value == float("inf") else f"{value:.{digits}f}"


def _show_labels(table: pd.DataFrame, headers: dict[str, str]) -> None:
    """The commonest, by the first of these columns."""
    shown = table.sort_values(next(iter(headers)), ascending=False, kind="stable")[list(headers)].head(_MOST_LABELS)
    rows = [
        [f"{name[:60]} ", *(f"{cell:,}" if isinstance(cell, int) else _figure(cell) for cell in cells)]
        for name, *cells in shown.itertuples()
    ]
    corner = "Label" if len(table) <= _MOST_LABELS else f"{_MOST_LABELS} commonest of {len(table):,} labels"
    show_table([corner, *(f"  {header}" for header in headers.values())], rows)


def show_evaluation(found: Any) -> None:
    if found.baseline_warning:
        say(found.baseline_warning, "bold yellow")
    say(f"{found.method} on {found.data}: {found.n_rows:,} rows", "bold")
    rows = [
        (f"{title(name)} ", _figure(value, 4), f"  {_figure(low, 4)} – {_figure(high, 4)}", _figure(baseline, 4))
        for name, value, low, high, baseline in found.metrics.itertuples()
    ]
    show_table(["Metric", "Value", "95% interval", "  No features"], rows)
    headers = {"support": "Rows", "predicted": "Predicted", "precision": "Precision", "recall": "Recall", "f1": "F1"}
    _show_labels(found.labels, headers | ({"support": "Weight"} if found.is_weighted else {}))
    for note in found.other_notes:
        say(note)


def show_model(path: str, trusted: Collection[str], encoder: str | None) -> None:
    model = describe_model(path, trusted=trusted, encoder=encoder)
    say(model.method, "bold")
    say(f"Fitted on {shape_in_words(model.training_rows, len(model.columns), len(model.labels))}.")
    lines = model.summary.splitlines() + ["The method makes no held-out estimate."] * (not model.held_out)
    for line in [*lines, model.decision, *(f"Encoder: {each}" for each in model.encoders), ""]:
        say(line)
    show_columns(model.columns)
    has_thresholds = model.labels["threshold"].notna().any()
    _show_labels(model.labels, {"training_rows": "Rows"} | ({"threshold": "Threshold"} if has_thresholds else {}))
    say("Versions: " + ", ".join(f"{name} {version}" for name, version in model.versions.items()) + ".")


def show_trees(path: str, trusted: Collection[str], encoder: str | None) -> None:
    model = load_model(path, device="cpu", trusted=trusted, encoder=encoder)
    while not hasattr(model, "export_text") and getattr(model, "_is_ours", False):
        model = model._inner_model()
    if not hasattr(model, "export_text"):
        raise ValueError(f"{type(model).__name__} has no trees to print. Those of br and mlc45 can be.")
    print(*map(printable, model.export_text().split("\n")), sep="\n")
