"""The default method against strong learners and against the MCML paper's best figures."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

import mltorch
from benchmarks.harness import PAPER_DATASETS, best_time, first_fold, versus
from benchmarks.learners import PEERS, LightGBM
from mltorch.evaluation import WekaKFold
from mltorch.evaluation.results import higher_wins
from mltorch.methods.specs import make_method

HELD_OUT = ("flags", "bibtex", "delicious")  # beyond the datasets that the default was mostly tuned on
METRICS = ("hamming_loss", "one_error", "ranking_loss", "normalized_coverage", "micro_f1")
OURS = {"default": "default", "default for Hamming loss": "default:tune_for=hamming_loss"}


class FirstFold(WekaKFold):
    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        return islice(super().split(X), 1)


def run(methods: dict[str, Any], datasets: tuple[str, ...], folder: Path, ties: str = "worst") -> pd.DataFrame:
    """Mean metrics by dataset and method. The folds are kept in `folder`, since the peers take most of an hour."""
    studies = []
    for name in datasets:
        cv = FirstFold() if name in ("bibtex", "delicious") else WekaKFold()
        study = mltorch.compare(name, methods, cv=cv, metrics=METRICS, ties=ties, out=folder / name, on_error="raise")
        studies.append(study.summary().xs("mean", axis=1, level=1))
    return pd.concat(studies)


def average_ranks(means: pd.DataFrame) -> pd.DataFrame:
    ranks = {name: means[name].round(10).groupby("dataset").rank(ascending=not higher_wins(name)) for name in METRICS}
    return pd.DataFrame(ranks).groupby("method", sort=False).mean()


def against_printed(folder: Path) -> pd.DataFrame:
    """The default beside the best of the four figures in each of the paper's 24 cells, under its tie rule."""
    printed = tomllib.loads(files("mltorch.evaluation").joinpath("mcml_printed.toml").read_text(encoding="utf-8"))
    ours = run({"default": "default:tune_for=hamming_loss"}, PAPER_DATASETS, folder / "mulan-ties", "mulan")
    return pd.DataFrame(
        (name, metric, round(ours.loc[(name, "default"), metric], 4), min(float(cell.split()[0]) for cell in cells))
        for metric, table in printed.items()
        for name, cells in table.items()
    ).set_axis(["dataset", "metric", "default", "printed"], axis=1)


def fit_time(name: str, device: str) -> Iterator[dict[str, Any]]:
    split = first_fold(name)
    model = make_method("default").set_params(device=device, random_state=0, categorical_features=split.nominal)
    model.fit(split.X[:100], split.Y[:100, :3])
    ours = best_time(lambda: model.fit(split.X, split.Y))[0]
    yield versus(
        "Default method, fit", split.name, ours, (best_time(lambda: LightGBM().fit(split.X, split.Y))[0], "LightGBM")
    )


def everything(folder: Path) -> pd.DataFrame:
    return run(OURS | PEERS, (*PAPER_DATASETS, *HELD_OUT), folder)
