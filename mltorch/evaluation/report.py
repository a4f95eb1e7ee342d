"""Writing a study out: CSV, JSON, Markdown, LaTeX and a self-contained HTML report."""

import json
from collections.abc import Callable

import pandas as pd

from mltorch.evaluation import summaries
from mltorch.evaluation.results import Results
from mltorch.evaluation.significance import rank_tests
from mltorch.output.escaping import spreadsheet_text
from mltorch.output.files import PathLike, check_export, write_text
from mltorch.output.pages import image, render

REPORT_FILES = ("results.csv", "results.json", "tables.md", "tables.tex", "report.html")
# By which an earlier export is known.
_SIGNATURES = {
    ".csv": None,
    ".json": rb'\A\{\s*"settings":',
    ".md": rb"\A([^\n]*t-test[^\n]*\s+)?## [^\n]* is better\)\s+\| Dataset ",
    ".tex": rb"\A(%[^\n]*\s+)*\\begin\{table\}[\s\S]{0,300} is better",
    ".html": rb"<title>mltorch study",
}


def export(
    results: pd.DataFrame,
    path: PathLike,
    *,
    baseline: str | None = None,
    post_hoc: str = "nemenyi",
    overwrite: bool = False,
) -> None:
    """Write the results in the format that the path's ending names: .csv, .json, .md, .tex or .html.

    CSV and JSON hold every fold. The others hold means, marked against `baseline` if there is one. Several studies
    may be joined with `pd.concat`. Without `overwrite`, no CSV file is replaced, and no other file but an earlier
    export.
    """
    results = Results.of(results)
    writers: dict[str, Callable[[], str]] = {
        ".csv": lambda: _to_csv(results),
        ".json": lambda: _to_json(results),
        ".md": lambda: summaries.to_markdown(results, baseline),
        ".tex": lambda: summaries.to_latex(results, baseline),
        ".html": lambda: _to_html(results, baseline, post_hoc),
    }
    write_text(path, writers[check_export_path(path, overwrite)]())


def check_export_path(path: PathLike, overwrite: bool = False) -> str:
    return check_export(path, "a study's report", _SIGNATURES, overwrite)


def _to_csv(results: Results) -> str:
    safe = {name: results[name].map(spreadsheet_text) for name in ("dataset", "method", "error")}
    return pd.DataFrame(results).assign(**safe).to_csv(index=False, lineterminator="\n")


def _to_json(results: Results) -> str:
    folds = results.astype(object).where(results.notna(), None).to_dict("records")
    return json.dumps({"settings": results.settings, "folds": folds}, indent=1, ensure_ascii=False)


def _to_html(results: Results, baseline: str | None, post_hoc: str) -> str:
    from mltorch.evaluation import charts  # Matplotlib is slow to import

    tests = {test.metric: test for test in rank_tests(results, post_hoc)}
    quality = next(
        (name for name in ("average_precision", "example_f1") if name in results.metrics), results.metrics[0]
    )
    return render(
        "mltorch.evaluation",
        settings=results.settings,
        n_folds=results["fold"].nunique(),
        failures=list(results.failures().itertuples()),
        tables=summaries.metric_tables(results, baseline),
        legend=baseline and summaries.legend(baseline),
        splits=summaries.describe_splits(results),
        tests=tests,
        bars={metric: image(charts.metric_chart(results, metric)) for metric in results.metrics},
        diagrams={metric: image(charts.critical_difference_diagram(test)) for metric, test in tests.items()},
        time_chart=image(charts.time_chart(results, quality)),
        marks=summaries.MARKS,
        title=summaries.title,
        direction=summaries.direction,
    )
