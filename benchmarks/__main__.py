"""Run the benchmarks, and write their tables into the docs between markers such as <!-- table: trees -->."""

import argparse
import os
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import accuracy, after_training, applied, counterparts, files, gpu, many_labels, others, text, trees
from benchmarks.harness import DATASETS, NOTICEABLE, apart, collect, select_datasets
from benchmarks.tables import DOCS, Cells, format_table, merge_cells, merge_rows, read_table, write_table
from mltorch.evaluation import Results, reproduce
from mltorch.evaluation.charts import metric_chart
from mltorch.methods.registry import METHODS
from mltorch.output.chart_style import colour, save_png, styled_figure

ALL_DATASETS = (*DATASETS, "reuters")
# The tables that --datasets or --methods limit, by how a partial run is merged into them. The others are always whole.
GRID_TABLES, ROW_TABLES = (
    ("whole", "busy", "counterparts"),
    ("neighbours", "default", "after", "splitters", "files", "commands"),
)
GEOMETRIC_MEAN = "**Geometric mean**"
Tables = Iterator[tuple[str, pd.DataFrame]]


def _plain(*cases: tuple[Any, ...]) -> pd.DataFrame:
    return pd.DataFrame(chain.from_iterable(apart(collect, *case) for case in cases))


def _table(*cases: tuple[Any, ...]) -> pd.DataFrame:
    table = _plain(*cases)
    if "ours" in table:
        table = table[table[["ours", "theirs"]].max(axis=1) >= NOTICEABLE].drop(columns=["theirs"])
    return (
        table.rename(columns={"ours": "mltorch (s)"})
        .rename(columns=str.capitalize)
        .rename(columns={"Mltorch (s)": "mltorch (s)"})
    )


def _geometric_mean(values: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(values).mean())


def _cases(case: Any, methods: Any, datasets: Any, options: argparse.Namespace) -> pd.DataFrame:
    chosen = [
        (method, name)
        for name in datasets
        for method in methods
        if method in options.methods and name in options.datasets
    ]
    return pd.DataFrame([apart(collect, case, *each, options.device)[0] for each in chosen])


