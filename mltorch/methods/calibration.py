"""From a regression's values to probabilities.

Least squares shrinks a rare label's values towards its frequency, and leaves noise around 0 that ranks it above
commoner labels. One logistic model for all labels corrects both. With s the squashed value and r the label's
commonness, from 0 for the rarest to 1, the log-odds are a weighted sum of

    1,  r,  s (1 − r),  s r,  logit(s) − 4 s.

The last three rise with s and their weights are positive, so a label's rows keep their order. There are only five
weights, so a label with one or two rows is calibrated by the others. One with many rows then corrects its slope.
"""

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.special import expit
from torch.nn.functional import binary_cross_entropy_with_logits

from mltorch.core.training import Training
from mltorch.runtime.algebra import product

FEWEST_JUDGED = 100
_MOST_CELLS = 100_000  # beyond these, the cells that say least are sampled
_TAIL = 0.02
_UNCHANGED = np.array([0.0, 0.0, 4.0, 4.0, 1.0])  # the weights that give s itself; a unit penalty pulls towards them
_LOWEST = np.array([-1e3, -1e3, 0.0, 0.0, 0.01])
_MOST_STEPS = 50
_MOST_SLOPE, _SLOPE_PENALTY = 40, 0.25


def squash(values: torch.Tensor) -> torch.Tensor:
    """The identity in the middle, with smooth tails that approach 0 and 1 too slowly to merge two values."""
    nearer_end = torch.minimum(values, 1 - values)
    tail = _TAIL**2 / (2 * _TAIL - nearer_end.clamp(max=_TAIL))
    return torch.where(nearer_end >= _TAIL, values, torch.where(values < 0.5, tail, 1 - tail))


