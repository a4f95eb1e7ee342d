"""Multi-label classification as batched tensor work, on CPU or CUDA.

Names are imported on first use, so that the command line can answer without loading PyTorch. For editors and type
checkers, `make stub` writes them out in `__init__.pyi`.
"""

from importlib import import_module
from typing import Any

from mltorch.methods.registry import ESTIMATORS
from mltorch.version import __version__ as __version__

_PACKAGES = ("datasets", "evaluation", "extending", "metrics")
_HOMES = {name: entry.module for name, entry in ESTIMATORS.items()} | {
    "compare": "evaluation.study",
    "cross_validate": "evaluation.study",
    "save_model": "persistence.files",
    "load_model": "persistence.files",
    "evaluate_model": "inspection.evaluation",
    "tune_model": "inspection.tuning",
    "describe_model": "inspection.description",
    "predict_file": "persistence.predictions",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"mltorch.{name}")
    if name in _HOMES:
        return getattr(import_module(f"mltorch.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mltorch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
