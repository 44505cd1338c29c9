"""Sixteen-lane vectors for Numba kernels.

Numba's own vectoriser gives up on short loops and on compare-and-collect loops, which is all that neighbour
operations are. These intrinsics emit LLVM's portable vector types, which become AVX, SSE or NEON. Loads and stores
take offsets into a contiguous array and check no bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

WIDTH = 16
_INDEX = ir.IntType(32)
# An intrinsic is called without its first parameter, which a type checker cannot know.
intrinsic: Callable[[Callable], Callable[..., Any]] = extending.intrinsic


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    return builder.bitcast(element, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(signature.return_type), None)
        first = builder.insert_element(blank, args[0], _INDEX(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INDEX, WIDTH), None))

    return Lanes(value)(value), emit


@intrinsic
def if_below(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left < right else otherwise`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return then(left, right, then, otherwise), emit


@intrinsic
def count_below(_: Any, counts: Any, left: Any, right: Any) -> Any:
    """Integer `counts`, plus one in the lanes where `left < right`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sub(args[0], builder.sext(builder.fcmp_ordered("<", *args[1:]), args[0].type))

    return counts(counts, left, right), emit


@intrinsic
def bits_at_most(_: Any, left: Any, right: Any) -> Any:
    """An integer with bit i set where lane i has `left <= right`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(left, right), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


def _define(operation: Callable, instruction: str) -> None:
    @intrinsic
    def lane_by_lane(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    # Numba compares this signature with the lambda's, annotations included.
    overload(operation)(
        lambda left, right: (lambda left, right: lane_by_lane(left, right)) if isinstance(left, Lanes) else None
    )


for _operation, _instruction in [(operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")]:
    _define(_operation, _instruction)
