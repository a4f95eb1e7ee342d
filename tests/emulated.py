"""A GPU for machines that have none: CPU values that claim to be on PyTorch's spare kind of device, `privateuseone`.

Like a real one it refuses to mix with CPU tensors or to give NumPy arrays, and divides by a plain number through its
reciprocal. It counts operations, synchronisations and the bytes that are moved.
"""

from collections import Counter
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
KIND = "privateuseone"
DEVICE = torch.device(KIND, 0)
# The host needs a value for these, to know the result's size or to check it.
_WAITS = {
    *"_local_scalar_dense nonzero masked_select bincount equal repeat_interleave _linalg_check_errors".split(),  # noqa: SIM905
    *"_unique2 unique_dim unique_consecutive _linalg_eigh".split(),  # noqa: SIM905
}
_PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "baddbmm", "_euclidean_dist", "_cdist_forward"}

MODULE = SimpleNamespace(
    is_available=lambda: False,  # so that nothing else in PyTorch takes it for the machine's accelerator
    is_initialized=lambda: True,
    _is_in_bad_fork=lambda: False,
    manual_seed_all=lambda seed: None,
    current_device=lambda: 0,
    device_count=lambda: 1,
    get_device_name=lambda device: "Emulated",
    synchronize=lambda device: None,
    memory_reserved=lambda device: 0,
    memory_allocated=lambda device: 0,
    mem_get_info=lambda device: (4 << 30, 4 << 30),
)
if not hasattr(torch, KIND):
    _setup_privateuseone_for_python_backend(backend_module=MODULE)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise RuntimeError("A tensor of the emulated device was used in another thread, or after its test.")

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def __deepcopy__(self, memo):
        return self.clone()

    def numpy(self, force=False):
        raise TypeError("A tensor on a device cannot be a NumPy array. Use .cpu() first.")

    def tolist(self):
        return self.cpu().tolist()


class Emulator(TorchDispatchMode):
    """`counts` has "operations", "synchronisations", "bytes to device" and "bytes to host"."""

    def __init__(self, has_float64=True, has_kernels=True):
        super().__init__()
        self.has_float64, self.has_kernels = has_float64, has_kernels
        self.counts, self.operations = Counter(), Counter()
        self.products = []  # each one's type, its three sizes in order, and the TF32 setting at the time

    def reset(self):
        self.counts.clear(), self.operations.clear(), self.products.clear()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        there = any(isinstance(each, OnDevice) for each in tensors)
        target = kwargs.get("device") or (args[0].device if name == "copy_" else DEVICE if there else None)
        arrives = target is not None and target.type == KIND
        if not (there or arrives):
            return function(*args, **kwargs)
        if not self.has_kernels:
            raise RuntimeError("no kernel image is available for execution on the device")
        if name in ("copy_", "_to_copy"):
            self._count_transfer(args[name == "copy_"], arrives)
        else:
            self._check_not_mixed(name, args, tensors)
        self._count(function, name, args, kwargs)
        inner, options = tree_map(lambda each: each.held if isinstance(each, OnDevice) else each, (args, kwargs))
        if options.get("device"):
            options["device"] = torch.device("cpu")
        if name in ("div", "div_") and isinstance(inner[1], int | float) and not options:
            result = getattr(inner[0], name.replace("div", "mul"))(1 / inner[1])
        else:
            result = function(*inner, **options)
        if not arrives:
            return result
        return return_and_correct_aliasing(function, args, kwargs, tree_map(self._wrap, result))

    def _wrap(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        if value.dtype == torch.float64 and not self.has_float64:
            raise TypeError("This device has no float64.")
        return OnDevice(value)

    def _count_transfer(self, source, arrives):
        if isinstance(source, OnDevice) != arrives:
            self.counts["bytes to device" if arrives else "bytes to host"] += source.numel() * source.element_size()
            self.counts["synchronisations"] += not arrives

    def _check_not_mixed(self, name, args, tensors):
        """As on CUDA, single numbers and indices may come from the CPU."""
        checked = [args[0], *args[2:3]] if name in ("index", "index_put", "index_put_") else tensors
        if any(torch.is_tensor(each) and not isinstance(each, OnDevice) and each.ndim for each in checked):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}.")

    def _count(self, function, name, args, kwargs):
        self.counts["operations"] += not function.is_view
        self.operations[name] += 1
        by_mask = name.startswith("index") and any(getattr(each, "dtype", 0) == torch.bool for each in _indices(args))
        unchecked = name == "segment_reduce" and not kwargs.get("unsafe")
        self.counts["synchronisations"] += (name in _WAITS and "output_size" not in kwargs) or by_mask or unchecked
        if name in _PRODUCTS:
            left, right = args[1:3] if "add" in name else args[:2]
            sizes = sorted([*left.shape[-2:], right.shape[-2 if "dist" in name else -1]])
            self.products.append((left.dtype, sizes, torch.backends.cuda.matmul.fp32_precision))


def _indices(args):
    return args[1] if isinstance(args[1], list | tuple) else ()
