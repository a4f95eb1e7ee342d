"""A fitted estimator as JSON and arrays, and back, without pickle.

Only the registry's estimators, the parts named here and what the user trusts can come out of a file, and each is
checked as it is built. Their names and fields *are* the format: a change to one needs a step in `migrations.py`.
"""

import os
from collections.abc import Callable, Collection
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.frozen import FrozenEstimator

from mltorch.columns.table import Column
from mltorch.core.banks import EstimatorBank, TreeBank
from mltorch.core.cloning import remove_metadata_requests
from mltorch.core.decisions import Decision
from mltorch.core.hierarchy import Hierarchy
from mltorch.core.powersets import LabelSets
from mltorch.core.profile import Profile
from mltorch.features.curves import Curves
from mltorch.features.derived import CalendarField, CodePrefix, TagIndicators, TimeDifference
from mltorch.features.embedding import Embedding
from mltorch.features.estimator import TableClassifier
from mltorch.features.geometry import Geometry
from mltorch.features.onehot import OneHot
from mltorch.features.scaling import Filler, Scaler
from mltorch.features.schema import Schema
from mltorch.features.text import Vocabulary
from mltorch.linear.beam import LabelForest
from mltorch.methods.registry import ESTIMATORS, estimator_class, is_registered
from mltorch.neighbours.points import Points
from mltorch.persistence.migrations import add_new_parameters
from mltorch.runtime.checks import checked_csr, import_extra
from mltorch.runtime.importing import import_object
from mltorch.trees.packed.from_sklearn import FORESTS, SINGLE_TREES
from mltorch.trees.packed.layout import PackedTrees
from mltorch.trees.packed.predictor import Predictor

_PARTS = {
    part.__name__: part
    for part in (
        CalendarField,
        CodePrefix,
        TagIndicators,
        TimeDifference,
        Column,
        Curves,
        Decision,
        Embedding,
        Geometry,
        Vocabulary,
        Hierarchy,
        EstimatorBank,
        Filler,
        PackedTrees,
        TreeBank,
        LabelForest,
        LabelSets,
        OneHot,
        Points,
        Predictor,
        Profile,
        Scaler,
        Schema,
    )
}
_SHARED = Schema, Profile, TableClassifier
# Once fitted these are among the packed trees, so only their parameters are stored.
_PACKED = {kind.__name__: kind for kind in (*SINGLE_TREES, *FORESTS)}
# Beyond what skops trusts by itself.
_HARMLESS = ("numpy.dtype", "scipy.sparse._csr.csr_matrix", "scipy.sparse._csr.csr_array")


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _skops() -> Any:
    return import_extra("skops.io", "skops", "A model with this base learner")


def _fitted_state(estimator: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(estimator).items() if name.endswith("_") and not name.startswith("_")}


class Encoder:
    """`store` takes an array or bytes, and returns the name under which it will be found."""

    def __init__(self, store: Callable[[np.ndarray | bytes], str]) -> None:
        self.store = store
        self.own_classes: list[type] = []  # the user's subclasses that were met
        self.shared: list[Any] = []  # each schema and estimator is stored once, and then referred to by its number

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return {"objects": self.encode(value.tolist())} if value.dtype == object else {"array": self.store(value)}
        if isinstance(value, list | tuple | range):
            return [self.encode(each) for each in value]
        if isinstance(value, dict):
            return {"dict": self.encode(list(value.items()))}
        if isinstance(value, sp.csr_array):
            return {"csr": self.encode([value.data, value.indices, value.indptr, value.shape])}
        if isinstance(value, torch.Tensor):
            return {"tensor": self.store(value.detach().cpu().numpy())}
        if isinstance(value, torch.device | os.PathLike):
            return str(value)
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # a seed matters only for fitting
        if hasattr(value, "to_numpy"):
            return self.encode(value.to_numpy())
        if isinstance(value, FrozenEstimator):
            return {"frozen": self.encode(value.estimator)}
        for number in (at for at, seen in enumerate(self.shared) if seen is value):
            return {"shared": number}
        node = self._encode_object(value, type(value).__name__)
        self.shared += [value] if isinstance(value, _SHARED) else []
        return node

    def _encode_object(self, value: Any, name: str) -> Any:
        if is_dataclass(value) and _PARTS.get(name) is type(value):
            state = {field.name: getattr(value, field.name) for field in fields(value)}
            if isinstance(value, EstimatorBank):
                state["models"] = _Foreign(value.models)
            return {"part": name, "fields": self._encode_all(state)}
        if isinstance(value, TableClassifier) or (_PACKED.get(name) is type(value) and not _fitted_state(value)):
            if isinstance(value, TableClassifier) and not is_registered(type(value)):
                name = full_name(type(value))
                self.own_classes.append(type(value))
            state = _fitted_state(value)
            return {
                "estimator": name,
                "parameters": self._encode_all(value.get_params(deep=False)),
                "fitted": self._encode_all(state),
            }
        value = value.value if isinstance(value, _Foreign) else value
        return {"skops": self.store(_skops().dumps(remove_metadata_requests(value)))}

    def _encode_all(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}


