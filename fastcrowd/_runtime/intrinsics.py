"""The LLVM IR of each function in `primitives`, which is emitted directly into its caller."""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once, for_range, get_or_insert_function
from numba.core.typeconv import Conversion
from numba.core.typing import Signature
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from fastcrowd._runtime import primitives
from fastcrowd._runtime.primitives import LANES, load_lanes, store_lanes

_DOUBLE, _INT32 = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class _LanesType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        """Allow a number to be broadcast to every lane."""
        return Conversion.safe if isinstance(other, types.Number) else None


_LANES = _LanesType("fastcrowd.Lanes")
_ADDRESS = types.float64[::1], types.intp  # The arguments (values, start).

register_model(_LanesType)(partial(models.PrimitiveModel, be_type=_VECTOR))
type_callable(primitives.allocate_scratch)(lambda _: lambda length: types.float64[::1])
type_callable(primitives.load_word)(lambda _: lambda data, offset: types.int64(data, types.intp))
type_callable(primitives.prefetch)(lambda _: lambda array, offset: types.void(array, types.intp))
type_callable(load_lanes)(lambda _: lambda values, start: _LANES(*_ADDRESS))
type_callable(store_lanes)(lambda _: lambda values, start, lanes: types.void(*_ADDRESS, _LANES))


@lower_builtin(primitives.allocate_scratch, types.Any)
def _emit_scratch(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
    length_type, itemsize = signature.args[0], context.get_constant(types.intp, 8)
    if isinstance(length_type, types.BaseTuple):  # A static length is allocated on the stack.
        size, meminfo = context.get_constant(types.intp, len(length_type)), None
        data = alloca_once(builder, ir.ArrayType(_DOUBLE, len(length_type)))
    else:
        size = context.make_array(length_type)(context, builder, args[0]).nitems
        meminfo = context.nrt.meminfo_alloc_aligned(builder, builder.mul(size, itemsize), 32)
        data = context.nrt.meminfo_data(builder, meminfo)
    data = builder.bitcast(data, _DOUBLE.as_pointer())
    array = context.make_array(signature.return_type)(context, builder)
    context.populate_array(
        array, data=data, shape=[size], strides=[itemsize], itemsize=itemsize, meminfo=meminfo
    )
    return array._getvalue()


def _emit_pointer(context: Any, builder: Any, array: Any, args: Any, pointee: Any) -> ir.Value:
    """Emit a pointer to `args[0][args[1]]`, where `args[0]` has the type `array`."""
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


@lower_builtin(primitives.load_word, types.Array, types.intp)
def _emit_load_word(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
    pointer = _emit_pointer(context, builder, signature.args[0], args, ir.IntType(64))
    return builder.load(pointer, align=1)


@lower_builtin(primitives.prefetch, types.Array, types.intp)
def _emit_prefetch(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
    pointer = _emit_pointer(context, builder, signature.args[0], args, ir.IntType(8))
    flags = _INT32(0), _INT32(3), _INT32(1)  # A read, with high locality, into the data cache.
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
    function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [pointer, *flags])
    return context.get_dummy_value()


def _shuffle_lanes(builder: Any, vector: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, LANES), order))


def _broadcast_scalar(builder: Any, value: ir.Value) -> ir.Value:
    zeros = ir.Constant(ir.VectorType(value.type, LANES), None)
    return _shuffle_lanes(builder, builder.insert_element(zeros, value, _INT32(0)), [0] * LANES)


@lower_cast(types.Number, _LanesType)
def _cast_number(context: Any, builder: Any, from_type: Any, _: Any, value: Any) -> ir.Value:
    return _broadcast_scalar(builder, context.cast(builder, value, from_type, types.float64))


@lower_builtin(load_lanes, *_ADDRESS)
def _emit_load_lanes(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
    return builder.load(_emit_pointer(context, builder, signature.args[0], args, _VECTOR), align=8)


@lower_builtin(store_lanes, *_ADDRESS, _LANES)
def _emit_store_lanes(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
    pointer = _emit_pointer(context, builder, signature.args[0], args, _VECTOR)
    builder.store(args[2], pointer, align=8)
    return context.get_dummy_value()


def _define_operator(function: Any, instruction: str) -> None:
    def infer_signature(left: types.Type, right: types.Type) -> Signature | None:
        return _LANES(_LANES, _LANES) if _LANES in (left, right) else None

    def emit_operator(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
        return getattr(builder, instruction)(*args)

    type_callable(function)(lambda _: infer_signature)
    lower_builtin(function, _LANES, _LANES)(emit_operator)


def _define_reduction(function: Any, instruction: str) -> None:
    def emit_reduction(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
        vector, stride = args[0], LANES
        while stride := stride // 2:
            swapped_vector = _shuffle_lanes(
                builder, vector, [lane ^ stride for lane in range(LANES)]
            )
            vector = getattr(builder, instruction)(vector, swapped_vector)
        return builder.extract_element(vector, _INT32(0))

    type_callable(function)(lambda _: lambda lanes: types.float64(_LANES))
    lower_builtin(function, _LANES)(emit_reduction)


def _define_row_update(function: Any, instruction: str) -> None:
    def emit_element(builder: Any, rows: list[ir.Value], index: ir.Value, element: Any) -> None:
        pointers = [builder.gep(row, [index], inbounds=True) for row in rows]
        pointers = [builder.bitcast(pointer, element.as_pointer()) for pointer in pointers]
        operands = [builder.load(pointer, align=8) for pointer in pointers]
        builder.store(getattr(builder, instruction)(*operands), pointers[0], align=8)

    def emit_update(context: Any, builder: Any, signature: Signature, args: Any) -> ir.Value:
        length_type, arg_types = signature.args[0], signature.args
        rows = [_emit_pointer(context, builder, arg_types[k], args[k:], _DOUBLE) for k in (1, 3)]
        if isinstance(length_type, types.BaseTuple):  # numba would leave this scalar.
            offset = 0
            while offset < len(length_type):
                # In a loop, LLVM splits a vector into scalars unless its width is a power of two.
                width = 1 << (len(length_type) - offset).bit_length() - 1
                emit_element(builder, rows, _INT32(offset), ir.VectorType(_DOUBLE, width))
                offset += width
        else:
            count = context.make_array(length_type)(context, builder, args[0]).nitems
            with for_range(builder, count) as loop:
                emit_element(builder, rows, loop.index, _DOUBLE)
        return context.get_dummy_value()

    def infer_signature(length: Any, out: Any, start: Any, values: Any, offset: Any) -> Signature:
        return types.void(length, out, types.intp, values, types.intp)

    type_callable(function)(lambda _: infer_signature)
    lower_builtin(function, types.VarArg(types.Any))(emit_update)


_define_row_update(primitives.add_slice, "fadd")
_define_row_update(primitives.multiply_slice, "fmul")
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
_define_reduction(primitives.sum_lanes, "fadd")
_define_reduction(primitives.multiply_lanes, "fmul")
