"""Checking an installation: each family of methods and the metrics on every device, against the CPU's answers."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from mltorch.datasets.generated import make_mediamill_shaped
from mltorch.methods.specs import configure, make_method
from mltorch.metrics.evaluator import evaluate
from mltorch.runtime import devices
from mltorch.runtime.checks import check_integer
from mltorch.runtime.threads import count_threads
from mltorch.runtime.versions import library_versions

ROWS = 12_000
# The method, whether it is fitted on the device too, and how far a score may be from the CPU's.
_FAMILIES = {
    "Trees": ("clr", False, 1e-9),
    "Chains": ("ecc:n_chains=2", False, 1e-9),
    "Label sets": ("rakel:n_models=40", False, 1e-9),
    "Forest": ("forest:n_estimators=50", False, 1e-9),
    "Boosting": ("boosting:max_rounds=20,n_boosters=2", False, 1e-9),
    "Linear": ("linear:C=0.01", False, 1e-4),
    "Neighbours": ("mlknn", True, 1e-9),
    "Kernel ridge": ("ridge:kernel=exponential,gamma=1,alpha=1", True, 5e-3),
    "Network": ("bpmll:max_steps=100,hidden=256,batch_size=1024", True, 5e-3),
}


class Check(NamedTuple):
    work: str
    device: str
    seconds: float
    speed_up: float  # over the CPU
    fault: str  # empty if the answers are the CPU's


def versions() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        **library_versions(),
        "CUDA": torch.version.cuda or "not in this build",
    }


def find_devices() -> dict[torch.device, str]:
    """Each device, the CPU first, with its description."""
    found, module = {devices.CPU: f"{count_threads(-1)} cores"}, torch.get_device_module(devices.GPU)
    for index in range(module.device_count() if module.is_available() else 0):
        found[torch.device(devices.GPU, index)] = module.get_device_name(index)
    return found | ({torch.device("mps", 0): "Apple GPU"} if torch.backends.mps.is_available() else {})


def check_devices(chosen: list[torch.device], n_rows: int = ROWS) -> Iterator[Check]:
    """The first device must be the CPU. The data is mediamill-shaped; the methods learn from a third of its rows."""
    data = make_mediamill_shaped(check_integer("rows", n_rows, 100))
    X, Y, usable = data.X.to_numpy(np.float32), np.array(data.Y), []
    for device in chosen:
        if fault := devices.try_device(device):
            yield Check("One operation", str(device), np.nan, np.nan, fault)
        else:
            usable.append(device)
    for family, (spec, refits, tolerance) in _FAMILIES.items():
        model = configure(make_method(spec), seed=0, device="cpu", n_jobs=None)
        model.fit(X[: n_rows // 3], Y[: n_rows // 3])
        work = f"{family}: {'fit and predict' if refits else 'predict'}"
        yield from _on_each(work, partial(_scores, model, X, Y if refits else None), usable, tolerance)
    yield from _on_each("All metrics", partial(_metrics, Y, model.predict_proba(X).astype(np.float32)), usable, 1e-5)


def _scores(model: Any, X: np.ndarray, Y: np.ndarray | None, device: torch.device) -> Callable[[], torch.Tensor]:
    """A device without float64 only gives the rows and takes the scores."""
    model.set_params(device=device if devices.has_float64(device) else "cpu")
    rows, third = devices.to_device(X, device), len(X) // 3
    return lambda: (model if Y is None else model.fit(X[:third], Y[:third])).predict_proba(rows)


def _metrics(Y: np.ndarray, scores: np.ndarray, device: torch.device) -> Callable[[], torch.Tensor]:
    true, found = devices.to_device(Y, device), devices.to_device(scores, device)
    return lambda: torch.stack(list(evaluate(true, found >= 0.5, found).values()))


def _on_each(name: str, prepare: Callable[..., Any], chosen: list[torch.device], tolerance: float) -> Iterator[Check]:
    expected, on_cpu = _time(prepare(chosen[0]))
    yield Check(name, str(chosen[0]), on_cpu, 1, "" if np.isfinite(expected).all() else "gives NaN")
    for device in chosen[1:]:
        try:
            found, seconds = _time(prepare(device))
        except (RuntimeError, TypeError) as error:
            yield Check(name, str(device), np.nan, np.nan, str(error).partition("\n")[0])
        else:
            gap = abs(found - expected).max()
            agrees = gap <= (tolerance if devices.has_float64(device) else max(tolerance, 1e-5))
            yield Check(name, str(device), seconds, on_cpu / seconds, "" if agrees else f"differs by {gap:.2g}")


def _time(work: Callable[[], torch.Tensor]) -> tuple[np.ndarray, float]:
    """The second run, since the first loads kernels. Reading one value waits for the device to finish."""
    work().sum().item()
    started = perf_counter()
    (result := work()).sum().item()
    seconds = perf_counter() - started
    return result.cpu().numpy(), seconds