def _grid(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    if rows.empty:
        return rows
    table = rows.pivot(index="dataset", columns="method", values=column)
    return table.loc[rows["dataset"].unique(), rows["method"].unique()].dropna(how="all")


def _is_partial(options: argparse.Namespace) -> bool:
    return set(options.datasets) != set(ALL_DATASETS) or set(options.methods) != set(METHODS)


def _get_marker(name: str, options: argparse.Namespace) -> str:
    return name if options.device == "cpu" or name.startswith("gpu") else f"{name} on cuda"


def tree_tables(options: argparse.Namespace) -> Tables:
    if (rows := _cases(trees.beside_peer, trees.METHODS, DATASETS, options)).empty:
        return
    for column in ("fit_ratio", "predict_ratio"):
        ratios = _grid(rows, column)
        if options.write and _is_partial(options):  # The means and the chart cover the stored ratios too.
            measured = _to_cells(ratios.rename_axis("Dataset").reset_index())
            header, _, *merged_rows = merge_cells(read_table(_get_marker(column, options)), measured)
            ratios = (
                pd.DataFrame(merged_rows, columns=header).set_index("Dataset").drop(GEOMETRIC_MEAN, errors="ignore")
            )
            ratios = ratios.apply(pd.to_numeric, errors="coerce").astype(float)
        means = _geometric_mean(ratios).to_frame(GEOMETRIC_MEAN).T
        yield column, pd.concat([ratios, means]).rename_axis("Dataset").reset_index()
        if options.write and column == "fit_ratio":
            _draw(ratios)


def whole_table(options: argparse.Namespace) -> Tables:
    rows = _cases(trees.whole, METHODS, ("bibtex", "mediamill"), options)
    rows["cell"] = [
        " / ".join(
            [
                *(_show(seconds) if seconds >= NOTICEABLE else "–" for seconds in (row.fit, row.predict)),
                f"{row.memory:.0f}",
            ]
        )
        for row in rows.itertuples()
    ]
    yield "whole", _grid(rows, "cell").T.rename_axis("Method").reset_index()


def _draw(ratios: pd.DataFrame) -> None:
    with styled_figure(8, 3.4) as figure:
        axes, means = figure.subplots(), _geometric_mean(ratios)
        axes.bar(
            [f"{name}\n{mean:.1f}×" for name, mean in means.items()],
            means,
            color=colour(0),
            alpha=0.8,
            label="Geometric mean",
        )
        axes.scatter(
            np.tile(range(ratios.shape[1]), len(ratios)),
            ratios.to_numpy().ravel(),
            s=14,
            color=colour(1),
            zorder=3,
            label="One dataset",
        )
        axes.set(
            yscale="log",
            ylim=(1, None),
            ylabel="Times faster to fit",
            title="mltorch against the same trees fitted by scikit-learn",
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y")
        axes.legend()
    save_png(figure, DOCS / "images", "speed")


def counterpart_tables(options: argparse.Namespace) -> Tables:
    specs = [spec for spec in counterparts.PAIRS if spec.partition(":")[0] in options.methods]
    names = select_datasets(counterparts.DATASETS, options.datasets)
    rows = _plain(*((counterparts.case, spec, name, options.device) for spec in specs for name in names))
    if not rows.empty:
        yield (
            "counterparts",
            rows.pivot_table("ratios", ["Method", "Peer"], "dataset", "first", sort=False).reset_index(),
        )


def busy_table(options: argparse.Namespace) -> Tables:
    names = select_datasets(("yeast", "mediamill"), options.datasets)
    rows = _plain(*((others.beside_a_busy_process, name, method) for name in names for method in options.methods))
    yield "busy", _grid(rows, "factor").T.rename_axis("Method").reset_index()


def text_tables(options: argparse.Namespace) -> Tables:
    yield "text-speed", _table(*((case, name) for case in (text.solver, text.command) for name in text.TAGS))
    cases = [("reuters", None, None)] + [("goemotions", n, own) for n in (None, 2000) for own in (None, text.ENCODER)]
    yield "text", _plain(*((text.accuracy, *case) for case in cases))


def label_tables(options: argparse.Namespace) -> Tables:
    yield "label-trees", _plain(*((many_labels.on_tf_idf, name) for name in many_labels.LEARNERS))
    yield (
        "many-labels",
        _plain(
            (many_labels.from_the_file, 0.1),
            (many_labels.from_the_file, 1),
            (many_labels.generated,),
            (many_labels.evaluate_eurlex,),
        ),
    )


def after_training_table(options: argparse.Namespace) -> Tables:
    cases: list[tuple[Any, ...]] = [
        (case, name)
        for case, names in (
            (after_training.on_a_table, ("yeast", "bibtex", "mediamill")),
            (after_training.on_text, ("reuters",)),
            (after_training.in_studies, ("bibtex", "mediamill")),
        )
        for name in select_datasets(names, options.datasets)
    ]
    if cases:
        yield "after", _table(*cases).sort_values("Work", kind="stable")


def gpu_tables(options: argparse.Namespace) -> Tables:
    if options.device != "cpu":
        yield "gpu-goals", _table((gpu.goals, options.device))
        yield "gpu-methods", _plain((gpu.methods, options.device))


def accuracy_tables(options: argparse.Namespace) -> Tables:
    means = accuracy.everything(options.keep)
    rivals = means.drop("default for Hamming loss", level="method")
    for name, datasets in (("ranks-tuned", accuracy.PAPER_DATASETS), ("ranks-held-out", accuracy.HELD_OUT)):
        yield name, accuracy.average_ranks(rivals.loc[list(datasets)]).reset_index()
    yield "accuracy", means[list(accuracy.METRICS)].map("{:.4f}".format).reset_index()
    cells = accuracy.against_printed(options.keep)
    cells["text"] = [
        f"**{a:.4f}** / {b:.4f}" if a <= b else f"{a:.4f} / {b:.4f}"
        for a, b in zip(cells["default"], cells["printed"], strict=True)
    ]
    yield "printed", cells.pivot(index="dataset", columns="metric", values="text").reset_index()


def paper_tables(options: argparse.Namespace) -> Tables:
    cells = reproduce("mcml", device=options.device).beside_printed()
    cells["text"] = cells["mean"].map("{:.4f}".format) + cells["printed_mean"].map(" / {:.4f}".format)
    yield "mcml", cells.pivot_table("text", ["metric", "dataset"], "method", "first", sort=False).reset_index()


def tabulate_domains(results: Results, write: bool) -> pd.DataFrame:
    """Return the mean metrics on mediamill. With `write`, also save the chart of Hamming loss on all datasets."""
    if write:
        save_png(metric_chart(results, "hamming_loss"), DOCS / "images", "domains-hamming-loss")
    means = results.summary().loc["mediamill"].xs("mean", axis=1, level=1)[results.metrics]
    return means.T.map(lambda value: f"{value:.{2 if value > 1 else 4}f}").rename_axis("metric").reset_index()


def domains_table(options: argparse.Namespace) -> Tables:
    results = reproduce("domains", device=options.device, out=options.keep / "domains").results
    yield "domains", tabulate_domains(results, options.write)


SECTIONS: dict[str, Callable[[argparse.Namespace], Any]] = {
    "trees": tree_tables,
    "whole": whole_table,
    "counterparts": counterpart_tables,
    "neighbours": lambda o: [
        ("neighbours", _table(*((others.neighbours, name, o.device) for name in select_datasets(DATASETS, o.datasets))))
    ],
    "metrics": lambda o: [("metrics", _table((others.scoring, o.device)))],
    "splitters": lambda o: [("splitters", _table((others.splitting, o.datasets)))],
    "files": lambda o: [("files", _table((files.readers, o.datasets), (files.model_files, o.datasets)))],
    "commands": lambda o: [("commands", _table((files.commands, o.datasets)))],
    "start-up": lambda o: [("start-up", _table((others.start_up,)))],
    "tables": lambda o: [("tables", _plain((applied.tables,))), ("hierarchies", _plain((applied.hierarchies,)))],
    "shapes": lambda o: [
        ("shapes", _plain(*((applied.at_scale, shape, n) for shape in applied.SHAPES for n in (1, 10))))
    ],
    "text": text_tables,
    "labels": label_tables,
    "after": after_training_table,
    "busy": busy_table,
    "scaling": lambda o: [("scaling", pd.DataFrame(others.scaling(o.device)))],
    "default": lambda o: [
        ("default", _table(*((accuracy.fit_time, name, o.device) for name in select_datasets(DATASETS, o.datasets))))
    ],
    "gpu": gpu_tables,
    "accuracy": accuracy_tables,
    "paper": paper_tables,
    "domains": domains_table,
}


def _show(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return (
        "–"
        if np.isnan(value)
        else np.format_float_positional(value, 3 if value >= 10 else 2, fractional=False, trim="-")
    )


def _to_cells(table: pd.DataFrame) -> Cells:
    rule = ["--:" if pd.api.types.is_numeric_dtype(column) else ":--" for _, column in table.items()]
    return [list(map(_show, row)) for row in [table.columns, rule, *table.itertuples(index=False)]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"Of: {', '.join(SECTIONS)}. The default is all.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--datasets", type=lambda text: text.split(","), default=ALL_DATASETS)
    parser.add_argument("--methods", type=lambda text: text.split(","), default=list(METHODS))
    parser.add_argument(
        "--keep", type=Path, default=Path("build/accuracy"), help="Where the accuracy study keeps its folds."
    )
    parser.add_argument(
        "--write", action="store_true", help="Replace what was measured in the tables and the chart in docs/."
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    os.environ["PYTHONWARNINGS"] = "ignore"
    for section in options.sections or SECTIONS:
        for name, table in SECTIONS[section](options):
            if table.empty:
                continue
            cells, marker = _to_cells(table), _get_marker(name, options)
            print(f"\n{name}\n{format_table(cells)}\n", flush=True)
            if _is_partial(options) and name in GRID_TABLES:
                cells = merge_cells(read_table(marker), cells)
            elif _is_partial(options) and name in ROW_TABLES:
                cells = merge_rows(read_table(marker), cells, options.datasets)
            if options.write:
                write_table(marker, cells)


if __name__ == "__main__":
    main()
