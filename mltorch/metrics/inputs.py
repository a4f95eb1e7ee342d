"""The arguments of a metric as validated tensors."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.columns.frames import as_frame, as_rows, check_same_order
from mltorch.columns.labels import read_labels
from mltorch.columns.named import names_of
from mltorch.columns.words import in_order
from mltorch.runtime.devices import CPU, has_float64, to_device


class Arguments(NamedTuple):
    """Of one shape, (rows, labels), on one device."""

    true: torch.Tensor
    predicted: torch.Tensor | None
    scores: torch.Tensor | None
    known: torch.Tensor | None  # None if every label is. An unknown one is neither true nor predicted.
    weights: torch.Tensor | None  # by row
    n_true: int
    names: list[str] | None
    home: torch.device  # where results belong


class _Matrix(NamedTuple):
    values: Any
    names: list[str] | None
    from_tags: bool = False  # then it has only the tags that occur


def read_arguments(
    Y: Any,
    predictions: Any,
    scores: Any,
    sample_weight: Any = None,
    label_names: Iterable[str] | None = None,
    ignore_index: int | None = None,
) -> Arguments:
    """Computed on a GPU if any argument is on one that has float64. Lists of tags are matched with the rest by name."""
    check_same_order(Y=Y, predictions=predictions, scores=scores)
    home = next((each.device for each in (Y, predictions, scores) if torch.is_tensor(each) and not each.is_cpu), CPU)
    device = home if has_float64(home) else CPU
    given = {"Y": _read_sets("Y", Y)}
    if predictions is not None:
        given["predictions"] = _read_sets("predictions", predictions)
    if scores is not None:
        frame = None if torch.is_tensor(scores) or as_frame(scores) is None else as_rows(scores)
        given["scores"] = _Matrix(scores, names_of(scores)) if frame is None else _Matrix(frame, list(map(str, frame)))
    names = None if label_names is None else list(map(str, label_names))
    if any(matrix.from_tags for matrix in given.values()):
        given, names = _by_name(given, names)
    for matrix in given.values():
        own = given["Y"].names
        if own and matrix.names and own != matrix.names and set(own) == set(matrix.names):
            raise ValueError("Y and the model's output have the same columns in different orders.")
    checks = _Checks()
    true, known = checks.truth(_as_tensor("Y", given["Y"].values, device, None), ignore_index)
    predicted = scored = weights = None
    if predictions is not None:
        predicted = checks.mask(
            "predictions", _as_tensor("predictions", given["predictions"].values, device, true.shape)
        )
    if scores is not None:
        scored = checks.scores(
            _as_tensor("scores", given["scores"].values, device, true.shape), np.ma.is_masked(scores)
        )
    if sample_weight is not None:
        weights = checks.weights(sample_weight, true)
    n_true, n_known = checks.settle(true.count_nonzero(), None if known is None else known.count_nonzero())
    known = None if n_known == true.numel() else known
    predicted = predicted if predicted is None or known is None else predicted & known
    return Arguments(true, predicted, scored, known, weights, n_true, names or given["Y"].names, home)


def read_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return `sample_weight` as a validated float64 array of shape (row_count,)."""
    checks, rows = _Checks(), torch.zeros(row_count, device=CPU)
    weights = checks.weights(sample_weight, rows)
    checks.settle(rows.count_nonzero(), None)
    return weights.numpy()


def _read_sets(name: str, data: Any) -> _Matrix:
    if torch.is_tensor(data):
        return _Matrix(data, None)
    labels = read_labels(data, name)
    values = labels.values.toarray() if sp.issparse(labels.values) else labels.values
    has_unknown = values.min(initial=0) < 0
    values = np.where(values < 0, np.float32(np.nan), values) if has_unknown else values.view(bool)
    return _Matrix(values, labels.names, labels.from_tags)


