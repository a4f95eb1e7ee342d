"""Sixteen float32 numbers as one value in compiled code, so that a kernel works on sixteen labels at the cost of one.

Numba does not vectorise short loops. These values take +, -, * and /, also with a plain number, and LLVM maps them
onto whatever vector registers the processor has. The functions work only in compiled code, except `lane_rows`.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mltorch.runtime.compiled import inlined

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def lane_rows(*shape: int) -> np.ndarray:
    """Zeros of shape (*shape, LANES), with each row in one cache line."""
    memory = np.zeros((prod(shape) + 1) * LANES, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: prod(shape) * LANES].reshape(*shape, LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _VECTOR)


_TYPE = _Lanes()


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(cgutils.int32_t, LANES), order))


def _as_vectors(target: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """A plain number goes into every lane."""

    def spread(value: Any, kind: Any) -> Any:
        number = target.cast(builder, value, kind, numba.float32)
        return _shuffle(builder, builder.insert_element(_VECTOR(ir.Undefined), number, cgutils.int32_t(0)), [0] * LANES)

    return [value if kind == _TYPE else spread(value, kind) for value, kind in zip(values, signature.args, strict=True)]


def _binary(emit: Callable[..., Any]) -> Any:
    def typed(context: Any, a: Any, b: Any) -> Any:
        return _TYPE(a, b), lambda *given: emit(given[1], *_as_vectors(*given))

    return intrinsic(typed)


def _define_operator(operators: tuple[Any, ...], instruction: str) -> None:
    function = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: function(a, b)) if _TYPE in (a, b) else None)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _address(target: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = target.make_array(signature.args[0])(target, builder, values[0]).data
    row = target.cast(builder, values[1], signature.args[1], numba.intp)
    return builder.bitcast(builder.gep(data, [builder.mul(row, row.type(LANES))]), _VECTOR.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return array.dtype == numba.float32 and array.layout == "C"


def _load(context: Any, array: Any, row: Any) -> Any:
    """The row of an array from `lane_rows`, counted through all its other axes."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(target, builder, signature, values), align=4, typ=_VECTOR)

    return (_TYPE(array, row), generate) if _holds_lanes(array) else None


def _store(context: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(target, builder, signature, values), align=4)

    return (numba.void(array, row, _TYPE), generate) if _holds_lanes(array) else None


def _add_in_float64(context: Any, array: Any, row: Any, value: Any) -> Any:
    """As `add_to`, for a float64 array."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = ir.VectorType(ir.DoubleType(), LANES)
        address = builder.bitcast(_address(target, builder, signature, values), wide.as_pointer())
        added = builder.fadd(builder.load(address, align=8, typ=wide), builder.fpext(values[2], wide))
        builder.store(added, address, align=8)

    return (numba.void(array, row, _TYPE), generate) if array.dtype == numba.float64 and array.layout == "C" else None


def _splat(context: Any, number: Any) -> Any:
    return _TYPE(number), lambda *given: _as_vectors(*given)[0]


def _total(context: Any, value: Any) -> Any:
    def generate(target: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = values[0]
        for step in (8, 4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, [at ^ step for at in range(LANES)]))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return numba.float32(_TYPE), generate


def _last(context: Any, value: Any) -> Any:
    return numba.float32(_TYPE), lambda _, builder, __, own: builder.extract_element(own[0], cgutils.int32_t(LANES - 1))


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
add_in_float64: Any = intrinsic(_add_in_float64)
splat: Any = intrinsic(_splat)
total: Any = intrinsic(_total)
last: Any = intrinsic(_last)
larger: Any = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller: Any = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@inlined
def add_to(array: np.ndarray, row: int, value: Any) -> None:
    store(array, row, load(array, row) + value)


@inlined
def sigmoid(x: Any) -> Any:
    """To about 1e-6. exp(−x) is the 64th power of a short series."""
    t = larger(smaller(x, 30), -30) * (-1 / 64)
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    for _ in range(6):
        power *= power
    return 1 / (1 + power)
