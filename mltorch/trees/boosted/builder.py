"""Fitting boosted trees: a booster for each fold and each 15 labels, stopped early by the rows that it leaves out."""

from math import ceil
from operator import methodcaller
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.features.curves import quantile_shares
from mltorch.runtime.lanes import lane_rows
from mltorch.runtime.threads import map_threads, spans
from mltorch.trees.boosted.grower import BINS, LABELS_PER_TREE, NO_SPLIT, TOGETHER, Task, Trees, Work, boost
from mltorch.trees.packed.layout import LEAF, PackedTrees, TreeArrays
from mltorch.trees.packed.predictor import Predictor

_STAGE = 20  # rounds between two looks at the held-out loss
_PATIENCE = 2  # stages
_MOST_SAMPLED = 12_000  # rows that one tree sees


class Settings(NamedTuple):
    rounds: int
    rate: float
    depth: int
    feature_share: float
    penalty: float


class Boosted(NamedTuple):
    predictor: Predictor  # whose mean answer is added to `intercepts`
    intercepts: np.ndarray
    held_out: np.ndarray  # the logits of the folds' rows, fold after fold


def binned(X: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, (features, rows), and the bins' upper edges, which lie midway between values."""
    sample = np.sort(X[:: 1 + len(X) // 20_000].T)
    edges, bins = np.full((len(sample), BINS), np.inf), np.empty(X.shape[::-1], np.uint8)

    places_of_tops = (quantile_shares(BINS + 1)[1:-1] * (sample.shape[1] - 1)).astype(np.int64)

    def cut(j: int) -> None:
        values = np.unique(sample[j]).astype(np.float64)
        tops = values if len(values) <= BINS else np.unique(sample[j, places_of_tops])
        places = values.searchsorted(tops[tops < values[-1]])
        edges[j, : len(places)] = (values[places] + values[places + 1]) / 2
        bins[j] = edges[j, : len(places)].searchsorted(X[:, j])

    map_threads(cut, range(len(sample)), threads if len(X) > 5000 else 1)
    return bins, edges


class _Booster:
    def __init__(self, task: Task, start: np.ndarray, left_out: np.ndarray, depth: int, seed: int) -> None:
        n_features, n_rows = task.bins.shape
        self.task = task._replace(rows=np.delete(task.rows, left_out))
        self.left_out, self.n_tests = left_out, 2**depth - 1
        self.work = Work(
            np.array([seed], np.uint64),
            lane_rows(n_rows),
            lane_rows(n_rows),
            lane_rows(TOGETHER, BINS),
            np.empty(n_rows, np.uint32),
            np.empty(n_rows, np.uint32),
            np.empty((2 * self.n_tests + 1, 2), np.int64),
            np.arange(n_features),
        )
        self.work.logits[:, : len(start)] = start
        self.stages: list[Trees] = []
        self.held_out = [self.work.logits[left_out]]  # before each stage, and after the last
        self.losses = [self._loss()]

    def advance(self, rounds: int) -> None:
        tests = np.empty((rounds, self.n_tests), np.uint32), np.empty((rounds, self.n_tests), np.uint8)
        self.stages.append(Trees(*tests, lane_rows(rounds, self.n_tests + 1)))
        boost(self.task, self.work, self.stages[-1])
        self.held_out.append(self.work.logits[self.left_out])
        self.losses.append(self._loss())

    def _loss(self) -> float:
        logits, targets, weights = self.held_out[-1], self.task.targets[self.left_out], self.task.weights[self.left_out]
        losses = np.log1p(np.exp(-abs(logits))) + logits.clip(0) - targets * logits
        return float((losses * weights)[:, :-1].sum(dtype=np.float64))


def fit_boosted(
    X: np.ndarray,
    Y: sp.csc_array,
    unknown: sp.csc_array | None,
    weights: np.ndarray,
    priors: np.ndarray,
    folds: list[np.ndarray],
    settings: Settings,
    rng: np.random.Generator,
    threads: int,
) -> Boosted:
    """The model is the mean of the folds' boosters. Labels that are about equally common share their trees."""
    (bins, edges), n_labels = binned(X, threads), Y.shape[1]
    intercepts, held_out = np.log(priors / (1 - priors)), np.empty((sum(map(len, folds)), n_labels))
    n_drawn = TOGETHER * ceil(max(settings.feature_share * len(bins), min(len(bins), 8) / 2) / TOGETHER)
    parts: list[TreeArrays] = []
    groups = np.array_split(priors.argsort(kind="stable"), ceil(n_labels / LABELS_PER_TREE))

    def prepare(labels: np.ndarray) -> list[_Booster]:
        targets, counted, scales = lane_rows(len(X)), lane_rows(len(X)), lane_rows(2)
        targets[:, : len(labels)] = Y[:, labels].toarray()
        counted[:, : len(labels)] = 1 if unknown is None else ~unknown[:, labels].toarray()
        counted[:, -1] = scales[1, -1] = 1
        counted *= weights[:, None] / weights.mean()
        scales[0, : len(labels)] = (priors * (1 - priors))[labels].clip(0.01) ** -0.25
        rows, share = np.arange(len(X), dtype=np.uint32), min(0.7, _MOST_SAMPLED / len(X))
        task = Task(bins, targets, counted, scales, rows, n_drawn, share, settings.rate, settings.penalty, 3.0)
        return [_Booster(task, intercepts[labels], fold, settings.depth, int(rng.integers(2**63))) for fold in folds]

    for wave in spans(len(groups), ceil(threads / len(folds))):
        teams = [prepare(labels) for labels in groups[wave]]
        for labels, team, best in zip(groups[wave], teams, _train(teams, settings.rounds, threads), strict=True):
            held_out[:, labels] = np.concatenate([booster.held_out[best] for booster in team])[:, : len(labels)]
            parts += [_pack(trees, edges, labels) for booster in team for trees in booster.stages[:best]]
    n_trees = sum(len(part.roots) for part in parts)
    packed = PackedTrees.join(parts, np.zeros(len(bins)), n_labels)
    assert packed.distributions is not None
    packed.distributions.data *= n_trees / len(folds)
    return Boosted(Predictor.pack(packed, len(bins), n_trees), intercepts, held_out)


def _train(teams: list[list[_Booster]], rounds: int, threads: int) -> list[int]:
    """The best number of stages for each team, by its boosters' summed loss. With no row left out, that is all."""

    def best(team: list[_Booster]) -> int:
        losses = np.sum([booster.losses for booster in team], axis=0)
        return len(losses) - 1 - int(losses[:0:-1].argmin())

    going = teams
    for stage in spans(rounds, _STAGE):
        map_threads(
            methodcaller("advance", stage.stop - stage.start), [each for team in going for each in team], threads
        )
        going = [team for team in going if len(team[0].stages) - best(team) < _PATIENCE]
    return list(map(best, teams))


def _pack(trees: Trees, edges: np.ndarray, labels: np.ndarray) -> TreeArrays:
    """A node with no split below it becomes a leaf, with the values of the leftmost leaf there."""
    n_trees, n_tests = trees.feature.shape
    is_test, leftmost = np.zeros((n_trees, 2 * n_tests + 1), bool), np.arange(2 * n_tests + 1)
    for test in reversed(range(n_tests)):
        is_test[:, test] = (trees.bin[:, test] != NO_SPLIT) | is_test[:, 2 * test + 1]
        leftmost[test] = leftmost[2 * test + 1]
    is_kept = np.column_stack([np.ones(n_trees, bool), is_test[:, :n_tests].repeat(2, axis=1)])
    places, (tree, node) = is_kept.cumsum().reshape(n_trees, -1).astype(np.int32) - 1, is_kept.nonzero()
    tests, child, feature = is_test[is_kept], places[is_kept], np.full(len(node), LEAF, np.int32)
    value, at = (~tests).cumsum() - 1.0, (tree[tests], node[tests])
    feature[tests], child[tests] = trees.feature[at], places[at[0], 2 * at[1] + 1]
    value[tests] = edges[trees.feature[at], trees.bin[at].clip(max=BINS - 1)]
    answers = trees.leaves[tree[~tests], leftmost[node[~tests]] - n_tests, : len(labels)]
    cells = (
        np.full(len(answers), len(labels), np.int32),
        np.tile(labels.astype(np.int32), len(answers)),
        answers.ravel(),
    )
    return TreeArrays(places[:, 0].copy(), feature, child, value, np.ones(len(node), np.float32), *cells)
