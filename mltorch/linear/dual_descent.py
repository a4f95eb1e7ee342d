"""Linear classifiers with an L2 penalty, by dual coordinate descent, for sixteen labels in one pass over the rows.

It minimises |w|² / 2 + Σ cost · loss(y (w · x + b)) for each label, where b is penalised as a weight of a constant
feature. For the squared hinge loss see Hsieh et al. (2008), and for the logistic loss Yu, Huang and Lin (2011).
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.runtime.compiled import as_int, inlined, kernel
from mltorch.runtime.intrinsics import prefetch, uniform
from mltorch.runtime.lanes import LANES, add_to, lane_rows, larger, load, sigmoid, smaller, splat, store, total
from mltorch.runtime.threads import check_not_interrupted

LOSSES = ("squared_hinge", "logistic")
_NEVER = -30  # the logit of a logistic dual variable that is as good as 0
_SLACK = 0.15  # a row whose margins all exceed 1 by this much is passed over until the next pass over all rows


class Rows(NamedTuple):
    """A CSR matrix, as the kernels read it."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    norms: np.ndarray  # squared, with the constant feature's 1

    @classmethod
    def of(cls, X: Any) -> "Rows":
        X = sp.csr_array(X, dtype=np.float32)
        rows = cls(X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False).view(np.uint32), X.data, X.data)
        _square_norms(rows, norms := np.empty(X.shape[0], np.float32))
        return rows._replace(norms=norms)


class Task(NamedTuple):
    rows: np.ndarray  # those of the matrix that it learns from
    costs: np.ndarray  # lanes by place in `rows`: positive if the row has the label, negative if not, 0 if unknown
    duals: np.ndarray  # likewise. For the logistic loss, the logit of each one's share of its cost.
    weights: np.ndarray  # lanes by feature, and then the intercepts. It is the sum of the rows, times their duals.
    is_logistic: bool

    @classmethod
    def start(cls, rows: np.ndarray, costs: np.ndarray, weights: np.ndarray, loss: str) -> "Task":
        """`weights` must be zeros."""
        duals = lane_rows(len(rows))
        duals[:] = _NEVER if loss == "logistic" else 0
        return cls(rows.astype(np.int64, copy=False), costs, duals, weights, loss == "logistic")


def solve(data: Rows, task: Task, tolerance: float, most_passes: int, seed: int) -> None:
    """Until each label's duality gap is within `tolerance` of its objective, both as estimated during a pass."""
    order, state = np.arange(len(task.rows)), np.array([seed], np.uint64)
    work = len(data.values) * len(order) / len(data.norms)
    passes_at_once = int(np.clip(3e7 // (work + 1), 1, most_passes))  # so that Ctrl-C is noticed
    progress = np.array([len(order), 0])
    for _ in range(0, most_passes, passes_at_once):
        check_not_interrupted()
        if _descend(data, task, order, progress, state, tolerance, passes_at_once):
            return


@kernel
def _descend(
    data: Rows, task: Task, order: np.ndarray, progress: np.ndarray, state: np.ndarray, tolerance: float, n_passes: int
) -> bool:
    """`progress` holds the number of rows in play, which come first in `order`, and the passes since all were."""
    for _ in range(n_passes):
        n_active = n_visited = progress[0]
        for at in range(n_active - 1):
            other = at + as_int(uniform(state) * (n_active - at))
            order[at], order[other] = order[other], order[at]
        gaps, objectives, n_active = splat(0), splat(0), 0
        for at in range(n_visited):
            place, ahead = order[at], order[min(at + 2, n_visited - 1)]
            first = data.starts[task.rows[ahead]]
            prefetch(data.columns, first), prefetch(data.values, first)
            prefetch(task.costs, LANES * ahead), prefetch(task.duals, LANES * ahead)
            gap, dual, stays = _update(data, task, place)
            gaps, objectives = gaps + gap, objectives + dual
            order[at], order[n_active] = order[n_active], place
            n_active += stays
        is_solved = total(larger(gaps - objectives * (tolerance / 2) - 1e-7, 0)) == 0
        if is_solved and n_visited == len(order):
            return True
        widens = is_solved or progress[1] == 10
        progress[0], progress[1] = (len(order), 0) if widens else (n_active, progress[1] + 1)
    return False


@inlined
def _update(data: Rows, task: Task, place: int) -> tuple[Any, Any, bool]:
    """The best step in one row's duals. Returns its part of the gap, its duals, and whether it stays in play."""
    row, signed = task.rows[place], load(task.costs, place)
    signs = larger(smaller(signed * 1e30, 1), -1)
    costs, norm, margins = signed * signs, data.norms[row], margins_of(data, task.weights, row) * signs
    if task.is_logistic:
        logits = load(task.duals, place)
        shares = sigmoid(logits)
        gap, old = (
            costs * (shares - sigmoid(0 - margins)) * larger(smaller(logits + margins, 2), -2) * 0.5,
            costs * shares,
        )
        # Newton steps towards logit + margin + norm · (dual − old) = 0, from no further than the root can be.
        logits = larger(logits, smaller(0 - margins, -4))
        for _ in range(3):
            shares = sigmoid(logits)
            step = (logits + margins + norm * (costs * shares - old)) / (1 + norm * costs * shares * (1 - shares))
            logits -= larger(smaller(step, 2), -1.5)
        store(task.duals, place, logits)
        new, stays = costs * sigmoid(logits), True
    else:
        old, short, slope = load(task.duals, place), (1 - margins) * signs * signs, 0.5 / larger(costs, 1e-20)
        gap = costs * larger(short, 0) * larger(short, 0) + old * (old * slope * 0.5 - short)
        new = larger(old + (short - old * slope) / (norm + slope), 0)
        store(task.duals, place, new)
        stays = total(new + larger(short + _SLACK, 0) * costs) > 0
    change = (new - old) * signs
    if total(change * change) > 0:
        for at in range(data.starts[row], data.starts[row + 1]):
            add_to(task.weights, data.columns[np.uintp(at)], change * data.values[np.uintp(at)])
        add_to(task.weights, len(task.weights) - 1, change)
    return gap, new, stays


@inlined
def margins_of(data: Rows, weights: np.ndarray, row: int) -> Any:
    """In two sums, so that no addition waits for the one before."""
    even, odd, stop = load(weights, len(weights) - 1), splat(0), data.starts[row + 1]
    for at in range(data.starts[row], stop - 1, 2):
        even += load(weights, data.columns[np.uintp(at)]) * data.values[np.uintp(at)]
        odd += load(weights, data.columns[np.uintp(at + 1)]) * data.values[np.uintp(at + 1)]
    if (stop - data.starts[row]) & 1:
        even += load(weights, data.columns[stop - 1]) * data.values[stop - 1]
    return even + odd


def margins(data: Rows, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    _margins(data, weights, rows, out := lane_rows(len(rows)))
    return out


@kernel
def _margins(data: Rows, weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for place, row in enumerate(rows):
        store(out, place, margins_of(data, weights, row))


@kernel
def _square_norms(data: Rows, out: np.ndarray) -> None:
    for row in range(len(out)):
        square = 1.0
        for at in range(data.starts[row], data.starts[row + 1]):
            square += data.values[np.uintp(at)] ** 2
        out[row] = square
