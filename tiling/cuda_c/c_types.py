"""C's types, and how each is held in Python.

A value is a list of leaves. A number is one leaf, and an integer of any type is held as an int64.
A pointer is two: a flat array of its target's `unit`, and an offset into that. A struct is the
leaves of its fields. So every access goes through an array, and has its bounds checked.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple


class Unsupported(Exception):
    """Its argument names a feature that the emulator lacks."""


@dataclass(frozen=True)
class Scalar:
    name: str  # NumPy's, or void
    size: int

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("u")

    def holds(self, other: "Scalar") -> bool:
        """Whether every value of that integer type is one of this."""
        if self.is_unsigned == other.is_unsigned:
            return self.size >= other.size
        return other.is_unsigned and self.size > other.size


@dataclass(frozen=True)
class Pointer:
    target: "Type"
    spelling: str = field(default="", compare=False)
    size: int = 8


@dataclass(frozen=True)
class Array:
    element: "Type"
    length: int  # or 0, if it is not given

    @property
    def size(self) -> int:
        return self.length * self.element.size


class Field(NamedTuple):
    name: str
    type: "Type"
    offset: int  # in bytes


@dataclass(frozen=True)
class Struct:
    fields: tuple[Field, ...]
    size: int
    alignment: int


Type = Scalar | Pointer | Array | Struct
VOID, BOOL, BYTE = Scalar("void", 1), Scalar("bool_", 1), Scalar("uint8", 1)
INT, LONG = Scalar("int32", 4), Scalar("int64", 8)
FLOAT, DOUBLE = Scalar("float32", 4), Scalar("float64", 8)
MOST_LEAVES = 256


def unit(kind: Type) -> Scalar:
    """The cells of an array that holds such things: bytes, unless all their numbers are alike."""
    match kind:
        case Scalar():
            return BYTE if kind == VOID else kind
        case Array():
            return unit(kind.element)
        case Struct():
            first, *others = {unit(each.type) for each in kind.fields} or {BYTE}
            return BYTE if others else first
    raise Unsupported("pointers that are kept in memory, such as an array of pointers")


def parts(kind: Array | Struct) -> list[Field]:
    if isinstance(kind, Struct):
        return list(kind.fields)
    return [Field(str(n), kind.element, n * kind.element.size) for n in range(kind.length)]


def leaf_names(kind: Type, name: str) -> list[str]:
    if isinstance(kind, Scalar):
        return [name] * (kind != VOID)
    if isinstance(kind, Pointer):
        return [name, f"{name}_offset"]
    if isinstance(kind, Array) and kind.length > MOST_LEAVES:
        raise Unsupported(f"copying a struct that holds more than {MOST_LEAVES} numbers")
    return [leaf for each in parts(kind) for leaf in leaf_names(each.type, f"{name}_{each.name}")]


def dimensions(kind: Type) -> tuple[tuple[int, ...], Type]:
    """The lengths of an array's axes, and what its cells are."""
    if not isinstance(kind, Array):
        return (), kind
    inner, cell = dimensions(kind.element)
    return (kind.length, *inner), cell


def array_shape(kind: Type) -> tuple[int, ...]:
    """Of the array of units that holds it."""
    shape, cell = dimensions(kind)
    return shape if shape and isinstance(cell, Scalar) else (kind.size // unit(kind).size,)


def has_array(kind: Type) -> bool:
    fields = kind.fields if isinstance(kind, Struct) else ()
    return isinstance(kind, Array) or any(has_array(each.type) for each in fields)


def literal(number: float, kind: Scalar) -> str:
    if kind == BOOL:
        return str(bool(number))
    if kind.is_integer:
        return f"({(int(number) + 2**63) % 2**64 - 2**63})".replace("(0)", "0")
    text = re.sub(r"inf|nan", r"math.\g<0>", repr(float(number)))
    return f"({text})" if kind == DOUBLE else f"float32({text})"


def converted(text: str, source: Scalar, target: Scalar) -> str:
    if source == target or (source.is_integer and target.is_integer and target.holds(source)):
        return text
    if target == BOOL:
        return f"({text} != 0)"
    if not target.is_integer:
        return f"{target.name}({f'uint64({text})' if source.name == 'uint64' else text})"
    is_whole = source.is_integer or source == BOOL
    return f"as_{target.name}({text if is_whole else f'{target.name}({text})'})"


def plus(left: str, right: str, sign: str = "+") -> str:
    if right == "0":
        return left
    return right if (left, sign) == ("0", "+") else f"({left} {sign} {right})"


def times(text: str, factor: int) -> str:
    return text if factor == 1 or text == "0" else f"({text} * {factor})"
