"""Writing an evaluation out: JSON, a CSV table of the labels, and a self-contained HTML report."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltorch.evaluation.summaries import direction, title
from mltorch.output.escaping import spreadsheet_text
from mltorch.output.files import PathLike, check_export, check_output, write_text
from mltorch.output.pages import image, render

_SIGNATURES = {
    ".json": rb'\A\{\s*"metrics":[^}]*\},\s*"intervals":',
    ".csv": None,
    ".html": rb"<title>mltorch evaluation",
}
_MOST_LABELS, _WEAKEST, _MOST_COLUMNS = 300, 30, 15  # shown in a report
_BANDS = (0, 1, 5, 20, 100, 1000, np.inf)  # of labels, by their training rows


def check_export_path(path: PathLike, inputs: list[Path], overwrite: bool = False) -> str:
    check_output(path, inputs)
    return check_export(path, "an evaluation", _SIGNATURES, overwrite)


def export_evaluation(found: Any, path: PathLike, overwrite: bool = False) -> None:
    writers = {".json": _to_json, ".csv": _to_csv, ".html": _to_html}
    write_text(path, writers[check_export_path(path, found.files, overwrite)](found))


def _to_csv(found: Any) -> str:
    return found.labels.rename(index=spreadsheet_text).to_csv(lineterminator="\n")


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """JSON has neither NaN nor infinity."""
    return frame.astype(object).where(frame.notna() & (frame != np.inf), None)


def _to_json(found: Any) -> str:
    metrics = _plain(found.metrics)
    content = {
        "metrics": metrics["value"].to_dict(),
        "intervals": dict(zip(metrics.index, metrics[["low", "high"]].to_numpy().tolist(), strict=True)),
        "baseline": metrics["baseline"].to_dict(),
        "rows": found.n_rows,
        "new_labels": found.new_labels,
        "absent_labels": found.absent_labels,
        "notes": found.notes,
        "drift": None if found.drift is None else _plain(found.drift.reset_index()).to_dict("records"),
        "labels": _plain(found.labels.reset_index()).to_dict("records"),
    }
    return json.dumps(content, indent=1, ensure_ascii=False)


def _to_html(found: Any) -> str:
    from mltorch.inspection import charts  # Matplotlib is slow to import

    if (details := found.details) is None:
        raise ValueError("The HTML report needs evaluate_model(..., details=True).")
    labels = found.labels.assign(correct=(found.labels["recall"] * found.labels["support"]).fillna(0).round(9))
    labels = labels.assign(mistakes=labels["support"] + labels["predicted"] - 2 * labels["correct"])
    labels = labels[labels["support"] + labels["predicted"] > 0].sort_values("support", ascending=False, kind="stable")
    decided = tuple(labels["correct"].sum() / (labels[name].sum() or 1) for name in ("support", "predicted"))
    rest = labels.iloc[_MOST_LABELS:].sort_values("mistakes", ascending=False, kind="stable")
    return render(
        "mltorch.inspection",
        found=found,
        details=details,
        labels=labels.head(_MOST_LABELS),
        n_used=len(labels),
        weakest=rest.head(_WEAKEST),
        bands=_by_frequency(labels) if len(labels) > 30 else [],
        importance={name: list(own.itertuples()) for name, own in details.importance.groupby("label", sort=False)},
        drift=None
        if found.drift is None
        else found.drift.head(max(5, min(_MOST_COLUMNS, found.drift["drifted"].sum()))),
        curves=image(charts.precision_recall_chart(details.curves, decided)),
        calibration=image(charts.calibration_chart(details.calibration)),
        title=title,
        direction=direction,
    )


def _by_frequency(labels: pd.DataFrame) -> list[Any]:
    names = [f"{low:,} to {high - 1:,}" for low, high in pairwise(_BANDS[1:-1])]
    bands = pd.cut(labels["training_rows"], _BANDS, right=False, labels=["none", *names, f"{_BANDS[-2]:,} or more"])
    sums = labels.assign(count=1).groupby(bands, observed=True)[["count", "support", "predicted", "correct"]].sum()
    sums = sums.assign(precision=sums["correct"] / sums["predicted"], recall=sums["correct"] / sums["support"])
    return list(sums.rename(columns={"count": "n_labels"}).iloc[::-1].itertuples())
