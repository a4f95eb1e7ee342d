"""The experiments of the two papers, with their datasets, settings, folds and tie rule."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from mltorch.datasets import Dataset, DatasetUnavailable, load
from mltorch.evaluation.results import Results
from mltorch.evaluation.significance import paired_t_test
from mltorch.evaluation.study import compare
from mltorch.metrics import PAPER_METRICS
from mltorch.output.files import PathLike
from mltorch.runtime.checks import check_choice


@dataclass(frozen=True)
class Paper:
    datasets: tuple[str, ...]
    methods: dict[str, str]
    metrics: tuple[str, ...]


PAPERS = {
    "mcml": Paper(
        ("medical", "genbase", "yeast", "emotions", "scene", "enron"),
        {name: name for name in ("mcml", "cc", "clr", "mlknn")},
        ("hamming_loss", "one_error", "normalized_coverage", "ranking_loss"),
    ),
    "domains": Paper(
        ("yeast", "genbase", "medical", "enron", "scene", "corel5k", "emotions", "mediamill"),
        {name: name for name in ("br", "lp", "rakel", "cc", "ecc", "clr", "homer", "mlknn")}
        | {"rakel": "rakel:n_models=6", "homer": "homer:partition=random"},
        PAPER_METRICS,
    ),
}
_DOMAINS = {
    "Biology": ("yeast", "genbase"),
    "Text": ("medical", "enron"),
    "Multimedia": ("scene", "corel5k", "emotions", "mediamill"),
}


@dataclass
class Reproduction:
    results: Results
    datasets: dict[str, Dataset]
    missing: dict[str, str]  # the datasets that could not be had, and why

    def dataset_table(self) -> pd.DataFrame:
        """The Domains paper's Table 1, computed from the data."""
        domain = {name: own for own, names in _DOMAINS.items() for name in names}
        rows = [{"domain": domain[name], "dataset": name} | data.describe() for name, data in self.datasets.items()]
        return pd.DataFrame(rows)[["domain", "dataset", "features", "labels", "rows", "cardinality", "density"]]

    def beside_printed(self) -> pd.DataFrame:
        """The MCML paper's tables: ours and the printed mean, deviation and t-test verdict against MCML.

        As in Mulan, and so in the paper, the deviation divides by the number of folds.
        """
        printed = tomllib.loads(files("mltorch.evaluation").joinpath("mcml_printed.toml").read_text(encoding="utf-8"))
        paper, rows = PAPERS["mcml"], []
        for metric in paper.metrics:
            has_mcml = "mcml" in self.results.settings["methods"]
            tested = paired_t_test(self.results, metric, "mcml", corrected=False).itertuples() if has_mcml else ()
            verdicts = {(row.dataset, row.method): row.verdict for row in tested}
            for key, values in self.results.complete().groupby(["dataset", "method"], sort=False)[metric]:
                mean, std, *verdict = printed[metric][key[0]][list(paper.methods).index(key[1])].split()
                ours = values.mean(), values.std(ddof=0), verdicts.get(key, "")
                rows.append((metric, *key, *ours, float(mean), float(std), "".join(verdict)))
        figures = ["mean", "std", "verdict"]
        return pd.DataFrame(
            rows, columns=["metric", "dataset", "method", *figures, *(f"printed_{name}" for name in figures)]
        )

    def save_charts(self, folder: PathLike) -> list[Path]:
        """A grouped bar chart of each metric, as METRIC.png."""
        from mltorch.evaluation.charts import metric_chart  # Matplotlib is slow to import
        from mltorch.output.chart_style import save_png

        return [save_png(metric_chart(self.results, metric), folder, metric) for metric in self.results.metrics]


def reproduce(
    paper: str,
    *,
    datasets: Iterable[str] | None = None,
    methods: Iterable[str] | None = None,
    data_dir: PathLike | None = None,
    **options: Any,
) -> Reproduction:
    """Run the experiment of "mcml" or "domains", or a subset of its datasets and methods.

    A dataset that cannot be had is left out and named in `missing`. Other options go to `compare`.
    """
    check_choice("paper", paper, PAPERS)
    setup = PAPERS[paper]
    chosen = {name: setup.methods[name] for name in _subset("method", methods, setup.methods)}
    found, missing = {}, {}
    for name in _subset("dataset", datasets, setup.datasets):
        try:
            found[name] = load(name, data_dir=data_dir)
        except DatasetUnavailable as error:
            missing[name] = str(error)
    if not found:
        raise DatasetUnavailable(
            f"None of the datasets could be had ({', '.join(missing)}). {next(iter(missing.values()))}"
        )
    options.setdefault("cv", "weka")
    results = compare(found, chosen, metrics=setup.metrics, ties="mulan", **options)
    return Reproduction(results, found, missing)


def _subset(kind: str, wanted: Iterable[str] | None, known: Iterable[str]) -> list[str]:
    names = [name.strip().lower() for name in (wanted.split(",") if isinstance(wanted, str) else wanted or known)]
    for name in names:
        check_choice(f"A {kind} of this paper", name, list(known))
    return [name for name in known if name in names]
