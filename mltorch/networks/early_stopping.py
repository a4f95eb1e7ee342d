"""Training a ReLU network on the logistic loss, until the rows that it leaves out stop gaining."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from mltorch.neighbours.points import Points
from mltorch.networks.batches import batches
from mltorch.networks.layers import Network, forward, split_layers
from mltorch.runtime.devices import DeviceCache, chunks, to_device
from mltorch.runtime.sparse_rows import SparseRows
from mltorch.runtime.threads import check_not_interrupted

_PATIENCE = 3  # looks at the held-out loss that gain less than _LEAST_GAIN of it
_LEAST_GAIN = 0.002
_FEWEST_BETWEEN, _MOST_BETWEEN = 20, 200  # batches between two looks, which is otherwise an epoch


class Schedule(NamedTuple):
    batch_size: int
    most_steps: int
    rate: float
    decay: float
    dropout: float


@dataclass
class Examples(DeviceCache):
    points: Points
    labels: SparseRows
    unknown: SparseRows | None
    weights: np.ndarray  # by row
    priors: np.ndarray

    def gather(self, rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The inputs, the labels and their weights."""
        X = self.points.dense_rows(rows, rows.device)
        weights = self.on(rows.device, "weights")[rows, None].to(X.dtype)
        return (
            X,
            self.labels.mask(rows).to(X.dtype),
            weights if self.unknown is None else weights * ~self.unknown.mask(rows),
        )


def train(
    examples: Examples,
    left_out: np.ndarray,
    widths: list[int],
    plan: Schedule,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """The best running mean of the network's parameters, and its probabilities for the rows that are left out."""
    network, rows = _start(examples, widths, rng, device), np.delete(np.arange(len(examples.points)), left_out)
    between = int(np.clip(ceil(len(rows) / plan.batch_size), _FEWEST_BETWEEN, _MOST_BETWEEN))
    # Drawing a mask for each batch would take longer than the batch, so each takes its own part of this one.
    masks = (rng.random(plan.batch_size * max(widths[1:]) + (1 << 16)) >= plan.dropout) / (1 - plan.dropout)
    masks_there = to_device(masks, device, network.parameters.dtype)

    def drop(values: torch.Tensor) -> torch.Tensor:
        return masks_there.narrow(0, int(rng.integers(1 << 16)), values.numel()).view(values.shape)

    def stream() -> Iterator[tuple[torch.Tensor, ...]]:
        while True:
            yield from batches(
                rng.permutation(rows), plan.batch_size, examples.gather, widths[0] + 2 * widths[-1], device
            )

    coming, mean, waited = stream(), network.parameters.clone(), 0
    best_loss, best = np.inf, (mean, mean.new_empty(0, widths[-1]))
    while network.n_steps < plan.most_steps and waited < _PATIENCE:
        for X, Y, weights in islice(coming, min(between, plan.most_steps - network.n_steps)):
            check_not_interrupted()
            values = network.forward(X, drop if plan.dropout else None)
            slopes = values.pop().sigmoid_().sub_(Y).mul_(weights / plan.batch_size)
            network.backward(values, slopes, 1 / (1 - plan.dropout))
            network.step(plan.rate, decay=plan.decay)
            mean.lerp_(network.parameters, max(2 / between, 4 / (3 + network.n_steps)))
        if len(left_out):
            loss, logits = _judge(examples, to_device(left_out, device), split_layers(mean, widths))
            waited = 0 if loss < best_loss * (1 - _LEAST_GAIN) else waited + 1
            if loss < best_loss:
                best_loss, best = loss, (mean.clone(), logits)
        else:
            waited = network.n_steps // (_MOST_BETWEEN // 2)
    return best[0].cpu().numpy(), best[1].double().sigmoid_().cpu().numpy()


def _start(examples: Examples, widths: list[int], rng: np.random.Generator, device: torch.device) -> Network:
    """He's initial weights, for inputs of any length. The network starts by predicting the priors."""
    kind, sizes = examples.points.matrix.dtype, [max(float(examples.points.norms.mean()), 0.1), *widths[1:-1]]
    weights = [rng.normal(size=shape) / np.sqrt(size) for shape, size in zip(pairwise(widths), sizes, strict=True)]
    biases = [*map(np.zeros, widths[1:-1]), np.log(examples.priors / (1 - examples.priors))]
    weights[-1] *= 0.1
    layers = [
        (to_device(a.astype(kind), device), to_device(b.astype(kind), device))
        for a, b in zip(weights, biases, strict=True)
    ]
    return Network(layers, "relu")


def _judge(examples: Examples, rows: torch.Tensor, layers: list) -> tuple[float, torch.Tensor]:
    losses, parts = [], []
    for part in chunks(len(rows), 8 * sum(sum(weights.shape) for weights, _ in layers), rows.device):
        X, Y, weights = examples.gather(rows[part])
        parts.append(forward(X, layers, "relu")[-1])
        losses.append(binary_cross_entropy_with_logits(parts[-1], Y, weights, reduction="sum"))
    return float(sum(losses)), torch.cat(parts)
