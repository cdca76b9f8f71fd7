"""Emit the calls by which an observed kernel reports what it does."""

from typing import TYPE_CHECKING, Any, cast

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir

from tiling.emulator import protocol as p
from tiling.emulator.frontend.thread import WORD, Thread
from tiling.emulator.frontend.variables import learners_name
from tiling.emulator.sites import Action

if TYPE_CHECKING:
    from tiling.emulator.frontend.counting import CountingLowering
    from tiling.emulator.frontend.lowering import ThreadLowering

# These take an array and touch none of its cells, or do so in code that the hooks see.
_LOOK_AT_NO_CELLS = {
    *("len", "zip", "enumerate", "iter", "isinstance", "ndenumerate"),
    *("view", "reshape", "transpose", "shape", "size", "ndim"),
}


def observe(
    lowering: "ThreadLowering", action: Action, kind: Any, cell: Any, value: Any = None
) -> None:
    """Report an access to the `kind` at the pointer `cell`."""
    if lowering.unit.mode is p.Mode.COUNTED:
        cast("CountingLowering", lowering).count_access(action, kind, cell)
        return
    if lowering.mode is p.Mode.FAST:
        return
    context, thread = lowering.context, lowering.thread
    name = (
        lowering.typeof(lowering.statement.value.func.name).name if action is Action.ATOMIC else ""
    )
    site = lowering.site(action, name, context.get_abi_sizeof(context.get_data_type(kind)))
    is_number = value is not None and isinstance(
        value.type, llvm.IntType | llvm.FloatType | llvm.DoubleType
    )
    address = lowering.builder.ptrtoint(cell, WORD)
    if action is Action.READ and lowering.mode is p.Mode.QUEUED:
        _enqueue(thread, site, address)
    else:
        bits = thread.to_word(value) if is_number else 0
        thread.call(p.ON_ACCESS, thread.launch_word(p.OBSERVER), site, address, bits)


def _enqueue(thread: Thread, site: int, address: Any) -> None:
    builder = thread.builder
    queue = builder.inttoptr(thread.launch_word(p.READ_QUEUE), WORD.as_pointer())
    used = builder.load(queue)
    for word in (WORD(site), address):
        used = builder.add(used, WORD(1))
        builder.store(word, builder.gep(queue, [used]))
    builder.store(used, queue)
    with builder.if_then(builder.icmp_signed("==", used, WORD(p.QUEUE_WORDS)), likely=False):
        thread.notify(p.QUEUE_IS_FULL, site)


def hook_loads_and_stores(lowering: "ThreadLowering") -> None:
    """Subscripts, iteration, slice assignment and record fields all end in these two methods."""
    load, store = lowering.context.unpack_value, lowering.context.pack_value

    def observed_load(builder: Any, kind: Any, cell: Any, align: Any = None) -> Any:
        # A record is a pointer: nothing is read until one of its fields is.
        if builder is lowering.builder and not isinstance(kind, types.Record):
            observe(lowering, Action.READ, kind, cell)
        return load(builder, kind, cell, align)

    def observed_store(builder: Any, kind: Any, value: Any, cell: Any, align: Any = None) -> None:
        if builder is lowering.builder:
            if isinstance(kind, types.Record):
                observe(lowering, Action.READ, kind, value)
            observe(lowering, Action.WRITE, kind, cell, value)
        store(builder, kind, value, cell, align)

    lowering.context.unpack_value, lowering.context.pack_value = observed_load, observed_store


def observe_library_call(lowering: "ThreadLowering", name: str, call: Any) -> None:
    """`a.sum()` and its kin are compiled apart from the hooks, so they touch every cell."""
    if name in _LOOK_AT_NO_CELLS:
        return
    context, builder = lowering.context, lowering.builder
    for var in (call.func, *call.args):
        kind = lowering.typeof(var.name)
        kind = kind.this if isinstance(kind, types.BoundFunction) else kind
        if not isinstance(kind, types.Array):
            continue
        array = context.make_array(kind)(context, builder, lowering.loadvar(var.name))
        with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, array.shape), WORD) as index:
            cell = cgutils.get_item_pointer(context, builder, kind, array, index)
            if name == "fill":
                value = lowering._cast_var(call.args[0], kind.dtype)
                observe(lowering, Action.WRITE, kind.dtype, cell, value)
            else:
                observe(lowering, Action.READ, kind.dtype, cell)


def trace_assignment(lowering: "ThreadLowering", statement: Any) -> None:
    """Report the new value of an integer variable of the learner's."""
    name, kind = learners_name(statement.target), lowering.typeof(statement.target.name)
    is_copy = isinstance(statement.value, ir.Var) and learners_name(statement.value) == name
    if name and isinstance(kind, types.Integer) and not is_copy:
        value = lowering._cast_var(statement.target, types.int64)
        lowering.thread.notify(p.ASSIGNS, lowering.site(Action.ASSIGN, name), value)
