"""A SIMD vector type for kernels, on LLVM's portable vectors: any width, on any processor.

A width must be known when a kernel is compiled, so it travels as the length of a tuple:
`lanes(8)`. Vectors support `+`, `-`, `*` and `abs`. Offsets count elements from the start of
a C-contiguous array, and nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

T = TypeVar("T")
Lanes = tuple[int, ...]


def lanes(width: int) -> Lanes:
    return (0,) * width


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of argument types, giving (signature, code generator), into an operation."""
    operation: Callable[..., Any] = _intrinsic(typer)
    return operation


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


register_model(Vector)(_VectorModel)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _call(builder: Any, name: str, kind: Vector, arguments: Any) -> Any:
    signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{kind.count}f{kind.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    vector = Vector(array.dtype, width.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to = context.get_value_type(vector)
        return builder.load(_address(context, builder, array, args[0], args[1], to), align=1)

    return vector(array, types.intp, width), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], address, align=1)

    return (
        (types.void(array, types.intp, vector), generate) if vector.dtype == array.dtype else None
    )


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch the cache line of an element. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), generate


@intrinsic
def splat(_: Any, number: Any, like: Any) -> Any:
    """Return `number` in every lane of a vector of the same type as `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, blank = ir.IntType(32), ir.Constant(args[1].type, ir.Undefined)
        first = builder.insert_element(blank, args[0], word(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(word, like.count)(None))

    return like(like.dtype, like), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c."""
    return a(a, a, a), lambda context, builder, signature, args: _call(builder, "fmuladd", a, args)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return a(a, a), generate


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return a(a, a), generate


@intrinsic
def below(_: Any, a: Any, b: Any) -> Any:
    """Return an integer whose bit i says whether a[i] < b[i]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, a), generate


def _by_halves(builder: Any, lanes: Any, count: int, combine: Any) -> Any:
    """Reduce `count` lanes to one value, by combining their two halves again and again."""
    word = ir.IntType(32)
    while count := count // 2:
        halves = (ir.VectorType(word, count)(list(range(s, s + count))) for s in (0, count))
        lanes = combine(*(builder.shuffle_vector(lanes, lanes, half) for half in halves))
    return builder.extract_element(lanes, word(0))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Add up the lanes by halves, in an order that no compiler may change."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _by_halves(builder, args[0], vector.count, builder.fadd)

    return vector.dtype(vector), generate


@intrinsic
def greatest(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def greater(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        return _by_halves(builder, args[0], vector.count, greater)

    return vector.dtype(vector), generate


@intrinsic
def converted(_: Any, vector: Any, array: Any) -> Any:
    """Turn integers into the floats of `array`, or round floats to its integers."""
    result = Vector(array.dtype, vector.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to = context.get_value_type(result)
        if isinstance(vector.dtype, types.Integer):
            return builder.sitofp(args[0], to)
        return builder.fptosi(_call(builder, "rint", vector, args[:1]), to)

    return result(vector, array), generate


def _define(operation: Any, operands: int, emit: Callable[..., Any]) -> None:
    """Define an operator on vectors of one type. `overload` would compile it for each type."""

    def result_type(a: Any, b: Any = None) -> Any:
        return a if isinstance(a, Vector) and (b is None or b == a) else None

    type_callable(operation)(lambda context: result_type)
    lower_builtin(operation, *[Vector] * operands)(
        lambda context, builder, signature, args: emit(builder, signature.return_type, args)
    )


_define(operator.add, 2, lambda builder, _, args: builder.fadd(*args))
_define(operator.sub, 2, lambda builder, _, args: builder.fsub(*args))
_define(operator.mul, 2, lambda builder, _, args: builder.fmul(*args))
_define(abs, 1, lambda builder, kind, args: _call(builder, "fabs", kind, args))
