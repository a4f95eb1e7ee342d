"""The Markdown tables between markers such as <!-- table: trees --> in the docs: reading, merging and writing them."""

import re
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
type Cells = list[list[str]]  # The header, the alignment row, and then the data rows.


def format_table(cells: Cells) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _find_table(marker: str) -> tuple[Path, re.Match[str]] | None:
    pattern = rf"(?s)(?<=<!-- table: {marker} -->\n).*?(?=<!-- end -->)"
    matches = ((page, re.search(pattern, page.read_text(encoding="utf-8"))) for page in DOCS.glob("*.md"))
    return next(((page, match) for page, match in matches if match), None)


def read_table(marker: str) -> Cells:
    """Return the stored table, which is empty if no page has one at `marker`."""
    location = _find_table(marker)
    return [line[2:-2].split(" | ") for line in location[1][0].splitlines()] if location else []


def write_table(marker: str, cells: Cells) -> None:
    if location := _find_table(marker):
        page, match = location
        text = f"{match.string[: match.start()]}{format_table(cells)}\n{match.string[match.end() :]}"
        page.write_text(text, encoding="utf-8")


def merge_cells(stored: Cells, measured: Cells) -> Cells:
    """Replace the cells of `stored` that `measured` has. Rows are matched by first cell, and columns by header."""
    alignments: dict[str, str] = {}
    rows: dict[str, dict[str, str]] = {}
    for header, alignment_row, *data_rows in filter(None, (stored, measured)):
        alignments |= zip(header, alignment_row, strict=True)
        for row in data_rows:
            rows.setdefault(row[0], {}).update(zip(header, row, strict=True))
    merged_rows = [[row.get(column, "–") for column in alignments] for row in rows.values()]
    return [list(alignments), list(alignments.values()), *merged_rows]


def merge_rows(stored: Cells, measured: Cells, datasets: Collection[str]) -> Cells:
    """Replace the rows of `stored` whose Input cell names one of `datasets` with the rows of `measured`, in order."""
    if not stored:
        return measured
    input_index, rows = stored[0].index("Input"), stored[2:]
    stale_indices = [i for i, row in enumerate(rows) if set(re.findall(r"\w+", row[input_index])) & set(datasets)]
    replacements = dict(zip_longest(stale_indices, measured[2 : 2 + len(stale_indices)]))
    merged_rows = [replacements.get(index, row) for index, row in enumerate(rows)]
    return [*stored[:2], *filter(None, merged_rows), *measured[2 + len(stale_indices) :]]
