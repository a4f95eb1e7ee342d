"""A study's summary as cells of text, and as Markdown and LaTeX."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltorch.evaluation.folds import TIMES
from mltorch.evaluation.results import Results, higher_wins
from mltorch.evaluation.significance import average_ranks, paired_t_test, ranked_means
from mltorch.output.escaping import printable

MARKS = {"better": "▲", "worse": "▼", "": ""}
_TITLES = {"one_error": "One-error", "fit_seconds": "Fit (s)", "predict_seconds": "Predict (s)"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Cell(NamedTuple):
    mean: str  # "failed" if the method did
    std: str  # empty for a single split
    best: bool
    verdict: str  # against the baseline, as in `paired_t_test`

    def text(self, plus_minus: str = " ± ") -> str:
        return f"{self.mean}{plus_minus}{self.std}" if self.std else self.mean


class MetricTable(NamedTuple):
    metric: str
    datasets: list[str]
    methods: list[str]
    cells: dict[tuple[str, str], Cell]  # by dataset and method
    ranks: dict[str, Cell]  # by method; empty unless there are several datasets and methods


def title(metric: str) -> str:
    words = re.sub(r"_at_", "@", metric).replace("_", " ").capitalize()
    return _TITLES.get(
        metric,
        re.sub(r"\b(f1|roc|auc|pr)\b", lambda found: found[0].upper(), words)
        .replace("Ndcg", "nDCG")
        .replace("Ps ndcg", "PS nDCG")
        .replace("Ps ", "PS "),
    )


def direction(metric: str) -> str:
    return f"{'higher' if higher_wins(metric) else 'lower'} is better"


def metric_tables(results: Results, baseline: str | None = None) -> list[MetricTable]:
    """One table for each metric and time. With `baseline`, cells carry the corrected t-test's verdict."""
    datasets, methods = list(results["dataset"].unique()), list(results["method"].unique())
    # Joined studies may lack some pairs.
    summary = results.summary().reindex(pd.MultiIndex.from_product([datasets, methods], names=["dataset", "method"]))
    failed = {(row.dataset, row.method) for row in results.failures().itertuples()}
    tables = []
    for metric in [*results.metrics, *TIMES]:
        tested = paired_t_test(results, metric, baseline).itertuples() if baseline and metric not in TIMES else ()
        verdicts = {(row.dataset, row.method): row.verdict for row in tested}
        means = summary[metric, "mean"].groupby(level="dataset")
        best = (means.max() if higher_wins(metric) else means.min()).to_dict()
        largest = means.max().to_dict()
        cells = {}
        for key, (mean, std) in zip(summary.index, summary[metric].to_numpy(), strict=True):
            digits = max(1, (3 if metric in TIMES else 4) - sum(largest[key[0]] >= limit for limit in (10, 100, 1000)))
            shown = "failed" if key in failed else "n/a" if np.isnan(mean) else f"{mean:.{digits}f}"
            is_best = abs(mean - best[key[0]]) < 1e-12 and results["method"].nunique() > 1
            cells[key] = Cell(shown, "" if np.isnan(std) else f"{std:.{digits}f}", bool(is_best), verdicts.get(key, ""))
        tables.append(MetricTable(metric, datasets, methods, cells, _rank_cells(results, metric, methods)))
    return tables


def _rank_cells(results: Results, metric: str, methods: list[str]) -> dict[str, Cell]:
    if min(ranked_means(results, metric).shape) < 2:
        return {}
    ranks = average_ranks(results, metric).reindex(methods)
    return {
        name: Cell("n/a" if rank != rank else f"{rank:.2f}", "", rank == ranks.min(), "")
        for name, rank in ranks.items()
    }


def legend(baseline: str) -> str:
    return f"▲ and ▼: significantly better or worse than {printable(baseline)} (corrected resampled t-test, 5%)."


def describe_splits(results: Results) -> dict[str, str]:
    """Return, by dataset, how its rows were split. Older stored studies have no description."""
    descriptions = {name: data.get("split_description") for name, data in results.settings["datasets"].items()}
    return {name: text for name, text in descriptions.items() if text and name in set(results["dataset"])}


def _grid(table: MetricTable, escape: Callable[[str], str], show: Callable[[Cell], str]) -> list[list[str]]:
    header = ["Dataset", *map(escape, table.methods)]
    return [
        header,
        *([escape(name), *(show(table.cells[name, method]) for method in table.methods)] for name in table.datasets),
        *([["Average rank", *map(show, table.ranks.values())]] if table.ranks else []),
    ]


def to_markdown(results: Results, baseline: str | None = None) -> str:
    def escape(name: str) -> str:
        return re.sub(
            r"([^\w\s,.=:()/-]|_)", lambda found: f"\\{found[0]}" if found[0].isascii() else found[0], printable(name)
        )

    def show(cell: Cell) -> str:
        return f"{f'**{cell.text()}**' if cell.best else cell.text()} {MARKS[cell.verdict]}".strip()

    parts = [escape(legend(baseline))] if baseline else []
    for table in metric_tables(results, baseline):
        header, *rows = _grid(table, escape, show)
        lines = [f"| {' | '.join(row)} |" for row in (header, [":--", *["--:"] * len(table.methods)], *rows)]
        parts.append("\n".join([f"## {title(table.metric)} ({direction(table.metric)})", "", *lines]))
    if splits := describe_splits(results):
        parts.append(
            "\n".join(["Splits:", "", *(f"- {escape(name)}: {escape(text)}" for name, text in splits.items())])
        )
    return "\n\n".join(parts) + "\n"


def to_latex(results: Results, baseline: str | None = None) -> str:
    """Tables for the booktabs package."""

    def escape(name: str) -> str:
        return printable(name).translate(_LATEX)

    def show(cell: Cell) -> str:
        text = cell.text(r" $\pm$ ")
        mark = {"better": r" $\uparrow$", "worse": r" $\downarrow$", "": ""}[cell.verdict]
        return (rf"\textbf{{{text}}}" if cell.best else text) + mark

    note = (
        f" Arrows mark methods significantly better (up) or worse (down) than {escape(baseline)}." if baseline else ""
    )
    datasets_by_split: dict[str, list[str]] = {}
    for name, text in describe_splits(results).items():
        datasets_by_split.setdefault(text, []).append(name)
    split_note = "".join(escape(f" {', '.join(names)}: {text}.") for text, names in datasets_by_split.items())
    parts = []
    for table in metric_tables(results, baseline):
        header, *rows = (" & ".join(row) + r" \\" for row in _grid(table, escape, show))
        rows[-1:] = [r"\midrule"] * bool(table.ranks) + rows[-1:]
        caption = (
            f"{title(table.metric)} ({direction(table.metric)}).{'' if table.metric in TIMES else note}{split_note}"
        )
        lines = [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'r' * len(table.methods)}}}",
        ]
        parts.append(
            "\n".join(
                [*lines, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
            )
        )
    return "% Needs \\usepackage{booktabs}.\n" + "\n\n".join(parts) + "\n"
