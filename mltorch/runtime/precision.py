"""Full float32 precision within a block, whatever TF32 and autocast settings the caller has."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from mltorch.runtime.threads import SharedSetting

_BACKENDS: Any = torch.backends
_MATMUL_SETTINGS = _BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul


@contextmanager
def use_full_precision(device: torch.device) -> Iterator[None]:
    """Disable autocast on `device` and reduced-precision matrix products, and restore the caller's settings on exit."""
    with ExitStack() as stack:
        if device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(_ieee_matmul)
        yield


@contextmanager
def _use_ieee_matmul() -> Iterator[None]:
    """PyTorch has a legacy setting and per-backend settings. Writing the legacy one also overwrites the others."""
    if {setting.fp32_precision for setting in _MATMUL_SETTINGS} <= {"none", "ieee"}:
        yield
        return
    stored_precisions = _read_stored_precisions()
    for setting in _MATMUL_SETTINGS:
        setting.fp32_precision = "ieee"  # With any other value, reading the legacy setting can raise.
    legacy_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(legacy_precision)
        for setting, precision in zip(_MATMUL_SETTINGS, stored_precisions, strict=True):
            setting.fp32_precision = precision


def _read_stored_precisions() -> list[str]:
    """Return the values of `_MATMUL_SETTINGS`, with "none" for one that inherits its value.

    The getters resolve inheritance, so the parent settings are cleared while they are read. Restoring a resolved value
    would pin it, and TF32 would stay on after the caller's `torch.backends.flags` block.
    """
    with ExitStack() as stack:
        stack.enter_context(_BACKENDS.flags(fp32_precision="none"))
        stack.enter_context(
            _BACKENDS.mkldnn.flags(enabled=None, deterministic=None, allow_tf32=None, fp32_precision="none")
        )
        stack.callback(setattr, _BACKENDS.cudnn, "fp32_precision", _BACKENDS.cudnn.fp32_precision)
        _BACKENDS.cudnn.fp32_precision = "none"  # The parent of all CUDA settings, despite its name.
        return [setting.fp32_precision for setting in _MATMUL_SETTINGS]


_ieee_matmul = SharedSetting(_use_ieee_matmul)
