"""Finding a model's columns in the rows to predict."""

import re
from collections.abc import Collection
from dataclasses import replace

from mltorch.columns.limits import DataError
from mltorch.columns.names import find_columns
from mltorch.columns.table import Table


def arrange(table: Table, names: list[str] | None, width: int, optional: Collection[int], owner: str) -> Table:
    """The training columns of a frame or array, in order: by name where both sides have names, and else by place."""
    if table.names == names:
        return table
    numbers = [str(j) for j in range(width)]  # which are the names of a frame that has no others
    own, wanted = list(map(str, range(len(table.names)))) if table.positional else table.names, names or numbers
    if set(own) == set(wanted) or (names and table.positional and set(own) > set(wanted)):
        return _by_name(replace(table, names=own), wanted, optional)
    if len(table.names) == width and (table.positional or names is None or table.open_ended):
        return table
    if names is None or (table.positional and not table.arrays):
        raise ValueError(f"X has {len(table.names)} features, but {owner} is expecting {width} features as input.")
    return _by_name(table, names, optional)


def arrange_file(table: Table, names: list[str] | None, width: int, optional: Collection[int]) -> Table:
    """The training columns of a file. A model without names looks for x0, x1, …"""
    wanted, found = names or [f"x{j}" for j in range(width)], len(table.names) - len(table.labels or ())
    counts_from_1 = table.open_ended and table.names[:1] != ["x0"] and wanted[0] == "x0"
    if found == width and (table.positional or counts_from_1):
        return table.select(range(width))
    if table.positional:
        raise DataError(f"it has {found} features without names, but the model has {width}.")
    unnamed = " The model has no feature names; give them to save_model." if names is None else ""
    if counts_from_1 and unnamed:
        raise DataError(f"it is not clear whether its features count from 0 or from 1.{unnamed}")
    return _by_name(table, wanted, optional, unnamed)


def _by_name(table: Table, wanted: list[str], optional: Collection[int], advice: str = "") -> Table:
    """A sparse format leaves out the columns that are all zeros."""
    table, found = find_columns(table, wanted)
    missing = [wanted[j] for j, at in enumerate(found) if at is None and j not in optional]
    if missing and not (table.open_ended and all(re.fullmatch(r"x\d+", name) for name in missing)):
        shown = ", ".join(map(repr, missing[:5])) + (", …" if len(missing) > 5 else "")
        needed = len(wanted) - len(optional)
        if missing == ["text"]:
            advice += " For a file with one text to a line, give format='fasttext' (--format)."
        raise DataError(f"it lacks {len(missing)} of the {needed} columns that the model needs: {shown}.{advice}")
    return replace(table.select([-1 if at is None else at for at in found]), names=wanted)
