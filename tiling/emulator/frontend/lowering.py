"""Numba's lowering, with checked subscripts, stoppable loops and the emulator's own functions."""

import copy
import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import callconv, cgutils, ir
from numba.core.lowering import Lower
from numba.core.typing.templates import signature

from tiling.emulator import protocol as p
from tiling.emulator.frontend import observing
from tiling.emulator.frontend.builtin import Builtin
from tiling.emulator.frontend.builtins.maths import from_llvm, round_to_digits
from tiling.emulator.frontend.loops import Loop, loops_by_last_jump
from tiling.emulator.frontend.printing import lower_print
from tiling.emulator.frontend.refusals import callee_name
from tiling.emulator.frontend.subscripts import check_subscript
from tiling.emulator.frontend.thread import PARAMETER_TYPES, WORD, Thread
from tiling.emulator.frontend.ufuncs import check_broadcast
from tiling.emulator.frontend.variables import is_expression, learners_name, place_of
from tiling.emulator.sites import Action, Site
from tiling.source import Place

if TYPE_CHECKING:
    from tiling.emulator.frontend.unit import Unit

# The GPU's min and max pass over NaN, and it rounds in float64.
_OWN_BINARY = {min: from_llvm("minnum"), max: from_llvm("maxnum"), round: round_to_digits}


@functools.cache
def _with_own_call_conv(context_class: type) -> type:
    return type(context_class.__name__, (context_class,), {"call_conv": None})


def function_type(context: Any, fndesc: Any) -> Any:
    """Numba's calling convention, followed by the parameters of `step`."""
    plain = context.call_conv.get_function_type(fndesc.restype, fndesc.argtypes)
    return llvm.FunctionType(plain.return_type, [*plain.args, *PARAMETER_TYPES])


