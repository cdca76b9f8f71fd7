"""Turn one thread's instruction into the same instruction for a whole gang."""

import re
from collections.abc import Iterator

from tiling.emulator.codegen.assembly import Instruction, split
from tiling.emulator.codegen.divergence import CannotVectorise
from tiling.emulator.codegen.lanes import Lanes, is_pointer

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
# What LLVM promises about an operand. None of it is promised of an idle lane.
_PROMISES = re.compile(
    r"\b(?:nsw|nuw|nusw|exact|disjoint|nneg|samesign|inbounds|noundef|nonnull) "
    r"|\b(?:range|nofpclass)\([^)]*\) "
)
_TYPED = re.compile(r"(.*?)((?:i\d+|float|double|ptr|\[[^%@]*\])\**) ([^ ]+|[a-z]+ \(.*\))")
_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}
_ANY_ALIGNMENT = ("i32", "1")
_MAX_TERMS = 16
_SUFFIX = {"float": "f32", "double": "f64"}


def widen(lanes: Lanes, instruction: Instruction) -> str:
    """Emit an instruction that has a varying operand. Gives its result, if it has one."""
    opcode = instruction.opcode
    rest = _PROMISES.sub("", instruction.text).partition(f"{opcode} ")[2]
    if opcode in _ARITHMETIC:
        return _arithmetic(lanes, opcode, rest)
    if opcode in _CASTS:
        return _cast(lanes, opcode, rest)
    if opcode == "select":
        return lanes.emit(f"select {', '.join(' '.join(_wide(lanes, o)) for o in split(rest))}")
    if opcode == "getelementptr":
        base, offsets = _address(lanes, _summands(lanes, instruction) or [])
        return lanes.emit(f"add {lanes.vector_type('i64')} {lanes.splat('i64', base)}, {offsets}")
    if opcode == "call":
        return _call(lanes, instruction.type, rest)
    if opcode in ("load", "store") and not rest.startswith(("atomic", "volatile")):
        first, pointer, *_ = split(rest)
        return (_load if opcode == "load" else _store)(lanes, first, _typed(pointer))
    raise CannotVectorise(instruction.text)


def _typed(operand: str) -> tuple[str, str]:
    found = _TYPED.fullmatch(operand)
    if found is None or "<" in operand or "{" in operand:
        raise CannotVectorise(operand)
    return found[2], found[3]


def _wide(lanes: Lanes, operand: str) -> tuple[str, str]:
    kind, value = _typed(operand)
    return lanes.vector_type(kind), lanes.vector(kind, value)


def _arithmetic(lanes: Lanes, opcode: str, rest: str) -> str:
    first, *others = split(rest)
    kind, value = _typed(first)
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
    if any(is_pointer(_typed(operand)[0]) for operand in operands):
        raise CannotVectorise(rest)
    if name.startswith("llvm.") and name.split(".")[1] in _LANEWISE_INTRINSICS:
        arguments = [_typed(o) if o.startswith("i1 ") else _wide(lanes, o) for o in operands]
        return lanes.call(wide, re.sub(r"\.([if]\d+)", rf".v{lanes.width}\1", name), *arguments)
    # What is left takes and gives numbers only: a function of the C library, such as sin.
    vectors = [(_typed(o)[0], " ".join(_wide(lanes, o))) for o in operands]
    frozen = [(each, f"{v.rpartition(' ')[0]} {lanes.emit(f'freeze {v}')}") for each, v in vectors]
    result = "undef"
    for lane in range(lanes.width):
        scalars = [(each, lanes.emit(f"extractelement {v}, i32 {lane}")) for each, v in frozen]
        value = lanes.call(kind, name, *scalars)
        result = lanes.emit(f"insertelement {wide} {result}, {kind} {value}, i32 {lane}")
    return result


def _size(kind: str) -> int:
    if array := re.fullmatch(r"\[(\d+) x (.*)\]", kind):
        return int(array[1]) * _size(array[2])
    if kind not in _BYTES:
        raise CannotVectorise(f"an array of {kind}")
    return _BYTES[kind]


def _summands(lanes: Lanes, instruction: Instruction) -> list[tuple[str, str, int]] | None:
    """A sum or an address as (type, operand, factor) terms. None for anything else."""
    parts = split(_PROMISES.sub("", instruction.text).partition(" ")[2])
    if instruction.opcode == "add" and instruction.type == "i64":
        return [(*_typed(parts[0]), 1), ("i64", parts[1], 1)]
    if instruction.opcode != "getelementptr":
        return None
    element, terms = parts[0], [(*_typed(parts[1]), 1)]
    for index in parts[2:]:
        if _typed(index)[0] != "i64":
            raise CannotVectorise(instruction.text)
        terms.append((*_typed(index), _size(element)))
        element = element[:-1].partition(" x ")[2]
    return terms


