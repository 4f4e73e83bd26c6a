"""Teaches Numba `jit.short_range`: a range whose loop is neither unrolled nor vectorised.

A step has several loops over actions and costs, each a few turns long. Made ready for thousands of turns,
they take most of the registers and a third of the time. LLVM's switches for that are process-wide, and would
slow the user's own kernels. But it leaves alone any loop that holds inline assembly, even an empty one.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.extending import lower_builtin, models, register_model, type_callable

from budgetrl.base.jit import short_range


class ShortRange(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("budgetrl.ShortRange", types.intp)


@register_model(ShortRange)
class _Layout(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("next", types.EphemeralPointer(types.intp)), ("stop", types.intp)])


@type_callable(short_range)
def _type(context: Any) -> Any:
    return lambda count: ShortRange()


@lower_builtin(short_range, types.intp)
def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    loop = context.make_helper(builder, signature.return_type)
    loop.next, loop.stop = cgutils.alloca_once_value(builder, cgutils.intp_t(0)), arguments[0]
    return loop._getvalue()


@lower_builtin("iternext", ShortRange)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    loop = context.make_helper(builder, signature.args[0], arguments[0])
    position = builder.load(loop.next)
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    result.set_valid(builder.icmp_signed("<", position, loop.stop))
    result.yield_(position)
    builder.store(builder.add(position, cgutils.intp_t(1), flags=["nuw", "nsw"]), loop.next)
