"""Where a C object lives, and the Python that reads and writes it there."""

import itertools
import keyword
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tiling.cuda_c.c_types import (
    BOOL,
    Array,
    Field,
    Pointer,
    Scalar,
    Struct,
    Type,
    Unsupported,
    array_shape,
    leaf_names,
    literal,
    parts,
    plus,
    times,
    unit,
)

Value = list[str]  # its leaves


@dataclass(frozen=True)
class Variables:
    """A Python variable for each leaf. One with no `owner` is a mere value."""

    type: Type
    leaves: Value
    owner: int | None = None  # the declaration's hash


@dataclass(frozen=True)
class Memory:
    """`offset` cells into `array`. A declared array keeps its axes, so that each has its check."""

    type: Type
    array: str
    cell: Scalar
    offset: str = "0"
    indices: tuple[str, ...] | None = None


Lvalue = Variables | Memory


class NeedsAddress(Exception):
    """The function must be translated again, with a variable in memory."""

    def __init__(self, owner: int | None) -> None:
        super().__init__("the address of this")
        self.owner = owner or 0


@dataclass
class Writer:
    """The lines of one Python function."""

    line: int  # of the C
    lines: list[tuple[str, int]] = field(default_factory=list)
    depth: int = 0
    unset: dict[str, int] = field(default_factory=dict)  # leaves that may have no value, by depth
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def emit(self, text: str) -> None:
        self.lines.append(("    " * self.depth + text, self.line))

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.emit(f"{header}:")
        self.depth, length = self.depth + 1, len(self.lines)
        yield
        if len(self.lines) == length:
            self.emit("pass")
        self.depth -= 1

    def fresh(self) -> str:
        return f"t{next(self._numbers)}"

    def kept(self, text: str, always: bool = False) -> str:
        """The same value, in a form that may be used twice."""
        if not always and (text.isidentifier() or text.strip("(-)").isdigit()):
            return text
        self.emit(f"{(name := self.fresh())} = {text}")
        return name

    def assign(self, targets: Value, value: Value) -> None:
        pairs = [pair for pair in zip(targets, value, strict=True) if pair[0] != pair[1]]
        if pairs:
            self.emit(" = ".join(", ".join(side) for side in zip(*pairs, strict=True)))

    def allocate(self, kind: Type, name: str, space: str = "local") -> Memory:
        shape = array_shape(kind)
        self.emit(f"{name} = cuda.{space}.array({shape if all(shape) else 0}, {unit(kind).name})")
        return declared(kind, name)

    def part(self, place: Lvalue, member: Field) -> Lvalue:
        if isinstance(place, Variables):
            assert isinstance(place.type, Array | Struct)
            if len({each.offset for each in parts(place.type)}) < len(parts(place.type)):
                raise NeedsAddress(place.owner)  # a union
            earlier = itertools.takewhile(lambda each: each != member, parts(place.type))
            first = sum(len(leaf_names(each.type, "")) for each in earlier)
            leaves = place.leaves[first : first + len(leaf_names(member.type, ""))]
            return replace(place, type=member.type, leaves=leaves)
        if isinstance(place.type, Array):
            return self.element(place, member.name)
        offset = plus(place.offset, str(member.offset // place.cell.size))
        return replace(place, type=member.type, offset=offset)

    def element(self, place: Memory, index: str) -> Memory:
        assert isinstance(place.type, Array)
        step = times(index, place.type.element.size // place.cell.size)
        indices = None if place.indices is None else (*place.indices, index)
        return Memory(
            place.type.element, place.array, place.cell, plus(place.offset, step), indices
        )

    def steady(self, place: Lvalue) -> Lvalue:
        """The same place, in a form that may be used twice."""
        if isinstance(place, Variables):
            return place
        if place.indices is not None and isinstance(place.type, Scalar):
            return replace(place, indices=tuple(map(self.kept, place.indices)))
        return replace(place, array=self.kept(place.array), offset=self.kept(place.offset))

    def address(self, place: Lvalue) -> Value:
        if isinstance(place, Variables):
            raise NeedsAddress(place.owner)
        array = place.array if place.indices is None else f"flat({place.array})"
        return self.recast([array, place.offset], place.cell, unit(place.type))

    def recast(self, pointer: Value, old: Scalar, new: Scalar) -> Value:
        array, offset = pointer
        if old == new:
            return pointer
        if new.size > old.size and offset != "0":
            offset, ratio = self.kept(offset), new.size // old.size
            self.emit(f"require({offset} % {ratio} == 0, 'misaligned-access', '{new.size}')")
            offset = f"({offset} // {ratio})"
        return [f"view({array}, {new.name})", times(offset, max(old.size // new.size, 1))]

    def cells(self, place: Lvalue) -> list[tuple[str, Type]]:
        """What to read or assign to, for each leaf."""
        if isinstance(place, Variables):
            return [(leaf, BOOL) for leaf in place.leaves]
        if isinstance(place.type, Pointer):
            unit(place.type)  # which refuses it
        if not isinstance(place.type, Scalar):
            leaf_names(place.type, "")  # which refuses too many
            place = self.steady(place)
            assert isinstance(place, Memory) and isinstance(place.type, Array | Struct)
            leaves = [c for each in parts(place.type) for c in self.cells(self.part(place, each))]
            boundary, size = getattr(place.type, "alignment", 0), unit(place.type).size
            if boundary <= size or any(kind != place.cell for _, kind in leaves):
                return leaves
            # A float4 and its kin move in one request, which the first cell stands for.
            self.emit(f"require_aligned({place.array}, {place.offset}, {boundary})")
            widths = itertools.cycle([boundary] + [0] * (boundary // size - 1))
            return [
                (text.replace(place.array, f"requesting({place.array}, {width})", 1), kind)
                for (text, kind), width in zip(leaves, widths, strict=False)
            ]
        if place.indices is not None:
            return [
                (f"{place.array}[{', '.join(f'uint64({i})' for i in place.indices)}]", place.type)
            ]
        array, offset = self.address(place)
        return [(f"{array}[uint64({offset})]", place.type)]

    def load(self, place: Lvalue) -> Value:
        if isinstance(place, Variables) and not isinstance(place.type, Struct):
            for leaf in (leaf for leaf in place.leaves[:1] if leaf in self.unset):
                self.emit(f"require(set_{leaf}, 'unset-variable', '{c_name(leaf)}')")
        # Numba would make a float of an unsigned integer that meets a signed one.
        return [
            f"as_{kind.name}({text})" if isinstance(kind, Scalar) and kind.is_unsigned else text
            for text, kind in self.cells(place)
        ]

    def store(self, place: Lvalue, value: Value) -> None:
        if isinstance(place, Variables) and place.owner is None:
            raise Unsupported("assigning to this expression")
        self.assign([text for text, _ in self.cells(place)], value)
        for leaf in place.leaves if isinstance(place, Variables) else ():
            if leaf in self.unset:
                self.emit(f"set_{leaf} = True")
                if self.unset[leaf] == self.depth:  # then it has a value on every path
                    del self.unset[leaf]

    def leave_unset(self, place: Variables) -> None:
        self.assign(place.leaves, filled(place.type, poisoned=True))
        for leaf in place.leaves:
            self.emit(f"set_{leaf} = False")
            self.unset[leaf] = self.depth

    def clear(self, place: Lvalue) -> None:
        if isinstance(place, Memory) and isinstance(place.type, Array):
            with self.under(f"for {(index := self.fresh())} in range({place.type.length})"):
                self.clear(self.element(place, index))
        else:
            self.store(place, filled(place.type))


def declared(kind: Type, name: str) -> Memory:
    """The whole of an array of the shape `array_shape`."""
    return Memory(kind, name, unit(kind), indices=() if len(array_shape(kind)) > 1 else None)


def pointed_at(pointer: Value, kind: Type) -> Memory:
    return Memory(kind, pointer[0], unit(kind), pointer[1])


def filled(kind: Type, poisoned: bool = False) -> Value:
    """Zeros and null pointers; or what memory holds that nobody wrote."""
    if isinstance(kind, Pointer):
        return [f"null({unit(kind.target).name})", "0"]
    if isinstance(kind, Scalar):
        poison = 255 if kind.is_unsigned or kind == BOOL else -1 if kind.is_integer else "nan"
        return [literal(float(poison) if poisoned else 0, kind)]
    return [leaf for each in parts(kind) for leaf in filled(each.type, poisoned)]


def python_name(name: str) -> str:
    """A C name may be a keyword in Python, as `in` is."""
    return f"c_{name}{'_' * keyword.iskeyword(name)}"


def c_name(name: str) -> str:
    return name.removeprefix("c_").partition("__again")[0]
