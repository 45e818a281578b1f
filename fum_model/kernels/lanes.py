"""A vector of float32 for Numba, which does not vectorize loops as short as a head by itself.

A kernel learns its vectors' length from the type of a tuple, `like`, and is compiled for each.
Numba's cache watches only a kernel's own file: after editing this one, delete `__pycache__`.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Like = tuple[int, ...]
FLOAT, INT = ir.FloatType(), ir.IntType(32)


def like_for(width: int) -> Like:
    """Vectors that fill `width` exactly."""
    return (0,) * next(n for n in (16, 40, 20, 8, 4, 1) if width % n == 0)


class Lanes(types.Type):
    """In pieces whose lengths are powers of two: LLVM would hold any other number by number."""

    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes{count}")
        sizes = [2**bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
        self.pieces = [ir.VectorType(FLOAT, size) for size in sizes]


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.LiteralStructType(kind.pieces))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Of `matrix[row, column]`, the first three arguments."""
    kinds = signature.args
    matrix = context.make_array(kinds[0])(context, builder, args[0])
    index = [context.cast(builder, args[n], kinds[n], types.intp) for n in (1, 2)]
    return cgutils.get_item_pointer(context, builder, kinds[0], matrix, index)


def _places(builder: Any, address: Any, lanes: Lanes) -> Iterator[Any]:
    for piece in lanes.pieces:
        yield builder.bitcast(address, piece.as_pointer())
        address = builder.gep(address, [INT(piece.count)])


def _pieces(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> list[Any]:
    """Of a vector, or of a number in every lane."""
    if isinstance(kind, Lanes):
        return cgutils.unpack_tuple(builder, value, len(lanes.pieces))
    number, empty = context.cast(builder, value, kind, types.float32), ir.VectorType(FLOAT, 1)(None)
    one = builder.insert_element(empty, number, INT(0))
    zeros = (ir.VectorType(INT, piece.count)(None) for piece in lanes.pieces)
    return [builder.shuffle_vector(one, empty, places) for places in zeros]


def _call(builder: Any, name: str, returns: Any, *args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        places = _places(builder, address, signature.return_type)
        return cgutils.make_anonymous_struct(builder, [builder.load(p, align=4) for p in places])

    return Lanes(like.count)(matrix, row, column, like), build


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = _places(builder, _address(context, builder, signature, args), value)
        for piece, place in zip(cgutils.unpack_tuple(builder, args[3]), places, strict=True):
            builder.store(piece, place, align=4)

    return types.void(matrix, row, column, value), build


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))

    return types.void(matrix, row, column), build


@intrinsic
def filled(typing: Any, value: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces = _pieces(context, builder, args[0], value, signature.return_type)
        return cgutils.make_anonymous_struct(builder, pieces)

    return Lanes(like.count)(value, like), build


@intrinsic
def total(typing: Any, x: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = FLOAT(-0.0)
        for piece in cgutils.unpack_tuple(builder, args[0]):
            name = f"llvm.vector.reduce.fadd.v{piece.type.count}f32"
            result = _call(builder, name, FLOAT, result, piece, fastmath=("reassoc",))
        return result

    return types.float32(x), build


@intrinsic
def add_pairs(typing: Any, sums: Any, pair: Any, pairs: Any) -> Any:
    """Lanes of int32, plus the dot product of one pair of int16 with the pair in each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds, pieces = zip(args, signature.args, strict=True), []
        for before, *factors in zip(
            *(_pieces(context, builder, *k, sums) for k in kinds), strict=True
        ):
            count = before.type.count
            halves, wide = (ir.VectorType(kind, 2 * count) for kind in (ir.IntType(16), INT))
            terms = builder.mul(*(builder.sext(builder.bitcast(x, halves), wide) for x in factors))
            whole = ir.VectorType(INT, count)
            even, odd = (
                builder.shuffle_vector(terms, terms, whole(list(range(first, 2 * count, 2))))
                for first in (0, 1)
            )
            after = builder.add(builder.bitcast(before, whole), builder.add(even, odd))
            pieces.append(builder.bitcast(after, before.type))
        return cgutils.make_anonymous_struct(builder, pieces)

    return sums(sums, pair, pairs), build


def _lane_by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two vectors, or on a vector and a number."""

    @intrinsic
    def operation(typing: Any, a: Any, b: Any) -> Any:
        result = a if isinstance(a, Lanes) else b

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left, right = (_pieces(context, builder, args[n], (a, b)[n], result) for n in (0, 1))
            pieces = [emit(builder, *pair) for pair in zip(left, right, strict=True)]
            return cgutils.make_anonymous_struct(builder, pieces)

        return result(a, b), build

    return operation


def _define(symbol: Any, instruction: str) -> None:
    operation = _lane_by_lane(lambda ir, a, b: getattr(ir, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's own signature
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: operation(a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)


def _shifted(builder: Any, x: Any, bits: Any) -> Any:
    whole = ir.VectorType(INT, x.type.count)
    moved = builder.shl(builder.bitcast(x, whole), builder.fptosi(bits, whole))
    return builder.bitcast(moved, x.type)


# Both keep a NaN in their first argument.
larger = _lane_by_lane(lambda ir, a, b: ir.select(ir.fcmp_ordered(">", b, a), b, a))
smaller = _lane_by_lane(lambda ir, a, b: ir.select(ir.fcmp_ordered("<", b, a), b, a))
_shift_bits = _lane_by_lane(_shifted)
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number, plus the bias, in the lowest bits


@njit(forceinline=True)
def exp(x: Any) -> Any:
    """2^n e^r, with e^r from its series. It stops at e^±60, far from the slow subnormal range."""
    x = smaller(larger(x, -60), 60)
    rounded = x * 1.4426950408889634 + _ROUNDER
    r = x - (rounded - _ROUNDER) * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _shift_bits(rounded, 23)
