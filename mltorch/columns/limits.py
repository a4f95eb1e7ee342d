"""What is raised or noted when data is read, and the limits on what a small file can make large."""

import warnings
from collections.abc import Iterable

MAX_COLUMNS = 2_000_000
MAX_DENSE_CELLS = 500_000_000  # of an X that is not sparse. A larger Y is sparse.
MAX_LINE_CHARACTERS = 64 << 20
MAX_EXPANSION = 500  # of compressed data, once it is past FREE_BYTES
FREE_BYTES = 64 << 20
FREE_BINARY_BYTES = 1 << 30  # within npz and Parquet, where a matrix that is mostly zeros packs as well as a bomb
MAX_SHEET_CELLS = 50_000_000
NO_TEXT = "An encoder is given, but no column holds free text. Name one with load's text= (--text)."


class DataError(ValueError):
    """A file or frame cannot be read as asked. The message names the cause, and the line where there is one."""


class DataTypeError(DataError, TypeError):
    """A column holds objects that are no values of any kind. scikit-learn expects a TypeError for that."""


class DataWarning(UserWarning):
    """Data was read, and something in it was left out, merged or is worth a look."""


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)


def has_many_labels(n_rows: int, n_labels: int) -> bool:
    """Whether lists of each row's top labels should take the place of a score for every label."""
    return n_labels > 1500 and n_rows * n_labels > 30_000_000


def check_columns(count: float) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"the data has {count:,.0f} columns, and the limit is {MAX_COLUMNS:,}.")


def check_cells(n_rows: int, n_columns: int, kind: str) -> None:
    if n_rows * n_columns > MAX_DENSE_CELLS:
        raise DataError(
            f"{n_rows:,} rows of {n_columns:,} {kind} are past the limit of {MAX_DENSE_CELLS:,} dense cells."
        )


def check_expansion(packed: int, unpacked: int, free: int = FREE_BYTES) -> None:
    if unpacked > max(free, MAX_EXPANSION * packed):
        raise DataError(
            f"it unpacks to more than {MAX_EXPANSION} times its size, which is the limit. If you trust it, "
            "save it uncompressed."
        )
