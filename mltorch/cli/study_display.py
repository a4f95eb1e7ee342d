"""Printing studies and reproductions, within the terminal's width."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import typer
from rich.text import Text

from mltorch.cli.display import console, errors, say, show_table, show_written
from mltorch.datasets.catalog import CREDIT
from mltorch.datasets.generated import GENERATED
from mltorch.evaluation.papers import Reproduction
from mltorch.evaluation.results import Results
from mltorch.evaluation.significance import rank_tests
from mltorch.evaluation.summaries import MARKS, Cell, legend, metric_tables, title
from mltorch.output.escaping import printable, shape_in_words

_PAPER_MARKS = {"worse": "•", "better": "◦", "": " "}


def _show_in_blocks(corner: str, names: list[str], columns: dict[str, list[Text]]) -> None:
    """A table cut into as many blocks of columns as the width asks for."""

    def blocks() -> Iterator[list[str]]:
        room = console.width - min(24, max(map(len, [corner, *names])))
        block, used = list[str](), 0
        for name, cells in columns.items():
            width = 1 + max(len(name), *map(len, cells))
            if block and used + width > room:
                yield block
                block, used = [], 0
            block.append(name)
            used += width
        yield block

    for block in blocks():
        show_table([corner, *block], zip(names, *(columns[name] for name in block), strict=True))


def _text(cell: Cell, marked: bool) -> Text:
    mark = (MARKS[cell.verdict] or " ") if marked else ""
    return Text(f"{'*' if cell.best else ' '}{cell.text()}{mark}", "bold green" if cell.best else "")


def show_study(results: Results, baseline: str | None = None, post_hoc: str = "nemenyi") -> None:
    tables, folds = metric_tables(results, baseline), results["fold"].nunique()
    methods = tables[0].methods
    for name, data in results.settings["datasets"].items():
        shown = f"{name} (generated data)" if name in GENERATED else name
        say(f"{shown}: {shape_in_words(data['rows'], data['features'], data['labels'])}", "bold")
        if split_description := data.get("split_description"):
            say(split_description)
        columns = {
            title(table.metric): [_text(table.cells[name, method], bool(baseline)) for method in methods]
            for table in tables
        }
        for table in tables if "baseline" in data else ():
            value = data["baseline"].get(table.metric)
            columns[title(table.metric)].append(
                Text("" if value is None else f"{value:.4f}{' ' * bool(baseline)}", "dim")
            )
        _show_in_blocks("Method", methods + ["(no features)"] * ("baseline" in data), columns)
    if tests := rank_tests(results, post_hoc):
        say(f"Average ranks over {tests[0].n_datasets} datasets, and Friedman's p", "bold")
        ranks = {
            method: [
                Text(f"{'*' if rank == test.average_ranks.min() else ' '}{rank:.2f}")
                for test in tests
                for rank in [test.average_ranks.get(method, float("nan"))]
            ]
            for method in methods
        }
        _show_in_blocks(
            "Metric", [title(test.metric) for test in tests], ranks | {"p": [Text(f" {test.p:.2g}") for test in tests]}
        )
    spread = f"Mean ± standard deviation over {folds} folds" if folds > 1 else "One split"
    say(f"{spread}; * is best; tie rule: {results.settings['ties']}.", "dim")
    if baseline:
        say(legend(baseline), "dim")


def show_reproduction(paper: str, done: Reproduction) -> None:
    if paper == "mcml":
        _show_beside_printed(done)
    else:
        table = done.dataset_table()
        rows = [
            [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
            for row in table.itertuples(index=False)
        ]
        show_table([name.capitalize() for name in table], rows, text_columns=2)
        show_study(done.results)
    console.print(CREDIT, style="dim")
    for name, reason in done.missing.items():
        say(f"Missing: {name}. {reason}", "yellow")


def _show_beside_printed(done: Reproduction) -> None:
    for metric, table in done.beside_printed().groupby("metric", sort=False):
        say(title(metric), "bold")
        rows = []
        for dataset, own in table.groupby("dataset", sort=False):
            cells = (
                own.set_index("method").reindex(table["method"].unique()).fillna({"verdict": "", "printed_verdict": ""})
            )
            for name, prefix, style in ((dataset, "", ""), ("  printed", "printed_", "dim")):
                figures = zip(*(cells[prefix + column] for column in ("mean", "std", "verdict")), strict=True)
                rows.append(
                    [
                        Text(text, style)
                        for text in (
                            name,
                            *(f" {mean:.4f}±{std:.4f} {_PAPER_MARKS[verdict]}" for mean, std, verdict in figures),
                        )
                    ]
                )
        show_table(["Dataset", *(f"{name}  " for name in table["method"].unique())], rows)
    console.print("• MCML is significantly better, ◦ significantly worse (paired t-test, 5%).", style="dim")


def finish(results: Results, written: Iterable[Path]) -> None:
    """Name the files written and the methods that failed, which make the exit status 1."""
    show_written(written)
    failures = results.failures()
    for row in failures.itertuples():
        errors.print(printable(f"Failed: {row.method} on {row.dataset}. {row.error}"), style="red", soft_wrap=True)
    if len(failures):
        raise typer.Exit(1)