class _Foreign:
    """Marks a value that goes to skops whole."""

    def __init__(self, value: Any) -> None:
        self.value = value


class UntrustedModel(ValueError):
    """A model file holds a class that is not known to be safe."""


class Decoder:
    def __init__(self, fetch: Callable[[str], Any], trusted: Collection[str | type]) -> None:
        self.fetch = fetch
        self.shared: list[Any] = []
        self.trusted = {each if isinstance(each, str) else full_name(each): each for each in trusted}

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [each if isinstance(each, str) else self.decode(each) for each in node]
            case {"array": name}:
                return self.fetch(name)
            case {"tensor": name}:
                return torch.from_numpy(self.fetch(name))
            case {"objects": items}:
                return np.array(self.decode(items), dtype=object)
            case {"dict": items}:
                return dict(self.decode(items))
            case {"csr": parts}:
                return checked_csr(*self.decode(parts))
            case {"part": name, "fields": state}:
                part = _PARTS[name](**self._decode_all(state))
                getattr(part, "check", lambda: None)()
                return self._kept(part)
            case {"shared": number}:
                return self.shared[number]
            case {"frozen": estimator}:
                return FrozenEstimator(self.decode(estimator))
            case {"estimator": name, "parameters": parameters, "fitted": state}:
                return self._kept(self._estimator(name, self._decode_all(parameters), self._decode_all(state)))
            case {"skops": name}:
                return self._foreign(self.fetch(name))
            case dict():
                raise ValueError("it holds an entry of an unknown kind")
        return node

    def _kept(self, value: Any) -> Any:
        self.shared += [value] if isinstance(value, _SHARED) else []
        return value

    def _decode_all(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _estimator(self, name: str, parameters: dict[str, Any], state: dict[str, Any]) -> Any:
        if name in _PACKED:  # another release of scikit-learn may have other parameters
            return _PACKED[name](
                **{key: value for key, value in parameters.items() if key in _PACKED[name]().get_params()}
            )
        if name not in ESTIMATORS and "." not in name:
            raise ValueError(f"it holds an estimator of the unknown kind {name!r}")
        estimator = (estimator_class(name) if name in ESTIMATORS else self._own_class(name))(**parameters)
        vars(estimator).update(state)
        if _fitted_state(estimator).keys() != state.keys():
            raise ValueError("it sets an attribute that is not fitted state")
        if state:
            estimator._check_loaded()
        return estimator

    def _own_class(self, name: str) -> Any:
        """A user's subclass. Nothing is imported until the user has named it."""
        if name not in self.trusted:
            raise UntrustedModel(
                f"The model is of the class {name}, which is not mltorch's, and whose code would be run. If you trust "
                "it, list the class or its name in load_model(trusted=[...]), or give --trust."
            )
        kind = self.trusted[name]
        kind = import_object(kind) if isinstance(kind, str) else kind
        if not (isinstance(kind, type) and issubclass(kind, TableClassifier)):
            raise ValueError(f"{name} is no subclass of an mltorch estimator")
        return kind

    def _foreign(self, data: bytes) -> Any:
        found = _skops().get_untrusted_types(data=data)
        if unknown := [name for name in found if name not in (*_HARMLESS, *self.trusted)]:
            raise UntrustedModel(
                f"The model's base learner uses types that could run code when loaded: {', '.join(unknown)}. If you "
                "trust the file, list them in load_model(trusted=[...]), or give --trust."
            )
        try:
            value = _skops().loads(data, trusted=found)
        except TypeError as error:
            if "sklearn.tree._tree.Tree" not in found:
                raise
            raise ImportError(
                "The trees inside the model's base learner are those of another release of scikit-learn. For trees "
                'from before 1.10: pip install "scikit-learn==1.9.*"'
            ) from error
        add_new_parameters(value)
        return value
