"""Two speed-ups that use Numba's low-level interface. Results are the same without them.

`short_range`: a step has several loops over actions and costs, each a few turns long. Unrolled and vectorised
for thousands of turns, they take most of the registers and a third of the time. LLVM's switches for that are
process-wide, and would slow the user's own kernels. But it leaves alone any loop that holds inline assembly,
even an empty one.

`Pinned`: on each call, Numba reads the address and shape of every array in its arguments. For an agent's
sixty arrays that takes ten times as long as the step. A pinned tuple is read once, and the result is kept.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils, typing
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.pythonapi import _UnboxContext
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox

from budgetrl.base.jit import short_range


class ShortRange(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("budgetrl.ShortRange", types.intp)


@register_model(ShortRange)
class _Layout(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: ShortRange) -> None:
        super().__init__(manager, kind, [("next", types.EphemeralPointer(types.intp)), ("stop", types.intp)])


@type_callable(short_range)
def _type(context: typing.BaseContext) -> Callable[[object], ShortRange]:
    return lambda count: ShortRange()


@lower_builtin(short_range, types.intp)
def _start(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    loop = context.make_helper(builder, signature.return_type)
    loop.next, loop.stop = cgutils.alloca_once_value(builder, cgutils.intp_t(0)), arguments[0]
    return loop._getvalue()


@lower_builtin("iternext", ShortRange)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _advance(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
    result: imputils._IternextResult,
) -> None:
    loop = context.make_helper(builder, signature.args[0], arguments[0])
    position = builder.load(loop.next)
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    result.set_valid(builder.icmp_signed("<", position, loop.stop))
    result.yield_(position)
    builder.store(builder.add(position, cgutils.intp_t(1), flags=["nuw", "nsw"]), loop.next)


class Pinned(types.NamedTuple):
    """To a kernel, a NamedTuple. To Python, (address of a buffer, the NamedTuple, the buffer)."""

    def __init__(self, kind: types.NamedTuple) -> None:
        super().__init__(kind.types, kind.instance_class)
        self.unpinned, self.name = kind, f"pinned {kind.name}"
        self.size = cpu_target.target_context.get_abi_sizeof(cpu_target.target_context.get_value_type(kind))

    def argument(self, value: object) -> tuple[int, object, object]:
        """The buffer will hold a flag and then the native tuple."""
        buffer = np.zeros(2 + self.size // 8, np.int64)
        return buffer.ctypes.data, value, buffer


register_model(Pinned)(models.TupleModel)


@unbox(Pinned)
def _unbox(kind: Pinned, argument: ir.Value, call: _UnboxContext) -> NativeValue:
    builder, api = call.builder, call.pyapi
    layout = ir.LiteralStructType([cgutils.intp_t, call.context.get_value_type(kind)])
    buffer = builder.bitcast(api.long_as_voidptr(api.tuple_getitem(argument, 0)), layout.as_pointer())
    is_filled, native = (cgutils.gep_inbounds(builder, buffer, 0, field) for field in (0, 1))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(is_filled))):
        read = call.unbox(kind.unpinned, api.tuple_getitem(argument, 1))
        builder.store(read.value, native)
        builder.store(builder.zext(builder.not_(read.is_error), cgutils.intp_t), is_filled)
    return NativeValue(builder.load(native), is_error=cgutils.is_null(builder, builder.load(is_filled)))
