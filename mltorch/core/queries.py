"""Rows to predict, and working through them in chunks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import ceil
from typing import Any, NamedTuple

import torch

from mltorch.features.schema import Features
from mltorch.runtime.devices import chunks, runs_compiled
from mltorch.runtime.threads import spans
from mltorch.runtime.workers import CAN_SERIALISE_TORCH, Workers, own_arithmetic

_ROWS_PER_THREAD, _STEPS_PER_THREAD = 100, 1_000_000  # below these, sharing out the rows costs more than it saves


class Queries(NamedTuple):
    """Validated rows to predict."""

    features: Features
    device: torch.device
    threads: int
    is_auto: bool = False  # whether each step may choose its own device


class Cost(NamedTuple):
    """Roughly what predicting one row takes."""

    bytes: int
    host_bytes: int  # if the device is a GPU
    steps: int | None  # None if unknown, and 0 if the work is another library's
    shares_rows: bool  # whether threads gain by each taking their own rows

    def with_parts(self, parts: Iterable["Cost"]) -> "Cost":
        """For a method that mixes the scores of others. They cut their own chunks, but their steps are its steps."""
        return self._replace(steps=sum(part.steps or 0 for part in parts))


type Work = Callable[[Queries], Sequence[torch.Tensor]]


def arithmetic_for(steps: float | None, device: torch.device) -> AbstractContextManager[Any]:
    """A user's own method, and another library's learner, keep PyTorch and its threads as the user has set them."""
    return own_arithmetic(device) if steps else nullcontext()


def fill(outputs: Sequence[torch.Tensor], work: Work, queries: Queries, cost: Cost) -> None:
    """Write the results of `work` into `outputs`, a chunk of rows at a time.

    With enough work on the CPU, each thread takes its own rows from start to finish.
    """
    features, device, threads = queries[:3]
    parts = chunks(features.n_rows, cost.bytes, device, host_bytes=cost.host_bytes)
    is_host_output = all(output.device.type == "cpu" for output in outputs)  # other threads are on other CUDA streams
    workers = Workers(device, threads if is_host_output and _is_worth_sharing(queries, cost) else 1)
    if workers.threads > 1:
        parts, threads = spans(features.n_rows, ceil(features.n_rows / (threads * ceil(len(parts) / threads)))), 1

    def write(rows: slice) -> None:
        results = work(queries._replace(features=features.take(rows), threads=threads))
        for output, result in zip(outputs, results, strict=True):
            own = output[rows]
            if result.shape != own.shape:  # which copying might hide by broadcasting
                raise ValueError("The model's parts disagree about the number of labels.")
            own.copy_(result)

    with arithmetic_for(cost.steps, device):
        workers.map(write, parts)


def _is_worth_sharing(queries: Queries, cost: Cost) -> bool:
    n_rows = queries.features.n_rows
    return (
        1 < queries.threads <= min(n_rows // _ROWS_PER_THREAD, n_rows * (cost.steps or 0) // _STEPS_PER_THREAD)
        and cost.shares_rows
        and runs_compiled(queries.device)
        and CAN_SERIALISE_TORCH
    )
