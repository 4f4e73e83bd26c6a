"""Four speed-ups that use Numba's low-level interface. Results are the same without them.

`QuickCompiler`: Numba optimises every function three times and turns it into machine code, even one that is
only ever inlined. A step is made of some eighty such functions. Here each kernel is optimised once, whole.

`QuickCache`: before it loads any compiled code, Numba imports all that it could compile, for 0.3 s.

`short_range`: a step has several loops over actions and costs, each a few turns long. Unrolled and vectorised
for thousands of turns, they take most of the registers and a third of the time. LLVM's switches for that are
process-wide, and would slow the user's own kernels. But it leaves alone any loop that holds inline assembly,
even an empty one.

`Pinned`: Numba passes a NamedTuple as all of its fields, and a learner's state has about a hundred arrays.
That is slow to compile, and reading them from Python takes ten times as long as a step. A pinned tuple is
read once into a buffer, and passed as the buffer's address. Its type may also carry one value's shapes and
flags as constants. Loops over actions and costs then unroll, and a simple learner's step takes half as long.
"""

import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, imputils, typing
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import PassManager
from numba.core.datamodel import DataModelManager
from numba.core.pythonapi import _UnboxContext
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import Signature
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from budgetrl.base.jit import short_range

# Private to Numba. If a patch release lacks one, this import fails, and `jit` goes on without it.
_RELIED_ON = (
    JITCodeLibrary._optimize_functions,
    JITCodeLibrary._optimize_final_module,
    JITCodeLibrary._get_module_for_linking,
    JITCPUCodegen._module_pass_manager,
    FunctionCache._load_overload,
    FunctionCache._guard_against_spurious_io_errors,
    Flags()._values,
)

_DEFAULT_FLAGS = Flags().values()

# These look for closures, `with` blocks and array expressions, which a kernel that cannot allocate lacks.
_IDLE_PASSES = {
    "InlineClosureLikes",
    "InlineInlinables",
    "InlineOverloads",
    "MakeFunctionToJitFunction",
    "NopythonRewrites",
    "WithLifting",
}


class _Library(JITCodeLibrary):
    """Optimised once. Numba's two earlier rounds serve to prune reference counts, and here are none."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlinedLibrary(_Library):
    """Neither optimised nor turned into machine code, since it runs only as a part of its callers."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # This keeps a whole copy for the callers.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _Flags(Flags):
    """Numba compares them each time that it looks up an operator, and would read them one by one."""

    def values(self) -> dict[str, object]:
        return _DEFAULT_FLAGS | self._values


class QuickCompiler(Compiler):
    def define_pipelines(self) -> list[PassManager]:
        pipelines, state = super().define_pipelines(), self.state
        state.flags = _Flags(state.flags)
        if not state.flags.nrt:
            library = _InlinedLibrary if state.flags.forceinline else _Library
            state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
            for pipeline in pipelines:
                pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _IDLE_PASSES]
        return pipelines


class QuickCache(FunctionCache):
    def load_overload(self, signature: object, context: BaseContext) -> object:
        rtsys.initialize(context)  # The allocator is all of that which numerical code links to.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class ShortRange(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("budgetrl.ShortRange", types.intp)


@register_model(ShortRange)
class _ShortRangeModel(models.StructModel):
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
    """To a kernel, a NamedTuple whose fields it can read. To the machine, the address of those fields."""

    def __init__(self, kind: types.NamedTuple | types.NamedUniTuple, value: object) -> None:
        values = value if isinstance(value, tuple) else (None,) * len(kind)
        super().__init__(list(map(pinned, kind.types, values)), kind.instance_class)
        self.constants = tuple(map(_constant, values))
        # Numba would spell out every field in the name of each function that takes the tuple.
        digest = hashlib.sha256(repr((self.name, self.constants)).encode()).hexdigest()
        self.name = kind.instance_class.__name__ + digest[:12]

    @property
    def key(self) -> tuple[object, ...]:
        return *super().key, self.constants

    def argument(self, value: object) -> tuple[int, object, object]:
        """What Python passes: a buffer's address, the tuple, and the buffer for a flag and the fields."""
        buffer = np.zeros(self._words, np.int64)
        return buffer.ctypes.data, value, buffer

    @functools.cached_property
    def _words(self) -> int:
        context = cpu_target.target_context
        return 2 + context.get_abi_sizeof(_layout(context, self)) // 8


