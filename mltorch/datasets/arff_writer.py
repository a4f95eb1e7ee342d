"""Writing a dataset as ARFF, with Mulan's XML label file."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mltorch.columns.table import DERIVED_ONLY_KINDS, TEXT
from mltorch.datasets.dataset import Dataset
from mltorch.datasets.formats.arff_header import ESCAPES
from mltorch.output.files import PathLike, atomic, check_output, check_replaceable, write_text
from mltorch.runtime.threads import spans

_ESCAPED = str.maketrans(
    {sign: f"\\{sign}" for sign in "\\'\"%"} | {sign: f"\\{letter}" for letter, sign in ESCAPES.items()}
)
_CELLS_PER_BLOCK = 1 << 21


def save_arff(data: Dataset, path: PathLike) -> None:
    """Write `path`, with the labels last, and their XML file beside it. A sparse X is written sparse."""
    path, names = Path(path), data.feature_names + data.label_names
    if path.suffix.lower() != ".arff":
        raise ValueError(f"The path must end in .arff, got {path}.")
    if len(set(names)) < len(names):
        raise ValueError("ARFF needs a different name for every feature and label.")
    check_output(path, data.files)
    check_replaceable(path.with_suffix(".xml"), "a Mulan label file", rb"<labels\b")
    sparse = sp.issparse(data.X)
    if sp.issparse(data.Y) and not sparse:
        raise ValueError("With so many labels ARFF must be sparse, and so must X.")
    texts = {name for name, kind in data.kinds.items() if kind in (TEXT, *DERIVED_ONLY_KINDS)}
    columns = [] if sparse else [_typed(own, name in texts) for name, own in pd.DataFrame(data.X).items()]
    kinds = ["numeric"] * len(data.feature_names) if sparse else [kind for kind, _ in columns]
    if sparse and np.isin(data.X.tocsr().data, (0, 1)).all():
        kinds = ["{0,1}"] * len(kinds)
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"@relation {_quote(f'{data.name}: -C -{len(data.label_names)}')}\n\n")
        for name, kind in zip(names, kinds + ["{0,1}"] * len(data.label_names), strict=True):
            file.write(f"@attribute {_quote(name)} {kind}\n")
        file.write("\n@data\n")
        lines = _sparse_lines(data) if sparse else _dense_lines([cells for _, cells in columns], data.Y)
        for row, line in enumerate(lines):
            file.write(f"{line}\n" if data.weights is None else f"{line},{{{data.weights[row]}}}\n")
    labels = _label_elements(data)
    xml = f'<?xml version="1.0" encoding="utf-8"?>\n<labels xmlns="http://mulan.sourceforge.net/labels">\n{labels}</labels>\n'
    write_text(path.with_suffix(".xml"), xml)


def _label_elements(data: Dataset) -> str:
    """Nested, for a hierarchy. A label with several parents is named under each, and its own children only once."""
    children: dict[str, list[str]] = {}
    for name in data.label_names:
        for parent in data.parents.get(name) or [""]:
            children.setdefault(parent, []).append(name)

    def within(parent: str, indent: str) -> str:
        inner = {name: within(name, indent + "  ") for name in children.pop(parent, [])}
        return "".join(
            f"{indent}<label name={quoteattr(name)}>{own and f'{chr(10)}{own}{indent}'}</label>\n"
            for name, own in inner.items()
        )

    return within("", "  ")


def _quote(text: str) -> str:
    return text if re.fullmatch(r"[\w.+\-]+", text, re.ASCII) else f"'{text.translate(_ESCAPED)}'"


def _typed(column: pd.Series, is_text: bool) -> tuple[str, pa.Array]:
    if pd.api.types.is_numeric_dtype(column):
        return "numeric", pa.array(column.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date", pa.array(
            pd.to_datetime(column, utc=True).dt.strftime("%Y-%m-%dT%H:%M:%S.%f").str.removesuffix(".000000")
        )
    values = pd.Categorical(column)
    words = [_quote(str(value)) for value in values.categories]
    codes = pa.array(values.codes, mask=values.codes < 0)
    return "string" if is_text else "{" + ",".join(words) + "}", pa.DictionaryArray.from_arrays(
        codes, pa.array(words, pa.string())
    )


def _text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()).fill_null("?")


def _dense_lines(columns: list[pa.Array], Y: np.ndarray) -> Iterator[str]:
    columns = columns + [pa.array(np.asarray(label), from_pandas=True) for label in Y.T]
    for rows in spans(len(Y), _CELLS_PER_BLOCK // len(columns)):
        yield from pc.binary_join_element_wise(*(_text(column[rows]) for column in columns), ",").to_pylist()


def _sparse_lines(data: Dataset) -> Iterator[str]:
    matrix = sp.hstack([sp.csr_array(data.X), sp.csr_array(data.Y)], format="csr", dtype=np.float64)
    matrix.sum_duplicates()
    for rows in spans(matrix.shape[0], _CELLS_PER_BLOCK * matrix.shape[0] // max(1, matrix.nnz)):
        part = matrix[rows]
        cells = pc.binary_join_element_wise(
            _text(pa.array(part.indices)), _text(pa.array(part.data, from_pandas=True)), " "
        )
        lines = pc.binary_join(pa.ListArray.from_arrays(part.indptr.astype(np.int32), cells), ",")
        yield from (f"{{{line}}}" for line in lines.to_pylist())
