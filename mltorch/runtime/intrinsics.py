"""What compiled code needs and Python has no words for. Each function here works only in compiled code."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model

from mltorch.runtime.compiled import inlined


def _lowest_bit(context: Any, word: Any) -> Any:
    """The position of a word's lowest bit that is set."""
    return word(word), lambda target, builder, _, values: builder.cttz(
        values[0], target.get_constant(numba.boolean, True)
    )


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. Harmless out of bounds."""

    def generate(target: Any, builder: Any, _: Any, values: Any) -> None:
        data = target.make_array(array)(target, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every cache level, as data

    return numba.void(array, index), generate


def _by_reference(context: Any, fields: Any) -> Any:
    """A stand-in for a named tuple that is passed as one pointer. It lasts until the calling kernel returns.

    Numba passes a tuple of 40 arrays as some 300 arguments, which makes both calls and compiling slow.
    """

    def generate(target: Any, builder: Any, _: Any, values: Any) -> Any:
        address = cgutils.alloca_once_value(builder, values[0])
        # An empty instruction that hides the address's origin, so that no read of a field moves above the write.
        return builder.asm(ir.FunctionType(address.type, [address.type]), "", "=r,0,~{memory}", [address], True)

    return _Reference(fields)(fields), generate


lowest_bit: Any = intrinsic(_lowest_bit)
prefetch: Any = intrinsic(_prefetch)
by_reference: Any = intrinsic(_by_reference)


@inlined
def uniform(state: np.ndarray) -> float:
    """From [0, 1), by the top bits of a 64-bit linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (state[0] >> np.uint64(11)) / 2.0**53


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.target.fields, reference.target.types, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _read_field(target: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    """Word by word, each marked as never changing, so that loops keep them in registers."""

    outer, field = target.get_value_type(reference.target), reference.target.fields.index(name)

    def read(kind: Any, path: list[int]) -> Any:
        if not isinstance(kind, ir.Aggregate):
            place = builder.gep(address, [cgutils.int32_t(step) for step in path], inbounds=True)
            word = builder.load(place, typ=kind)
            word.set_metadata("invariant.load", builder.module.add_metadata([]))
            return word
        whole = kind(ir.Undefined)
        for i, part in enumerate(kind.elements):
            whole = builder.insert_value(whole, read(part, [*path, i]), i)
        return whole

    return read(outer.elements[field], [0, field])