class ThreadLowering(Lower):
    """Lowers one typed function. `depth` counts the loops and calls around it."""

    def __init__(self, unit: "Unit", fndesc: Any, func_ir: Any, depth: int) -> None:
        super().__init__(unit.context, unit.library, fndesc, func_ir, {})
        self.unit, self.mode, self.depth = unit, unit.mode, depth
        self.statement: Any = None
        self._loops = loops_by_last_jump(func_ir, fndesc.typemap)
        # `context` is a private copy, so these hooks see this function's code and no other.
        self.context.cast = functools.partial(self._cast, self.context.cast)
        calls = copy.copy(self.context.call_conv)
        # A property in newer Numbas, so only a subclass can replace it.
        self.context.__class__ = _with_own_call_conv(self.context.__class__)
        self.context.call_conv = calls
        calls.return_user_exc = functools.partial(self._raise_for_numba, calls.return_user_exc)
        calls.return_status_propagate = functools.partial(
            self._raise_for_library, calls.return_status_propagate
        )
        if unit.debug:  # division by zero raises
            self.context.error_model = callconv.create_error_model("python", self.context)
        if self.mode is not p.Mode.FAST:
            observing.hook_loads_and_stores(self)

    # What builtins and checks use.

    @property
    def place(self) -> Place:
        return place_of(self.func_ir, self.loc)

    @property
    def target_name(self) -> str:
        """The variable that the current statement assigns to."""
        return learners_name(self.statement.target) or "array"

    def site(self, action: Action, name: str = "", size: int = 0, detail: Any = None) -> int:
        return self.unit.number(Site(action, self.place, name, size, detail))

    def post_payload(self, words: Sequence[Any]) -> None:
        self.unit.mailbox_words = max(self.unit.mailbox_words, p.PAYLOAD + len(words))
        for slot, word in enumerate(words, p.PAYLOAD):
            self.thread.post(slot, word)

    # What Numba calls.

    def emit_environment_object(self) -> None:
        """Kernels hold no Python objects."""

    def setup_function(self, fndesc: Any) -> None:
        kind = function_type(self.context, fndesc)
        self.function = llvm.Function(self.module, kind, fndesc.mangled_name)
        self.function.attributes.add("alwaysinline")
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = llvm.IRBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)
        self.thread = Thread(self.builder, self.function.args[-len(PARAMETER_TYPES) :])

    def extract_function_arguments(self) -> None:
        own = self.call_conv.get_arguments(self.function)[: -len(PARAMETER_TYPES)]
        packer = self.context.get_arg_packer(self.fndesc.argtypes)
        self.fnargs = packer.from_arguments(self.builder, own)

    def lower_inst(self, inst: Any) -> None:
        self.statement = inst
        if id(inst) in self._loops:
            self._go_round(self._loops[id(inst)])
        if isinstance(inst, ir.StaticRaise | ir.DynamicRaise):
            message = [arg for arg in inst.exc_args or () if not isinstance(arg, ir.Var)]
            self._raise(inst.exc_class or RuntimeError, message)
            return
        if isinstance(inst, ir.Return) and self.mode is not p.Mode.FAST and self.depth == 0:
            self.thread.post(p.SITE, self.site(Action.RETURN))
        super().lower_inst(inst)
        if isinstance(inst, ir.Assign) and self.mode is p.Mode.TRACED:
            observing.trace_assignment(self, inst)

    def lower_print(self, inst: Any) -> None:
        lower_print(self, inst)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        callee, sig = self.typeof(expr.func.name), self.fndesc.calltypes[expr]
        key = getattr(callee, "typing_key", None)
        generate = callee.generate if isinstance(callee, Builtin) else None
        if isinstance(sig.return_type, types.Float) and len(expr.args) == 2 and key in _OWN_BINARY:
            return self._own_binary(_OWN_BINARY[key], sig.return_type, resty, expr.args)
        if generate is None:
            if isinstance(key, np.ufunc) and isinstance(sig.return_type, types.Array):
                check_broadcast(self, expr)
            if self.mode is not p.Mode.FAST:
                observing.observe_library_call(self, callee_name(callee), expr)
            return super().lower_call(resty, expr)
        result = generate(
            self, sig, self.fold_call_args(callee, sig, expr.args, expr.vararg, expr.kws)
        )
        if result is None:
            result = self.context.get_dummy_value()
        return self.context.cast(self.builder, result, sig.return_type, resty)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, sig: Any) -> Any:
        if not isinstance(sig.args[0], types.Array):
            return super().lower_getitem(resty, expr, value, index, sig)
        result = self._subscript(operator.getitem, sig, value, index)
        return self.context.cast(self.builder, result, sig.return_type, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, sig: Any) -> Any:
        if not isinstance(sig.args[0], types.Array):
            return super().lower_setitem(target, index, value, sig)
        stored = self._cast_var(value, sig.args[2])
        return self._subscript(operator.setitem, sig, target, index, stored)

    # The rest.

    def _own_binary(self, generate: Any, result: Any, wanted: Any, operands: Any) -> Any:
        sig = signature(result, *(types.unliteral(self.typeof(var.name)) for var in operands))
        value = generate(self, sig, list(map(self._cast_var, operands, sig.args)))
        return self.context.cast(self.builder, value, result, wanted)

    def _subscript(self, operation: Any, sig: Any, array: Any, index: Any, *stored: Any) -> Any:
        array_type, index_type = sig.args[:2]
        checked = check_subscript(
            self,
            array,
            array_type,
            self._cast_var(array, array_type),
            index,
            index_type,
            self._cast_var(index, index_type),
        )
        safe_type = types.BaseTuple.from_types(checked.kinds)
        safe_index = self.context.make_tuple(self.builder, safe_type, checked.parts)
        safe = signature(sig.return_type, array_type, safe_type, *sig.args[2:])
        apply = self.context.get_function(operation, safe)
        return apply(self.builder, (checked.array, safe_index, *stored))

    def _go_round(self, loop: Loop) -> None:
        builder, thread = self.builder, self.thread
        site = self.unit.number(Site(Action.LOOP, loop.place, size=self.depth + loop.depth))
        if self.mode is not p.Mode.FAST:
            budget = thread.control_cell(p.ITERATIONS_LEFT)
            left = builder.sub(builder.load(budget), WORD(1))
            builder.store(left, budget)
            with builder.if_then(cgutils.is_neg_int(builder, left), likely=False):
                thread.notify(p.LOOP_OVERRUNS, site)
        with builder.if_then(thread.must_stop(), likely=False):
            thread.abort(site)
        if loop.spins:
            thread.suspend(site, p.OTHERS_TO_RUN)

    def _raise_for_numba(
        self, plainly: Any, builder: Any, exc: Any, exc_args: Any = None, *rest: Any, **named: Any
    ) -> None:
        """Numba's own checks, such as that of a tuple's index."""
        if builder is self.builder:
            self._raise(exc, list(exc_args or ()))
        else:
            plainly(builder, exc, exc_args, *rest, **named)

    def _raise_for_library(self, plainly: Any, builder: Any, status: Any) -> None:
        """A function that Numba has compiled apart has raised. Its own words are out of reach."""
        if builder is not self.builder:
            plainly(builder, status)
        elif is_expression(getattr(self.statement, "value", None), "call"):
            name = callee_name(self.typeof(self.statement.value.func.name))
            self._raise(ValueError, [f"{name}() cannot take these values."])
        else:  # only division and powers of zero fail among the operators
            self._raise(ZeroDivisionError, ["division by zero"])

    def _raise(self, kind: type, message: list[Any]) -> None:
        """A GPU ends the thread without a word, unless the kernel has debug=True."""
        site = self.site(Action.RAISE, detail=(kind, message))
        if self.mode is not p.Mode.FAST:
            self.thread.post(p.SITE, site)
            self.thread.notify(p.THREAD_RAISES, site)
        elif self.unit.debug:
            self.thread.abort(site)
            return
        self.call_conv.return_exc(self.builder)

    def _cast(self, cast: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
        """Floats beyond an int's range saturate, as on the GPU; LLVM would leave that undefined."""
        if not (isinstance(source, types.Float) and isinstance(target, types.Integer)):
            return cast(builder, value, source, target)
        wide = llvm.IntType(max(target.bitwidth, 32))
        name = "llvm.fptosi.sat" if target.signed else "llvm.fptoui.sat"
        prototype = llvm.FunctionType(wide, [value.type])
        convert = builder.module.declare_intrinsic(name, [wide, value.type], prototype)
        return builder.trunc(builder.call(convert, [value]), llvm.IntType(target.bitwidth))