def pinned(kind: types.Type, value: object) -> types.Type:
    """With a value other than None, the type is only for tuples that have the same constants."""
    return Pinned(kind, value) if isinstance(kind, types.NamedTuple | types.NamedUniTuple) else kind


def _constant(value: object) -> object:
    """An array's shape and strides, a flag, a whole number, or a setting that is 0 or 1. Else None."""
    if isinstance(value, np.ndarray):
        return value.shape, value.strides
    return value if isinstance(value, int) or (isinstance(value, float) and value in (0, 1)) else None


register_model(Pinned)(models.OpaqueModel)


def _layout(context: BaseContext, kind: types.Type) -> ir.Type:
    if isinstance(kind, Pinned):
        return ir.LiteralStructType([_layout(context, field) for field in kind.types])
    return context.get_data_type(kind)


def _field_address(
    context: BaseContext, builder: ir.IRBuilder, kind: Pinned, address: ir.Value, position: int
) -> ir.Value:
    offset = _layout(context, kind).get_element_offset(context.target_data, position)
    return builder.gep(address, [cgutils.intp_t(offset)], inbounds=True)


def _load_unchanging(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """A value read part by part, with the promise that nothing in the kernel writes to it."""
    layout = address.type.pointee
    if not isinstance(layout, ir.Aggregate):
        value = builder.load(address)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    value = layout(ir.Undefined)
    for part in range(len(layout)):
        loaded = _load_unchanging(builder, cgutils.gep_inbounds(builder, address, 0, part))
        value = builder.insert_value(value, loaded, part)
    return value


@lower_getattr_generic(Pinned)
def _read_field(
    context: BaseContext, builder: ir.IRBuilder, kind: Pinned, address: ir.Value, name: str
) -> ir.Value:
    position = kind.fields.index(name)
    field, address = kind.types[position], _field_address(context, builder, kind, address, position)
    if isinstance(field, Pinned):
        return address
    model, constant = context.data_model_manager[field], kind.constants[position]
    if constant is not None and not isinstance(field, types.Array):
        return context.get_constant(field, constant)
    stored = _load_unchanging(builder, builder.bitcast(address, _layout(context, field).as_pointer()))
    for part, numbers in zip(("shape", "strides"), constant or (), strict=False):
        for axis, number in enumerate(map(cgutils.intp_t, numbers)):
            stored = builder.insert_value(stored, number, [model.get_field_position(part), axis])
    return model.from_data(builder, stored)


def _fill(kind: types.Type, value: ir.Value, address: ir.Value, call: _UnboxContext) -> ir.Value:
    """Write a Python object to the address. Returns whether that failed."""
    context, builder, api = call.context, call.builder, call.pyapi
    if isinstance(kind, types.Array):
        return cgutils.is_not_null(builder, api.numba_array_adaptor(value, address))
    if not isinstance(kind, Pinned):
        read = call.unbox(kind, value)
        context.pack_value(
            builder, kind, read.value, builder.bitcast(address, _layout(context, kind).as_pointer())
        )
        return read.is_error
    failures = [
        _fill(field, api.tuple_getitem(value, i), _field_address(context, builder, kind, address, i), call)
        for i, field in enumerate(kind.types)
    ]
    return functools.reduce(builder.or_, failures)


@unbox(Pinned)
def _unbox(kind: Pinned, argument: ir.Value, call: _UnboxContext) -> NativeValue:
    builder, api = call.builder, call.pyapi
    buffer = api.long_as_voidptr(api.tuple_getitem(argument, 0))
    is_filled = builder.bitcast(buffer, cgutils.intp_t.as_pointer())
    fields = builder.gep(buffer, [cgutils.intp_t(8)])
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(is_filled))):
        has_failed = _fill(kind, api.tuple_getitem(argument, 1), fields, call)
        builder.store(builder.zext(builder.not_(has_failed), cgutils.intp_t), is_filled)
    return NativeValue(fields, is_error=cgutils.is_null(builder, builder.load(is_filled)))
