# mypy: allow-untyped-defs
"""Eight float64 numbers as one value in compiled code, so that the filter moves eight
components in each instruction. Numba does not vectorise loops this short by itself.

`load(array, index)` and `store(array, index, value)` address the last axis, of size WIDTH, of a
C-contiguous float64 array. Values support `+` and `*`. LLVM splits them on narrower processors.

This is the only module on Numba's low-level extension API, whose `context` may change between
releases. tests/test_libraries.py says when it has.
"""

import operator

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


def empty(*shape: int) -> np.ndarray:
    """An array (*shape, lane) in which no value straddles two cache lines."""
    size = int(np.prod(shape)) * WIDTH
    memory = np.empty(size + WIDTH)
    skip = -memory.ctypes.data // memory.itemsize % WIDTH
    return memory[skip : skip + size].reshape(*shape, WIDTH)


def pack(array: np.ndarray) -> np.ndarray:
    """(component, ...) to (block, ..., lane), padded with zeros."""
    packed = empty(-(-len(array) // WIDTH), *array.shape[1:])
    packed[-1] = 0
    for lane in range(min(WIDTH, len(array))):
        part = array[lane::WIDTH]
        packed[: len(part), ..., lane] = part
    return packed


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager, numba_type):
        super().__init__(manager, numba_type, _VECTOR)


def _unpack(builder, values):
    """The items of a compiled tuple."""
    return [builder.extract_value(values, place) for place in range(len(values.type.elements))]


def _address(context, builder, signature, arguments):
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(_unpack(builder, arguments[1]), index_type, strict=True)
    ]
    shape = _unpack(builder, array.shape)
    offset = index[0]
    for size, value in zip(shape[1:-1], index[1:], strict=True):
        offset = builder.add(builder.mul(offset, size), value)
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [offset])


def _shuffle(builder, vector, lanes):
    mask = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(_, array, index):
    def generate(context, builder, signature, arguments):
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _LANES(array, index), generate


@intrinsic
def store(_, array, index, value):
    def generate(context, builder, signature, arguments):
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, index, _LANES), generate


@intrinsic
def repeat(_, number):
    """The same number in every lane."""

    def generate(context, builder, signature, arguments):
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * WIDTH)

    return _LANES(types.float64), generate


@intrinsic
def total(_, value):
    """The sum of the lanes, in a fixed order."""

    def generate(context, builder, signature, arguments):
        vector = arguments[0]
        for distance in (4, 2, 1):
            partner = _shuffle(builder, vector, (lane ^ distance for lane in range(WIDTH)))
            vector = builder.fadd(vector, partner)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_LANES), generate


@intrinsic
def any_below(_, value, limits):
    """Whether any lane of `value` is below its lane of `limits`."""

    def generate(context, builder, signature, arguments):
        bits = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_LANES, _LANES), generate


def _define(operation, instruction):
    @intrinsic
    def apply(_, left, right):
        def generate(context, builder, signature, arguments):
            return getattr(builder, instruction)(*arguments)

        return _LANES(_LANES, _LANES), generate

    @overload(operation)
    def _(left, right):
        if left == right == _LANES:
            return lambda left, right: apply(left, right)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.mul, "fmul")
