"""Gathering the batches that a metric has kept in each process."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

type Gather = Callable[..., list[torch.Tensor]]

_DTYPES = torch.int8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64


def gather_batches(gather: Gather, batches: torch.Tensor, group: Any = None) -> list[torch.Tensor]:
    """Return the `batches` of every rank, each of shape (rows, labels), with a common dtype.

    `gather` needs the same number of dimensions and dtype on all ranks, but torchmetrics represents a rank without
    batches as an empty 1-D float tensor. The ranks therefore exchange their label count and dtype first.
    """
    layout = [batches.shape[1], _DTYPES.index(batches.dtype)] if batches.numel() else [0, 0]
    layouts = [entry.tolist() for entry in gather(torch.tensor(layout, device=batches.device), group=group)]
    label_counts = sorted({label_count for label_count, _ in layouts if label_count})
    if len(label_counts) > 1:
        raise ValueError(f"target must have the same number of labels on every rank, got {label_counts}.")
    if not label_counts:
        return [batches]
    dtype = reduce(torch.promote_types, (_DTYPES[index] for label_count, index in layouts if label_count))
    return gather(batches.to(dtype).reshape(len(batches), label_counts[0]), group=group)
