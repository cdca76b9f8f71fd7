"""Turn one thread's instruction into the same instruction for a whole gang."""

import re

from tiling.emulator.codegen import accesses
from tiling.emulator.codegen.assembly import Instruction, split
from tiling.emulator.codegen.divergence import CannotVectorise
from tiling.emulator.codegen.lanes import Lanes, is_pointer
from tiling.emulator.codegen.operands import operands_of, typed

_DIVISIONS = {"sdiv", "udiv", "srem", "urem"}
_ARITHMETIC = {
    *("add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", *_DIVISIONS),
    *("fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "freeze", "icmp", "fcmp"),
}
_CASTS = {
    *("trunc", "zext", "sext", "fptrunc", "fpext", "sitofp", "uitofp", "fptosi", "fptoui"),
    *("bitcast", "ptrtoint", "inttoptr"),
}
_LANEWISE_INTRINSICS = {
    *("smin", "smax", "umin", "umax", "abs", "ctpop", "ctlz", "cttz", "bitreverse", "bswap"),
    *("fshl", "fshr", "usub", "uadd", "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "fma"),
    *("copysign", "minnum", "maxnum", "fptosi", "fptoui"),
}


def widen(lanes: Lanes, instruction: Instruction) -> str:
    """Emit an instruction that has a varying operand. Gives its result, if it has one."""
    opcode, rest = instruction.opcode, operands_of(instruction)
    if opcode in _ARITHMETIC:
        return _arithmetic(lanes, opcode, rest)
    if opcode in _CASTS:
        return _cast(lanes, opcode, rest)
    if opcode == "select":
        return lanes.emit(f"select {', '.join(' '.join(_wide(lanes, o)) for o in split(rest))}")
    if opcode == "getelementptr":
        return accesses.addresses(lanes, instruction)
    if opcode == "call":
        return _call(lanes, instruction.type, rest)
    if opcode in ("load", "store") and not rest.startswith(("atomic", "volatile")):
        first, pointer, *_ = split(rest)
        if opcode == "load":
            return accesses.load(lanes, first, pointer)
        accesses.store(lanes, first, pointer)
        return ""
    raise CannotVectorise(instruction.text)


def _wide(lanes: Lanes, operand: str) -> tuple[str, str]:
    kind, value = typed(operand)
    return lanes.vector_type(kind), lanes.vector(kind, value)


def _arithmetic(lanes: Lanes, opcode: str, rest: str) -> str:
    first, *others = split(rest)
    kind, value = typed(first)
    wide, modifiers = lanes.vector_type(kind), first[: first.index(kind)]
    values = [lanes.vector(kind, operand) for operand in (value, *others)]
    if opcode in _DIVISIONS and others[0].startswith("%"):  # an idle lane must not divide by zero
        active, one = lanes.flags(lanes.mask), lanes.splat(kind, "1")
        values[1] = lanes.emit(
            f"select {lanes.flags_type} {active}, {wide} {values[1]}, {wide} {one}"
        )
    return lanes.emit(f"{opcode} {modifiers}{wide} {', '.join(values)}")


def _cast(lanes: Lanes, opcode: str, rest: str) -> str:
    operand, _, target = rest.rpartition(" to ")
    (source, value), wide = _wide(lanes, operand), lanes.vector_type(target)
    if source == wide:
        return value
    if opcode in ("ptrtoint", "inttoptr"):
        raise CannotVectorise("a pointer is not 64 bits wide")
    return lanes.emit(f"{opcode} {source} {value} to {wide}")


def _call(lanes: Lanes, kind: str, rest: str) -> str:
    found = re.search(r"@([\w.]+)\((.*)\)", rest)
    if found is None or kind == "void":
        raise CannotVectorise(rest)
    name, operands, wide = found[1], split(found[2]), lanes.vector_type(kind)
    if any(is_pointer(typed(operand)[0]) for operand in operands):
        raise CannotVectorise(rest)
    if name.startswith("llvm.") and name.split(".")[1] in _LANEWISE_INTRINSICS:
        arguments = [typed(o) if o.startswith("i1 ") else _wide(lanes, o) for o in operands]
        return lanes.call(wide, re.sub(r"\.([if]\d+)", rf".v{lanes.width}\1", name), *arguments)
    # What is left takes and gives numbers only: a function of the C library, such as sin.
    vectors = [(typed(o)[0], " ".join(_wide(lanes, o))) for o in operands]
    frozen = [(each, f"{v.rpartition(' ')[0]} {lanes.emit(f'freeze {v}')}") for each, v in vectors]
    result = "undef"
    for lane in range(lanes.width):
        scalars = [(each, lanes.emit(f"extractelement {v}, i32 {lane}")) for each, v in frozen]
        value = lanes.call(kind, name, *scalars)
        result = lanes.emit(f"insertelement {wide} {result}, {kind} {value}, i32 {lane}")
    return result
