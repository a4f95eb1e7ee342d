"""Where a step of tensor work runs: a GPU, or threads of our own.

On the CPU, PyTorch and NumPy stay on one thread each, and threads that sleep when idle draw parts of the work. The
libraries' own threads spin while they wait. They would fight each other, and one busy core would hold up all the rest.
"""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from mltorch.runtime.devices import CPU, runs_compiled
from mltorch.runtime.precision import use_full_precision
from mltorch.runtime.threads import map_threads, serial_blas, thread_pools

CAN_SERIALISE_TORCH = os.name == "posix"  # elsewhere OpenMP has one limit for the whole process
# After `torch.set_num_threads`, the MKL within PyTorch has a limit of its own. This sets it, and returns the old one.
_limit_mkl = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", int) if CAN_SERIALISE_TORCH else int


class Workers(NamedTuple):
    device: torch.device
    threads: int

    @property
    def on_cpu(self) -> bool:
        return runs_compiled(self.device)

    @property
    def alone(self) -> "Workers":
        """For use within one part of a `map`."""
        return Workers(self.device, 1)

    def map[Item, Result](self, function: Callable[[Item], Result], parts: Iterable[Item]) -> list[Result]:
        """On the CPU the parts are shared among the threads. A GPU takes them in turn."""

        def work(part: Item) -> Result:
            with own_arithmetic(self.device):
                return function(part)

        if self.threads > 1 and self.on_cpu and CAN_SERIALISE_TORCH:
            return map_threads(work, parts, self.threads)
        return [function(part) for part in parts]


@contextmanager
def own_arithmetic(device: torch.device) -> Iterator[None]:
    """Within it, this thread's tensor work starts no other threads, and ignores the caller's global settings."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # so that any thread may write to any tensor
        stack.enter_context(serial_blas)
        if CAN_SERIALISE_TORCH:
            stack.enter_context(_serial_torch())
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        stack.enter_context(use_full_precision(device))
        yield


@contextmanager
def _serial_torch() -> Iterator[None]:
    torch.get_num_threads()  # a thread's first call into PyTorch sets its limit, and would undo ours
    before = _limit_mkl(1)
    try:
        with _openmp().limit(limits=1):
            yield
    finally:
        _limit_mkl(before)


@cache
def _openmp() -> Any:
    return thread_pools().select(user_api="openmp")