def calibration_for(training: Training, rows: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    """From these training rows' held-out scores, which lie within (0, 1). None if they are too few."""
    if len(rows) < FEWEST_JUDGED:
        return None
    truth, weights = training.labels.by_row[rows].toarray().astype(np.float64), training.cell_weights(rows)
    counts, n_rows = training.priors() * training.features.n_rows, training.features.n_rows
    return learn_calibration(
        torch.from_numpy(scores), torch.from_numpy(truth), counts, n_rows, torch.from_numpy(weights)
    )


def apply_calibration(scores: np.ndarray, table: np.ndarray | None) -> np.ndarray:
    return scores if table is None else calibrated(torch.from_numpy(scores), torch.from_numpy(table)).numpy()


def check_calibration(table: np.ndarray | None, n_labels: int) -> None:
    if table is not None and (table.shape != (3, n_labels) or not np.isfinite(table).all()):
        raise ValueError("its calibration does not fit its labels")


def learn_calibration(
    scores: torch.Tensor, truth: torch.Tensor, counts: np.ndarray, n_rows: int, weights: torch.Tensor | None = None
) -> np.ndarray:
    """The (3, labels) table that `calibrated` takes. All is on the CPU, and `weights` are by cell."""
    # A row is left out of its labels' counts too, so that labels with one row speak for those with none.
    odds = np.log((counts - [[0], [1]]).clip(0, n_rows - 1) + 0.5)
    odds -= np.log(n_rows + 1 - np.exp(odds))
    commonness = (odds - odds.min()) / max(np.ptp(odds), 1)
    cells, weights = _sample(scores, truth, torch.ones_like(scores) if weights is None else weights)
    labels, s, y = cells % scores.shape[1], scores.flatten()[cells], truth.flatten()[cells]
    r = torch.from_numpy(commonness)[y.long(), labels]
    terms = torch.stack([torch.ones_like(r), r, s * (1 - r), s * r, s.logit() - 4 * s])
    constant, by_label, when_rare, when_common, curved = _fit_weights(terms, y, weights, _UNCHANGED, _LOWEST)
    own = commonness[0]
    slopes = when_rare * (1 - own) + when_common * own - 4 * curved
    table = np.stack([constant + by_label * own, slopes, np.full_like(own, curved)])
    mean = scores.mean(0)
    logits, lowest = _log_odds(s, torch.from_numpy(table)[:, labels]), torch.from_numpy(-slopes - 4 * curved)
    extra = _fit_slopes(logits, s - mean[labels], y, weights, labels, lowest)
    table[:2] += torch.stack([-extra * mean, extra]).numpy()
    return table


def learn_curve(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The weights of one rising curve from any label's score, in [0, 1], to its probability."""
    terms, labels = torch.from_numpy(np.stack(_curve_terms(scores))), torch.from_numpy(truth).double()
    return _fit_weights(terms, labels, torch.ones_like(labels), np.array([0.0, 1, 1]), np.array([-1e3, 0.05, 0]))


def on_curve(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return expit(sum(term * weight for term, weight in zip(_curve_terms(scores), weights, strict=True))) * (scores > 0)


def _curve_terms(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.ones_like(scores), np.log(scores.clip(1e-30)), scores


def learn_context(scores: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> np.ndarray:
    """The weights for `in_context`, from calibrated held-out scores."""
    cells, counted = _sample(scores, truth, weights)
    terms = torch.stack([each.expand_as(scores).flatten()[cells] for each in _context_terms(scores)])
    return _fit_weights(
        terms, truth.flatten()[cells], counted, np.array([0.0, 1, 0, 0]), np.array([-1e3, 0.5, -1e3, -1e3])
    )


def in_context(scores: torch.Tensor, weights: np.ndarray) -> torch.Tensor:
    """Probabilities corrected by the row's others. Where rows have few labels, a strong one rules out the rest."""
    one, own, others, total = _context_terms(scores)
    constant, *factors = weights.tolist()
    return own.mul_(factors[0]).add_(others, alpha=factors[1]).add_(total * factors[2] + one * constant).sigmoid_()


def _context_terms(scores: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The correction fades with the score. At full strength it would scramble the ranking of a rare label."""
    total, fading = scores.sum(1, keepdim=True) + _TAIL, scores.sqrt()
    own = scores.clamp(1e-300, 1 - 1e-16).logit_()
    return torch.ones_like(total), own, (total - scores).log_().mul_(fading), total.log() * fading


def _sample(scores: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Some cells, and weights with which they stand for all. Only those that are 0 and score low can be left out."""
    if scores.numel() <= _MOST_CELLS:
        return torch.arange(scores.numel(), device=scores.device), weights.flatten()
    chances = torch.maximum(truth, (10 * scores).clamp(_MOST_CELLS / scores.numel() / 2, 1)).flatten()
    cells = (torch.from_numpy(np.random.default_rng(0).random(len(chances))) < chances).nonzero()[:, 0]
    return cells, weights.flatten()[cells] / chances[cells]


def calibrated(scores: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return _log_odds(scores, table).sigmoid_()


def _log_odds(scores: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return scores.logit().mul_(table[2]).addcmul_(scores, table[1]).add_(table[0])


def _fit_slopes(
    logits: torch.Tensor,
    term: torch.Tensor,
    truth: torch.Tensor,
    weights: torch.Tensor,
    labels: torch.Tensor,
    lowest: torch.Tensor,
) -> torch.Tensor:
    """For each label, the likeliest weight of one more term, by Newton steps within a range that holds it."""
    low, high, tried = lowest, torch.full_like(lowest, _MOST_SLOPE), lowest.clamp(min=0)
    weighted = term * weights
    for _ in range(8):
        chances = logits.addcmul(term, tried[labels]).sigmoid_()
        gradient = torch.bincount(labels, (chances - truth).mul_(weighted), len(low)) + _SLOPE_PENALTY * tried
        curvature = torch.bincount(labels, chances.mul_(1 - chances).mul_(weighted * term), len(low)) + _SLOPE_PENALTY
        low, high = torch.where(gradient < 0, tried, low), torch.where(gradient > 0, tried, high)
        aim = tried - gradient / curvature
        tried = torch.where((low <= aim) & (aim <= high), aim, (low + high) / 2)
    return tried


def _fit_weights(
    terms: torch.Tensor, truth: torch.Tensor, counted: torch.Tensor, unchanged: np.ndarray, lowest: np.ndarray
) -> np.ndarray:
    """Logistic regression above `lowest`, pulled towards `unchanged`. A Newton step is halved until it gains."""

    def judge(weights: np.ndarray) -> tuple[float, torch.Tensor]:
        logits = product(torch.tensor(weights, device=terms.device), terms)
        loss = float(binary_cross_entropy_with_logits(logits, truth, counted, reduction="sum"))
        return loss + np.square(weights - unchanged).sum() / 2, logits

    weights = unchanged
    loss, logits = judge(weights)
    for _ in range(_MOST_STEPS):
        chances = logits.sigmoid_()
        gradient = product(terms, (chances - truth) * counted).numpy() + weights - unchanged
        curvature = product(terms * (chances * (1 - chances) * counted), terms.T).numpy() + np.eye(len(weights))
        root = np.linalg.cholesky(curvature).T
        aim = weights - np.linalg.solve(curvature, gradient)
        step = nnls(root, root @ (aim - lowest))[0] + lowest - weights
        if abs(step).max() < 1e-4:  # convergence is quadratic, so this last step leaves about 1e-8
            return weights + step
        while (trial := judge(weights + step))[0] > loss * (1 + 1e-12):
            step /= 2
        weights, (loss, logits) = weights + step, trial
    return weights
