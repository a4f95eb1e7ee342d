"""A fitted tree as text."""

from collections.abc import Callable, Sequence

import numpy as np

from mltorch.columns.table import TIME
from mltorch.columns.times import as_datetimes
from mltorch.features.schema import Schema
from mltorch.trees.packed.layout import LEAF
from mltorch.trees.packed.predictor import Predictor


def leaf_counts(weight: float, share_right: float) -> str:
    """A leaf's training weight, and how much of that is wrong."""
    wrong = round(weight * (1 - share_right), 2)
    return f"({round(weight, 2):.10g}" + (f"/{wrong:.10g})" if wrong else ")")


def tree_text(
    tree: Predictor,
    schema: Schema,
    answer: Callable[[float, float], str],
    feature_names: Sequence[str] | None,
    root: int = 0,
) -> str:
    """`answer` words a leaf, from its value and its weight."""
    if feature_names is not None and len(feature_names) != schema.n_columns:
        raise ValueError(f"feature_names must have {schema.n_columns} names, got {len(feature_names)}.")
    packed, names = tree.packed, schema.feature_names(None if feature_names is None else list(feature_names))
    times = {at for at, j in enumerate(schema.sources) if j in schema.kinds and schema.kinds[j].kind == TIME}

    def leaf(node: int) -> str:
        return f": {answer(float(packed.value[node]), float(packed.weight[node]))}"

    def branches(node: int, depth: int) -> list[tuple[int, int, str]]:
        column = int(tree.columns[packed.feature[node]])
        name, value = names[column], packed.value[node] + 0.0
        if schema.n_values[column]:
            tests = [f"= {category}" for category in schema.categories.get(column, ["0", "1"])]
        else:
            shown = np.datetime_as_string(as_datetimes(value), "auto") if column in times else f"{value:.10g}"
            tests = [f"{sign} {shown}" for sign in ("<=", ">")]
        return [(packed.child[node] + i, depth, f"{name} {test}") for i, test in enumerate(tests)][::-1]

    if packed.feature[root] == LEAF:
        return leaf(root)
    lines, pending = [], branches(root, 0)
    while pending:
        node, depth, test = pending.pop()
        lines.append("|   " * depth + test + (leaf(node) if packed.feature[node] == LEAF else ""))
        if packed.feature[node] != LEAF:
            pending += branches(node, depth + 1)
    return "\n".join(lines)
