"""C4.5 written for reading: recursive, with every count taken afresh. The compiled tree must agree with it."""

from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

EPS = 1e-6


def xlogx(x):
    x = np.asarray(x, float)
    return np.where(x < EPS, 0, x * np.log2(np.maximum(x, EPS))).sum()


@dataclass
class Node:
    column: int | None = None
    threshold: float | None = None
    children: list = field(default_factory=list)
    counts: np.ndarray = None
    weight: float = 0


class NaiveC45:
    """`Y` is one-hot for a single target, or a label matrix for ML-C4.5. A sample is a pair (rows, weights)."""

    def __init__(
        self, X, Y, n_values, weights=None, rows=None, min_leaf=2, confidence=0.25, prune=True, multilabel=False
    ):
        self.X, self.Y, self.n_values, self.multilabel = X, Y.astype(float), n_values, multilabel
        self.min_leaf, self.confidence = min_leaf, confidence
        self.rows = np.arange(len(X)) if rows is None else rows
        sample = self.rows, np.ones(len(self.rows)) if weights is None else weights[self.rows]
        self.root = self.grow(sample)
        self.collapse(self.root)
        if prune:
            self.prune(self.root, sample)

    def count(self, sample):
        return sample[1] @ self.Y[sample[0]], sample[1].sum()

    def entropy(self, sample):
        counts, total = self.count(sample)
        if self.multilabel:
            return len(counts) * xlogx(total) - xlogx(counts) - xlogx(total - counts)
        return xlogx(total) - xlogx(counts)

    def errors(self, counts, total):
        return np.minimum(counts, total - counts).sum() if self.multilabel else total - counts.max()

    def branches(self, node, rows):
        x = self.X[rows, node.column]
        return x if node.threshold is None else np.where(np.isnan(x), np.nan, x > node.threshold)

    def divide(self, node, sample):
        (rows, weights), n = sample, 2 if node.threshold is not None else self.n_values[node.column]
        branch = self.branches(node, rows)
        known = np.array([weights[branch == b].sum() for b in range(n)])
        shares = known / known.sum() if known.sum() > EPS else np.full(n, 1 / n)
        for b, share in enumerate(shares):
            keep = (branch == b) | (np.isnan(branch) & (share > EPS))
            yield rows[keep], np.where(np.isnan(branch), weights * share, weights)[keep]

    def offer(self, column, sample):
        """(gain, ratio, threshold) of the column's split, or None."""
        (rows, weights), total = sample, sample[1].sum()
        x = self.X[rows, column]
        known = ~np.isnan(x)

        def gain_of(masks):
            return self.entropy((rows[known], weights[known])) - sum(self.entropy((rows[m], weights[m])) for m in masks)

        if self.n_values[column]:
            masks, threshold = [x == value for value in range(self.n_values[column])], None
            if sum(weights[m].sum() > self.min_leaf - EPS for m in masks) < 2:
                return None
            gain = gain_of(masks) / total if abs(gain_of(masks)) >= EPS else 0
        else:
            side = 0.1 * weights[known].sum() / (2 if self.multilabel else self.Y.shape[1])
            side = self.min_leaf if side < self.min_leaf + EPS else min(side, 25)
            if known.sum() < 2 * side - EPS:
                return None
            values, gap = (
                np.unique(x[known]),
                min(1e-5, (np.nanmax(self.X[:, column]) - np.nanmin(self.X[:, column])) / 100),
            )
            gain, cuts, middle = 0, 0, None
            for a, b in zip(values[:-1], values[1:], strict=True):  # noqa: RUF007
                if a + gap < b and min(weights[x <= a].sum(), weights[x > a].sum()) > side - EPS:
                    cuts += 1
                    if (own := gain_of([x <= a, x > a]) / total) > gain + EPS:
                        gain, middle = own, (a + b) / 2
            if middle is None or (gain := gain - np.log2(cuts) / total) <= EPS:
                return None
            threshold = max(value for value in self.X[self.rows, column] if value <= middle)
            masks = [x <= threshold, x > threshold]
        spread = xlogx(total) - xlogx([weights[m].sum() for m in [*masks, ~known]])
        return gain, gain * total / spread if spread >= EPS else 0, threshold

    def grow(self, sample):
        node = Node()
        node.counts, node.weight = self.count(sample)
        if node.weight < 2 * self.min_leaf - EPS or self.errors(node.counts, node.weight) < EPS:
            return node
        offers = {j: offer for j in range(self.X.shape[1]) if (offer := self.offer(j, sample))}
        many = [n > 0 and n > 0.3 * len(self.rows) - EPS for n in self.n_values]
        gains = [offer[0] for j, offer in offers.items() if all(many) or not many[j]]
        best = 0
        for j, (gain, ratio, threshold) in offers.items():
            if gains and gain >= np.mean(gains) - 1e-3 and ratio > best + EPS:
                best, node.column, node.threshold = ratio, j, threshold
        if node.column is not None:
            node.children = [self.grow(part) for part in self.divide(node, sample)]
        return node

    def training_errors(self, node):
        return sum(map(self.training_errors, node.children)) if node.children else self.errors(node.counts, node.weight)

    def collapse(self, node):
        if self.training_errors(node) >= self.errors(node.counts, node.weight) - 1e-3:
            node.children = []
        for child in node.children:
            self.collapse(child)

    def bound(self, n, errors):
        if errors < 1:
            flawless = n * (1 - self.confidence ** (1 / n))
            return flawless + errors * (self.bound(n, 1) - flawless)
        if errors + 0.5 >= n:
            return max(n, errors)
        z, f = NormalDist().inv_cdf(1 - self.confidence), (errors + 0.5) / n
        return n * (f + z**2 / (2 * n) + z * np.sqrt(f / n - f**2 / n + z**2 / (4 * n**2))) / (1 + z**2 / n)

    def estimate(self, node, sample):
        if node.children:
            return sum(self.estimate(*pair) for pair in zip(node.children, self.divide(node, sample), strict=True))
        counts, total = self.count(sample)
        return (
            self.bound(total * (len(counts) if self.multilabel else 1), max(0, self.errors(counts, total)))
            if total > EPS
            else 0
        )

    def prune(self, node, sample):
        node.counts, node.weight = self.count(sample)
        if not node.children:
            return
        for child, part in zip(node.children, self.divide(node, sample), strict=True):
            self.prune(child, part)
        heaviest = node.children[0]
        for child in node.children:
            heaviest = child if child.weight > heaviest.weight - EPS else heaviest
        leaf, subtree, branch = (self.estimate(each, sample) for each in (Node(), node, heaviest))
        if leaf < min(subtree, branch) + 0.1 + EPS:
            node.children = []
        elif branch < subtree + 0.1 + EPS:
            node.column, node.threshold, node.children = (heaviest.column, heaviest.threshold, heaviest.children)
            self.prune(node, sample)

    def answer(self, node, x):
        if not node.children:
            return node.counts / node.weight
        value = x[node.column]
        if np.isnan(value):
            return sum(child.weight / node.weight * self.answer(child, x) for child in node.children if child.weight)
        child = node.children[int(value if node.threshold is None else value > node.threshold)]
        return self.answer(child, x) if child.weight else node.counts / node.weight

    def predict_proba(self, X):
        return np.array([self.answer(self.root, x) for x in X])
