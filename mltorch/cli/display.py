"""Printing to the terminal. Users' names are always printed as plain text, never as markup."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mltorch.datasets import Dataset
from mltorch.datasets.catalog import CATALOG, CREDIT
from mltorch.output.escaping import printable
from mltorch.output.progress import errors as errors

_MOST_NAMED = 20

console = Console(markup=False, highlight=False, emoji=False)


def say(text: str, style: str = "") -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]], text_columns: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 0), show_header=any(header))
    for at, name in enumerate(header):
        table.add_column(printable(name), justify="left" if at < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    console.print(table)
    console.print()


def show_dataset(data: Dataset) -> None:
    say(data.name, "bold")
    facts = data.describe().items()
    show_table(
        ["", ""],
        [
            (
                name.replace("_", " ").capitalize().replace("f1", "F1") + " ",
                f"{value:,}" if isinstance(value, int) else f"{value:.3f}",
            )
            for name, value in facts
        ],
    )
    show_columns(data.kinds | {name: f"left out: {why}" for name, why in data.left_out.items()})
    row_counts = (data.get_label_values().values == 1).sum(axis=0).tolist()
    counts = sorted(zip(row_counts, data.label_names, strict=True), key=lambda each: -each[0])
    header = ["Label" if len(counts) <= 15 else "Commonest labels", "  Rows", "  Share"]
    show_table(header, [(name, f"{count:,}", f"{count / data.n_rows:.1%}") for count, name in counts[:15]])
    for note in data.notes:
        say(note)
    if data.name in CATALOG:
        console.print(CREDIT, style="dim")


def show_columns(kinds: dict[str, str]) -> None:
    """Each column's kind. Of a kind with very many columns, only the first are named."""
    by_kind: dict[str, list[str]] = {}
    for name, kind in kinds.items():
        by_kind.setdefault(kind, []).append(name)
    rows = [(f"{name} ", kind) for kind, names in by_kind.items() for name in names[:_MOST_NAMED]]
    rows += [
        (f"… {len(names) - _MOST_NAMED:,} more ", kind) for kind, names in by_kind.items() if len(names) > _MOST_NAMED
    ]
    show_table(["Column", "Kind"], sorted(rows, key=lambda row: list(by_kind).index(row[1])), text_columns=2)


def show_checks(checks: Sequence[Any]) -> None:
    rows = [
        (f"{work} ", device, *(("–", "–") if seconds != seconds else (f"{seconds:.3f}", f"{speed_up:.1f}×")))
        for work, device, seconds, speed_up, _ in checks
    ]
    show_table(["Work", "Device", "  Seconds", "  Speed-up"], rows, text_columns=2)
    for check in (faults := [check for check in checks if check.fault]):
        say(f"{check.work} on {check.device}: {check.fault}", "red")
    if not faults:
        say(
            "Every device gives the CPU's answers."
            if checks[-1].device != "cpu"
            else "No GPU was found. The CPU works."
        )


def show_written(paths: Iterable[Path]) -> None:
    for path in paths:
        say(f"Wrote {path}")