def _address(lanes: Lanes, terms: list[tuple[str, str, int]]) -> tuple[str, str]:
    """Add up a scalar base and a vector of offsets.

    In a loop such as `b[k, col]` only the base moves, so LLVM examines the offsets just once.
    """
    base, offsets, wide = "0", "zeroinitializer", lanes.vector_type("i64")
    for position, (kind, operand, factor) in enumerate(terms):  # it grows
        if not lanes.is_varying(operand):
            value = lanes.scalar(operand)
            value = lanes.emit(f"ptrtoint {kind} {value} to i64") if is_pointer(kind) else value
            base = lanes.emit(f"add i64 {base}, {lanes.emit(f'mul i64 {value}, {factor}')}")
            continue
        is_opaque = operand == "%x" or operand in lanes.divergence.outlive_their_round
        inner = (
            None
            if is_opaque or position > _MAX_TERMS
            else _summands(lanes, lanes.definitions[operand])
        )
        if inner:
            terms += [(each, value, factor * scale) for each, value, scale in inner]
        else:
            value, scale = lanes.vector(kind, operand), lanes.splat("i64", str(factor))
            offsets = lanes.emit(
                f"add {wide} {offsets}, {lanes.emit(f'mul {wide} {value}, {scale}')}"
            )
    return base, offsets


def _access(
    lanes: Lanes, kind: str, pointer: tuple[str, str]
) -> Iterator[tuple[bool, str, tuple[str, str]]]:
    """Open a branch for lanes that lie side by side, then one for lanes that lie anywhere.

    Yields whether they do, the suffix of LLVM's intrinsic, and the typed pointer or pointers.
    """
    size, words, wide = _size(kind), lanes.vector_type("i64"), lanes.vector_type(kind)
    base, offsets = _address(lanes, [(*pointer, 1)])
    offsets = lanes.emit(f"freeze {words} {offsets}")
    first = lanes.emit(f"extractelement {words} {offsets}, i32 0")
    in_a_row = lanes.emit(f"add {words} {lanes.splat('i64', first)}, {lanes.ramp(size)}")
    strays = lanes.where(lanes.emit(f"icmp ne {words} {offsets}, {in_a_row}"))
    adjacent, scattered, done = lanes.fresh(), lanes.fresh(), lanes.fresh()
    lanes.branch(lanes.any(strays), scattered, adjacent)

    element = _SUFFIX.get(kind, kind)
    vector = f"v{lanes.width}{element}"
    is_typed = lanes.step.pointer_to(kind) != "ptr"
    lanes.begin(adjacent)
    target = lanes.step.pointer_to(wide)
    start = lanes.emit(f"inttoptr i64 {lanes.emit(f'add i64 {base}, {first}')} to {target}")
    yield True, f"{vector}.p0{vector * is_typed}", (target, start)
    lanes.jump(done)

    lanes.begin(scattered)
    byte, targets = lanes.step.pointer_to("i8"), f"<{lanes.width} x {lanes.step.pointer_to(kind)}>"
    origin = lanes.emit(f"inttoptr i64 {base} to {byte}")
    cells = lanes.emit(f"getelementptr i8, {byte} {origin}, {words} {offsets}")
    cells = lanes.emit(f"bitcast <{lanes.width} x {byte}> {cells} to {targets}")
    yield False, f"{vector}.v{lanes.width}p0{element * is_typed}", (targets, cells)
    lanes.jump(done)
    lanes.begin(done)


def _load(lanes: Lanes, kind: str, pointer: tuple[str, str]) -> str:
    wide, slot = lanes.vector_type(kind), lanes.fresh()
    active = (lanes.flags_type, lanes.flags(lanes.mask))
    for adjacent, suffix, address in _access(lanes, kind, pointer):
        name = f"llvm.masked.{'load' if adjacent else 'gather'}.{suffix}"
        value = lanes.call(wide, name, address, _ANY_ALIGNMENT, active, (wide, "zeroinitializer"))
        lanes.store(slot, wide, value)
    return lanes.load(slot, wide)


def _store(lanes: Lanes, operand: str, pointer: tuple[str, str]) -> str:
    kind, value = _typed(operand)[0], _wide(lanes, operand)
    if is_pointer(kind):
        raise CannotVectorise("a pointer is stored")
    if not lanes.is_varying(pointer[1]):  # the lanes race, and the first one wins
        lane = lanes.call(
            lanes.mask_type,
            f"llvm.cttz.{lanes.mask_type}",
            (lanes.mask_type, lanes.mask),
            ("i1", "true"),
        )
        winner = lanes.emit(f"extractelement {' '.join(value)}, {lanes.mask_type} {lane}")
        lanes.lines.append(
            f"store {kind} {winner}, {pointer[0]} {lanes.scalar(pointer[1])}, align 1"
        )
        return ""
    active = (lanes.flags_type, lanes.flags(lanes.mask))
    for adjacent, suffix, address in _access(lanes, kind, pointer):
        name = f"llvm.masked.{'store' if adjacent else 'scatter'}.{suffix}"
        lanes.call("void", name, value, address, _ANY_ALIGNMENT, active)
    return ""
