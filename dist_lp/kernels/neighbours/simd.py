"""Vector operations that only the neighbour search needs, and how its kernels are compiled.

Numba's disk cache notices a change only in a kernel's own file, not in the parts it inlines:
delete `__pycache__` after one.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba import types

from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Vector, intrinsic, lanes

F = TypeVar("F", bound=Callable[..., Any])

# Six rows of this many float32 sums must fit the processor's vector registers.
PANEL = lanes(32 if binding.get_host_cpu_features().get("avx512f") else 16)
EIGHT = lanes(8)
_BARE = {"_nrt": False, "no_cfunc_wrapper": True}


def bare_kernel(function: F) -> F:
    """As `kernel`, for code that allocates nothing and so can do without reference counts.

    They are atomic, and would cost more than the work of a function that handles one pair.
    """
    return kernel(function, **_BARE)


def inlined(function: F) -> F:
    """A part of a `bare_kernel`."""
    compiler = numba.njit(forceinline=True, no_cpython_wrapper=True, error_model="numpy", **_BARE)
    return cast(F, compiler(function))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(*args)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return a(a, a), generate


@intrinsic
def converted(_: Any, vector: Any, dtype: Any) -> Any:
    """Return the vector as np.float32 or np.float64."""
    result = Vector(dtype.instance_type, vector.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if result == vector:
            return args[0]
        convert = builder.fpext if result.dtype == types.float64 else builder.fptrunc
        return convert(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def zeros(_: Any, dtype: Any, width: Any) -> Any:
    result = Vector(dtype.instance_type, width.count)
    return result(dtype, width), lambda context, *_: context.get_value_type(result)(None)
