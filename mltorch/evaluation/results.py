"""A study's per-fold values, and their summaries."""

from typing import Any, ClassVar

import pandas as pd

from mltorch.evaluation.folds import TIMES
from mltorch.metrics.evaluator import LOWER_IS_BETTER

KEYS = ("dataset", "method", "fold")


class Results(pd.DataFrame):
    """A DataFrame with a row for each dataset, method and fold.

    Its other columns are `train_rows`, `test_rows`, the metrics, `fit_seconds`, `predict_seconds` and `error`,
    which is empty unless the fold failed. `settings` records how the study was run.
    """

    _metadata: ClassVar = ["settings"]
    settings: dict[str, Any]

    @property
    def _constructor(self) -> type["Results"]:
        return Results

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> "Results":
        """`pd.concat` of studies keeps the settings of all."""
        super().__finalize__(other, method, **options)
        if method == "concat":
            parts = getattr(other, "input_objs", None) or other.objs
            self.settings = _merged([part.settings for part in parts if hasattr(part, "settings")])
        return self

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Results":
        """From any frame with a study's columns, such as several joined or a CSV file read back.

        Where a dataset and method come more than once, as from other seeds, their folds are numbered on.
        """
        if missing := [name for name in (*KEYS, "train_rows", "test_rows", *TIMES, "error") if name not in frame]:
            raise ValueError(f"A study's results need the columns {', '.join(missing)}.")
        results = cls(pd.DataFrame(frame).reset_index(drop=True).astype({"dataset": str, "method": str}))
        results["error"] = results["error"].astype(object).where(results["error"].notna(), "")
        results["fold"] += results.groupby(list(KEYS)).cumcount() * (results["fold"].max() + 1)
        results.settings = getattr(frame, "settings", None) or _merged([])
        return results

    @property
    def metrics(self) -> list[str]:
        return [name for name in self.columns if name not in (*KEYS, "train_rows", "test_rows", *TIMES, "error")]

    def failures(self) -> pd.DataFrame:
        """A row for each method that failed on a dataset, with its first error."""
        return pd.DataFrame(self.loc[self["error"] != "", ["dataset", "method", "error"]]).drop_duplicates(
            ["dataset", "method"]
        )

    def complete(self) -> pd.DataFrame:
        """The rows of the methods that finished every fold of a dataset; a mean of some would not compare."""
        failed = (self["error"] != "").groupby([self["dataset"], self["method"]]).transform("any")
        return pd.DataFrame(self[~failed])

    def summary(self) -> pd.DataFrame:
        """The mean and standard deviation over folds, by dataset and method. A failed method has NaN."""
        order = pd.MultiIndex.from_frame(pd.DataFrame(self[["dataset", "method"]]).drop_duplicates())
        return (
            self.complete().groupby(["dataset", "method"])[[*self.metrics, *TIMES]].agg(["mean", "std"]).reindex(order)
        )

    def means(self, metric: str) -> pd.DataFrame:
        """One metric's mean over folds: datasets by methods."""
        if metric not in self.columns:
            raise ValueError(f"The study has no metric {metric!r}. It has {', '.join(self.metrics)}.")
        table = self.complete().groupby(["dataset", "method"])[metric].mean().unstack()
        return table.reindex(index=self["dataset"].unique(), columns=self["method"].unique())


def higher_wins(column: str) -> bool:
    return column not in TIMES and not column.endswith(LOWER_IS_BETTER)  # by name, as for a metric of the user's own


def _merged(studies: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {
        key: {name: value for study in studies for name, value in study[key].items()}
        for key in ("datasets", "methods", "versions")
    }
    merged["metrics"] = list(dict.fromkeys(name for study in studies for name in study["metrics"]))
    for key in ("ties", "zero_division", "seed"):
        values = list(dict.fromkeys(study.get(key) for study in studies))
        merged[key] = values[0] if len(values) == 1 else ", ".join(map(str, values)) or "unknown"
    return merged
