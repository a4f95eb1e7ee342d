"""Checks of users' arguments, with errors that name the argument, its value and what was expected."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse as sp


def check_integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> float:
    """A finite number from `low`, or above it, up to `high`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
        upper = f" and at most {high}" if high < math.inf else ""
        raise ValueError(f"{name} must be a number {'above' if above else 'of at least'} {low}{upper}, got {value!r}.")
    return number


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.{suggest(value, choices)}"
        )


def suggest(wrong: Any, choices: Collection[Any]) -> str:
    """A sentence that proposes the closest choice, if one is close."""
    close = get_close_matches(str(wrong), [str(choice) for choice in choices], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def make_rng(random_state: Any) -> np.random.Generator:
    """A generator of our own, so that NumPy's global one is never touched."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    elif random_state is not None and not isinstance(random_state, np.random.Generator):
        check_integer("random_state", random_state, 0)
    return np.random.default_rng(random_state)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{purpose} needs mltorch\'s {extra!r} extra. In a clone of mltorch, run: pip install ".[{extra}]"'
        ) from error


def checked_csr(data: Any, indices: Any, indptr: Any, shape: Any) -> sp.csr_array:
    """A matrix from the parts in a file. SciPy's own check passes over one that claims to be empty."""
    matrix = sp.csr_array((data, indices, indptr), shape=tuple(map(int, shape)))
    matrix.check_format(full_check=True)
    if (np.diff(matrix.indptr) < 0).any():
        raise ValueError("a sparse matrix's rows are out of order")
    return matrix


def with_small_indices(matrix: sp.csr_array) -> sp.csr_array:
    """Many of scikit-learn's classifiers take only 32-bit indices."""
    return sp.csr_array((matrix.data, *sp.safely_cast_index_arrays(matrix, np.int32)), shape=matrix.shape)
