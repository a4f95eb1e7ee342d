"""Rounds of gradient boosting on the logistic loss, with each tree shared by up to 15 labels.

A row's gradients are 15 lanes, and its weight the last, so one addition enters a row into a histogram. A tree is
complete, and laid out as a heap: node i has the children 2i + 1 and 2i + 2. A node that is not split sends every row
left.
"""

from typing import Any, NamedTuple

import numpy as np

from mltorch.runtime.compiled import as_int, inlined, kernel, routine
from mltorch.runtime.intrinsics import uniform
from mltorch.runtime.lanes import LANES, add_to, larger, last, load, sigmoid, smaller, splat, store, total

BINS = 32
LABELS_PER_TREE = LANES - 1
TOGETHER = 4  # features whose histograms are filled in one pass over a node's rows
NO_SPLIT = 255  # in place of a bin


class Task(NamedTuple):
    bins: np.ndarray  # (features, rows) uint8
    targets: np.ndarray  # lanes by row: 0 or 1
    weights: np.ndarray  # lanes by row: the row's weight, or 0 for a label that is unknown. The last is always it.
    scales: np.ndarray  # two rows of lanes: what a label's gradient counts in a split, and 1 in the last lane alone
    rows: np.ndarray  # to learn from
    n_drawn: int  # features tried at a node, a multiple of TOGETHER
    share: float  # of the rows that each tree sees
    rate: float
    penalty: float  # on a leaf's values, in units of the loss's curvature
    fewest: float  # rows in a leaf


class Work(NamedTuple):
    state: np.ndarray  # the random generator's
    logits: np.ndarray  # lanes by row, also of the rows that are held out
    gradients: np.ndarray  # lanes by row
    histograms: np.ndarray  # lanes by (TOGETHER, BINS)
    sample: np.ndarray  # each node's rows are consecutive
    spare: np.ndarray
    bounds: np.ndarray  # (nodes, 2): a node's part of `sample`
    features: np.ndarray


class Trees(NamedTuple):
    feature: np.ndarray  # (trees, tests)
    bin: np.ndarray  # (trees, tests): rows in higher bins go right
    leaves: np.ndarray  # lanes by (trees, leaves)


@kernel
def boost(task: Task, work: Work, trees: Trees) -> None:
    """Grow all the `trees`, and add them to the logits."""
    n_tests = trees.feature.shape[1]
    for tree in range(len(trees.feature)):
        feature, cut, leaves = trees.feature[tree], trees.bin[tree], trees.leaves[tree]
        work.bounds[0, 0], work.bounds[0, 1] = 0, _draw_rows(task, work)
        for node in range(n_tests):
            start, stop = work.bounds[node, 0], work.bounds[node, 1]
            feature[node], cut[node] = _best_split(task, work, work.sample[start:stop])
            middle = start + _partition(work.sample[start:stop], work.spare, task.bins[feature[node]], cut[node])
            work.bounds[2 * node + 1, 0], work.bounds[2 * node + 1, 1] = start, middle
            work.bounds[2 * node + 2, 0], work.bounds[2 * node + 2, 1] = middle, stop
        for leaf in range(n_tests + 1):
            rows = work.sample[work.bounds[n_tests + leaf, 0] : work.bounds[n_tests + leaf, 1]]
            store(leaves, leaf, _newton_step(task, work, rows))
        _add_tree(task.bins, feature, cut, leaves, work)


@inlined
def _draw_rows(task: Task, work: Work) -> int:
    count = 0
    for row in task.rows:
        work.sample[np.uintp(count)] = row
        count += uniform(work.state) < task.share
    scales, only_last = load(task.scales, 0), load(task.scales, 1)
    for row in work.sample[:count]:
        errors = load(task.targets, row) - sigmoid(load(work.logits, row))
        store(work.gradients, row, (errors * scales + only_last) * load(task.weights, row))
    return count


@routine
def _best_split(task: Task, work: Work, rows: np.ndarray) -> tuple[int, int]:
    """The feature and bin that most reduce the summed squares of the gradients."""
    best, best_feature, best_bin = 0.0, 0, as_int(NO_SPLIT)
    if len(rows) < 2 * task.fewest:
        return best_feature, best_bin
    whole, counted, drawn = splat(0), 1 - load(task.scales, 1), work.features
    for row in rows:
        whole += load(work.gradients, row)
    damping = np.float32(4 * task.penalty)
    unsplit = total(whole * whole * counted) / (last(whole) + damping)
    for at in range(min(task.n_drawn, len(drawn))):
        other = at + as_int(uniform(work.state) * (len(drawn) - at))
        drawn[at], drawn[other] = drawn[other], drawn[at]
    for first in range(0, task.n_drawn, TOGETHER):
        a, b = task.bins[drawn[first % len(drawn)]], task.bins[drawn[(first + 1) % len(drawn)]]
        c, d = task.bins[drawn[(first + 2) % len(drawn)]], task.bins[drawn[(first + 3) % len(drawn)]]
        for row in rows:
            gradient = load(work.gradients, row)
            add_to(work.histograms, as_int(a[row]), gradient)
            add_to(work.histograms, BINS + as_int(b[row]), gradient)
            add_to(work.histograms, 2 * BINS + as_int(c[row]), gradient)
            add_to(work.histograms, 3 * BINS + as_int(d[row]), gradient)
        for own in range(TOGETHER):
            left = splat(0)
            for cut in range(BINS):
                left += load(work.histograms, own * BINS + cut)
                store(work.histograms, own * BINS + cut, splat(0))
                right = whole - left
                sides = left * left * (1 / (last(left) + damping)) + right * right * (1 / (last(right) + damping))
                gain = total(sides * counted) - unsplit
                if gain > best and min(last(left), last(right)) >= task.fewest:
                    best, best_feature, best_bin = gain, as_int(drawn[(first + own) % len(drawn)]), cut
    return best_feature, best_bin


@inlined
def _partition(rows: np.ndarray, spare: np.ndarray, bins: np.ndarray, cut: int) -> int:
    """Put the rows that go left first, and count them."""
    left = right = 0
    for row in rows:
        rows[np.uintp(left)] = spare[np.uintp(right)] = row
        goes_right = bins[row] > cut
        left, right = left + 1 - goes_right, right + goes_right
    for at in range(right):
        rows[np.uintp(left + at)] = spare[at]
    return left


@inlined
def _newton_step(task: Task, work: Work, rows: np.ndarray) -> Any:
    slope, curvature = splat(0), splat(task.penalty)
    for row in rows:
        chances, weights = sigmoid(load(work.logits, row)), load(task.weights, row)
        slope += (load(task.targets, row) - chances) * weights
        curvature += chances * (1 - chances) * weights
    return larger(smaller(slope / curvature, 8), -8) * task.rate


@inlined
def _add_tree(bins: np.ndarray, feature: np.ndarray, cut: np.ndarray, leaves: np.ndarray, work: Work) -> None:
    """All rows go down a level at a time, so that no row waits for its own last step."""
    nodes, reached = work.spare, 0
    for row in range(len(nodes)):
        nodes[row] = 0
    while reached < len(feature):
        for row in range(len(nodes)):
            nodes[row] = 2 * nodes[row] + 1 + (bins[feature[nodes[row]], row] > cut[nodes[row]])
        reached = 2 * reached + 1
    for row in range(len(nodes)):
        add_to(work.logits, row, load(leaves, as_int(nodes[row]) - len(feature)))
