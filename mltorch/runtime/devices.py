"""Choosing a device, moving arrays to it, and cutting work to fit its memory."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.runtime.memory import get_memory_limit
from mltorch.runtime.threads import spans

CPU = torch.device("cpu")
CPU_CHUNK_BYTES = 32 << 20
GPU_CHUNK_BYTES = 8 << 30
HOST_CHUNK_BYTES = 128 << 20  # what a GPU's chunk may take of the host's memory on its way there
GPU = "cuda"  # the kind of device that "auto" looks for
# A step is a few nanoseconds of one core: one level of a tree, or 100 multiplications in a matrix product.
PRODUCTS_PER_STEP = 100
STEPS_WORTH_A_GPU = 100_000_000


class _Process:
    """What a fork does to PyTorch: the child has lost OpenMP's threads, and CUDA if that had been touched."""

    asked_cuda = lost_cuda = False
    turn: int | None = None  # among the worker processes of a machine

    @classmethod
    def after_fork(cls) -> None:
        torch.set_num_threads(1)  # or the first parallel operation would wait for the parent's threads for ever
        cls.lost_cuda = cls.asked_cuda


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: setattr(_Process, "asked_cuda", _Process.asked_cuda or torch.cuda.is_initialized()),
        after_in_child=_Process.after_fork,
    )


def take_gpu_in_turn(turn: int) -> None:
    """The workers of a machine share out its GPUs. This one's is then meant by "auto" and "cuda"."""
    _Process.turn = turn


def read_device(device: str | torch.device) -> torch.device | None:
    """Turn a `device` argument into a device that exists, or None for "auto", which `place` settles step by step."""
    if device == "auto":
        return None
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError):
        named = None
    if named is None or named.type not in ("cpu", "cuda", GPU):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}.")
    if named.type == "cpu":
        return CPU
    module = torch.get_device_module(named.type)
    if (named.index or 0) >= (count := module.device_count()):
        raise ValueError(
            f"device={str(device)!r} was asked for, but PyTorch finds {count} CUDA "
            "devices. Use 'cpu' or 'auto', or check the GPU driver and that PyTorch is a CUDA build."
        )
    if named.index is not None:
        return named
    return torch.device(named.type, module.current_device() if _Process.turn is None else _Process.turn % count)


def place(steps: float | None) -> torch.device:
    """Where "auto" does work of so many steps, or of unknown size. Small work does not even look for a GPU."""
    if (steps is not None and steps < STEPS_WORTH_A_GPU) or _Process.lost_cuda:
        return CPU
    _Process.asked_cuda = True
    gpu = read_device(GPU) if torch.get_device_module(GPU).is_available() else None
    return gpu if gpu and _is_usable(gpu) else CPU


@cache
def _is_usable(gpu: torch.device) -> bool:
    if fault := try_device(gpu):
        logging.getLogger("mltorch").warning(f"Using the CPU, since PyTorch cannot compute on {gpu}: {fault}")
    return not fault


def try_device(device: torch.device) -> str:
    """Why one small operation fails there, if it does. PyTorch also lists the cards that it has no kernels for."""
    try:
        ones = torch.ones(2, 2, dtype=torch.float32, device=device)
        return "" if (ones @ ones).sum().item() == 8 else "it gives wrong results"
    except RuntimeError as error:
        return str(error).partition("\n")[0]


def has_float64(device: torch.device) -> bool:
    """Apple's GPUs have none."""
    try:
        return device.type in ("cpu", "cuda") or torch.empty(1, dtype=torch.float64, device=device) is not None
    except TypeError:
        return False


def deliver(result: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A result on the caller's device, as float32 if that has no float64."""
    return (result.float() if result.dtype == torch.float64 and not has_float64(device) else result).to(device)


def runs_compiled(device: torch.device) -> bool:
    """Whether a step that has both a compiled and a tensor form takes the compiled one."""
    return device.type == "cpu"


def to_device(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """The array as a tensor. On the CPU it shares the array's memory wherever it can."""
    if not (array.flags.writeable and array.flags.c_contiguous) or min(array.strides, default=0) < 0:
        array = array.copy()
    return torch.from_numpy(array).to(device, dtype)


def from_tensor(data: Any) -> Any:
    """A tensor's values as a NumPy array or SciPy sparse matrix. Anything else is returned as it is."""
    if not isinstance(data, torch.Tensor):
        return data
    data = data.detach().cpu()
    if data.dtype in (torch.bfloat16, torch.float16):
        data = data.float()
    if data.layout == torch.strided:
        return data.numpy()
    cells = data.to_sparse_coo().coalesce()
    return sp.coo_array((cells.values().numpy(), tuple(cells.indices().numpy())), shape=tuple(cells.shape))


def divide(values: torch.Tensor, count: int) -> torch.Tensor:
    """In float64. CUDA divides by a plain number through its reciprocal, which can leave 49/98 just under 0.5."""
    return values.double() / torch.full((), count, dtype=torch.float64, device=values.device)


def host_memory() -> int:
    """The bytes that this process may use, within any cgroup or resource limit."""
    return get_memory_limit()


def chunk_bytes(device: torch.device) -> int:
    """The memory that one chunk of work may take."""
    if device.type == "cpu":
        return CPU_CHUNK_BYTES
    module = torch.get_device_module(device)
    cached = module.memory_reserved(device) - module.memory_allocated(device)
    return min(GPU_CHUNK_BYTES, (module.mem_get_info(device)[0] + cached) // 4)


def chunks(total: int, bytes_each: int, device: torch.device, start: int = 0, *, host_bytes: int = 0) -> list[slice]:
    """Cut range(start, total) into slices within the budgets. An item needs `bytes_each` there, and `host_bytes`."""
    return spans(total, min(chunk_bytes(device) // max(1, bytes_each), HOST_CHUNK_BYTES // max(1, host_bytes)), start)


def join_chunks(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Like `torch.cat`, but a lone chunk is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class DeviceCache:
    """Mixin that moves an object's arrays to each device once, and leaves the copies out of pickles."""

    def on(self, device: torch.device, name: str) -> torch.Tensor:
        """The array attribute `name` as a tensor on `device`."""
        copies = self.__dict__.setdefault("_copies", {})
        array = getattr(self, name)
        if (device, name) not in copies or copies[device, name][0] is not array:
            copies[device, name] = array, to_device(array, device)
        return copies[device, name][1]

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return (state or {}) | {"_copies": {}}
