"""Reading fastText's lines: words, among which those that start with __label__ are the tags."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mltorch.columns.table import TEXT, Column, Table
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.formats.streams import text_blocks

PREFIX = "__label__"


def read_fasttext(path: Path, options: FileOptions) -> Iterator[Table]:
    """The columns are "text" and "labels"."""
    for first_line, text in text_blocks(path, options.encoding):
        lines = pa.array(text.replace(f",{PREFIX}", f" {PREFIX}").split("\n")[:-1], pa.string())
        words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
        is_label = pc.starts_with(words.values, PREFIX).to_numpy(zero_copy_only=False)
        plain, tags = (_keep(words, chosen) for chosen in (~is_label, is_label))
        names = pc.utf8_rtrim(pc.utf8_slice_codeunits(tags.values, len(PREFIX)), ",")
        # A blank line is a row without values, and not one without tags.
        tags = pa.ListArray.from_arrays(tags.offsets, names, mask=pc.equal(pc.utf8_trim_whitespace(lines), ""))
        yield Table.of_arrays(
            ["text", "labels"],
            [pc.binary_join(plain, " "), tags],
            declared={0: Column(TEXT)},
            tags=1,
            locate=lambda row: f"line {row + 1}",
            first_row=first_line - 1,
        )


def _keep(lists: pa.ListArray, chosen: np.ndarray) -> pa.ListArray:
    before = np.append(0, chosen.cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(before[lists.offsets.to_numpy()], lists.values.filter(chosen))