def _by_name(given: dict[str, _Matrix], names: list[str] | None) -> tuple[dict[str, _Matrix], list[str]]:
    """The matrices' labels, then the tags that they lack: those are never predicted, and ranked last."""
    tags = in_order({tag for matrix in given.values() if matrix.from_tags for tag in matrix.names or ()}, any_case=True)
    plain = {key: matrix for key, matrix in given.items() if not matrix.from_tags}
    names = names or next((matrix.names for matrix in plain.values() if matrix.names), None)
    if names and tags and set(names).isdisjoint(tags):
        raise ValueError(f"None of the tags, such as {tags[0]!r}, is among the labels' names, such as {names[0]!r}.")
    width = np.shape(next(iter(plain.values())).values)[-1] if plain else len(tags)
    if names is None and plain and all(tag.isdecimal() and int(tag) < width for tag in tags):
        names = [str(j) for j in range(width)]
    for key, matrix in plain.items():
        if np.shape(matrix.values)[1:] != (len(names or tags),):
            raise ValueError(
                f"{key} has shape {tuple(np.shape(matrix.values))}, beside {len(names or tags)} tags. Name its columns "
                "with evaluate(..., label_names=model.label_names_)."
            )
    order = names or tags
    places = {name: at for at, name in enumerate(dict.fromkeys([*order, *tags]))}

    def spread(key: str, matrix: _Matrix) -> _Matrix:
        values: Any = matrix.values.detach().cpu().numpy() if torch.is_tensor(matrix.values) else matrix.values
        values = values.toarray() if sp.issparse(values) else np.asarray(values)
        wide = np.full((len(values), max(1, len(places))), -np.inf if key == "scores" else 0.0)
        own = matrix.names if matrix.from_tags or set(matrix.names or ()) == set(order) else order
        wide[:, [places[name] for name in own or ()]] = values
        return _Matrix(wide, None)

    return {key: spread(key, matrix) for key, matrix in given.items()}, list(places)


def _as_tensor(name: str, data: Any, device: torch.device, shape: torch.Size | None) -> torch.Tensor:
    if not isinstance(data, torch.Tensor):
        array = data.toarray() if sp.issparse(data) else np.asarray(data)
        try:
            data = to_device(array if array.dtype.kind in "bif" else array.astype(np.float64), device)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}") from None
    if data.ndim != 2 or 0 in data.shape:
        raise ValueError(f"{name} must have shape (rows, labels), with at least one of each, got {tuple(data.shape)}.")
    if shape is not None and data.shape != shape:
        raise ValueError(f"{name} has shape {tuple(data.shape)}, but the true labels have {tuple(shape)}.")
    return data.detach().to(device).to_dense()


class _Checks:
    """Tensors are checked where they are. A GPU is asked only once, for all the verdicts."""

    def __init__(self) -> None:
        self.faults: list[tuple[torch.Tensor, Callable[[], str]]] = []

    def truth(self, tensor: torch.Tensor, ignore_index: int | None) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The labels that are true, and those that are known, if any can be unknown."""
        known = tensor == tensor if tensor.is_floating_point() else None
        if ignore_index is not None:
            known = tensor != ignore_index if known is None else known & (tensor != ignore_index)
        return self.mask("Y", tensor if known is None else tensor.masked_fill(~known, 0)), known

    def mask(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        mask = tensor.bool()
        if tensor.dtype != torch.bool:
            if tensor.is_floating_point():
                wrong = (tensor != mask).any()
            else:
                low, high = tensor.aminmax()
                wrong = (low < 0) | (high > 1)
            self.faults.append(
                (wrong, lambda: f"{name} must hold only 0 and 1, got {tensor[tensor != mask][0].item()!r}.")
            )
        return mask

    def scores(self, tensor: torch.Tensor, is_masked: bool) -> torch.Tensor:
        """Any real numbers: only their order counts."""
        self.faults.append((tensor.max().isnan() | is_masked, lambda: "scores hold NaN, which cannot be ranked."))
        return tensor.float() if tensor.element_size() < 4 else tensor

    def weights(self, given: Any, true: torch.Tensor) -> torch.Tensor:
        given = given if torch.is_tensor(given) else to_device(np.asarray(given, np.float64), CPU)
        weights = given.detach().to(true.device).double()
        message = f"sample_weight must be {len(true)} finite numbers, none negative and one above zero."
        if weights.shape != true.shape[:1]:
            raise ValueError(message)
        self.faults.append((~(weights.isfinite().all() & (weights.min() >= 0) & weights.any()), lambda: message))
        return weights

    def settle(self, n_true: torch.Tensor, n_known: torch.Tensor | None) -> tuple[int, int | None]:
        """Raise for the first fault, or else return the two counts as numbers."""
        counts = n_true, n_true if n_known is None else n_known
        answers = torch.stack([*counts, *(wrong.long() for wrong, _ in self.faults)]).tolist()
        for wrong, (_, describe) in zip(answers[2:], self.faults, strict=True):
            if wrong:
                raise ValueError(describe())
        return answers[0], None if n_known is None else answers[1]
