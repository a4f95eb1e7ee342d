"""Training rows in shuffled batches."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from mltorch.runtime.devices import PRODUCTS_PER_STEP, to_device

_GATHERED_CELLS = 1 << 19
_STEPS_TO_LAUNCH = 300_000  # what a GPU spends on starting one batch's operations


def steps_to_train(n_batches: int, size: int, n_weights: int) -> float:
    """What a GPU would save, which for a small network is nothing."""
    return max(1, n_batches * (n_weights * (3 * size + 100) / PRODUCTS_PER_STEP - _STEPS_TO_LAUNCH))


def batches(
    order: np.ndarray,
    size: int,
    gather: Callable[[torch.Tensor], Sequence[torch.Tensor]],
    width: int,
    device: torch.device,
) -> Iterator[tuple[torch.Tensor, ...]]:
    """What `gather` gives for each batch of the rows, `width` cells a row. It is asked for several at a time."""
    for rows in to_device(order, device).split(size * max(1, _GATHERED_CELLS // (size * width))):
        yield from zip(*(each.split(size) for each in gather(rows)), strict=True)
