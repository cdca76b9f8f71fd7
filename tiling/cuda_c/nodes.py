"""Questions about a node of Clang's tree, and about its type."""

import ctypes
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from clang import cindex

from tiling.cuda_c.c_types import (
    BOOL,
    VOID,
    Array,
    Field,
    Pointer,
    Scalar,
    Struct,
    Type,
    Unsupported,
    has_array,
)

Node = Any  # a cursor of libclang's

HEADERS = Path(__file__).resolve().parent
FUNCTIONS = ("FUNCTION_DECL", "FUNCTION_TEMPLATE")
STEPS = ("++", "--", "x++", "x--")
_BINARY = (
    ".* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
)
_UNARY = "x++ x-- ++ -- & * + - ~ ! __real __imag __extension__ co_await"
_SIGNED = ("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG")
_UNSIGNED = ("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG")


def kind(node: Any) -> str:
    try:
        return str(node.kind.name)
    except ValueError:  # one that the bindings have no name for
        return ""


def children(node: Node) -> list[Node]:
    return list(node.get_children())


def operands(node: Node) -> list[Node]:
    return [each for each in node.get_children() if not kind(each) or each.kind.is_expression()]


def marked(node: Node, attribute: str) -> bool:
    return any(kind(each) == f"CUDA{attribute}_ATTR" for each in node.get_children())


def annotation(node: Node) -> Node | None:
    return next((each for each in node.get_children() if kind(each) == "ANNOTATE_ATTR"), None)


def is_cudas(node: Node) -> bool:
    return Path(node.location.file.name).parent == HEADERS


def in_c(node: Node) -> str:
    """Its name, with its namespaces."""
    outer = node.semantic_parent
    is_nested = kind(outer) == "NAMESPACE" and outer.spelling
    return f"{in_c(outer)}::{node.spelling}" if is_nested else str(node.spelling)


@cache
def _native(name: str, given: Any, result: Any) -> Any:
    """One of libclang's functions that its bindings leave out."""
    return ctypes.CFUNCTYPE(result, given)((f"clang_{name}", cindex.conf.lib))


def operator(node: Node) -> str:
    arity, spellings = ("Unary", _UNARY) if kind(node) == "UNARY_OPERATOR" else ("Binary", _BINARY)
    number = _native(f"getCursor{arity}OperatorKind", cindex.Cursor, ctypes.c_int)(node)
    return str(spellings.split()[number - 1])


def _evaluated(node: Node) -> float | None:
    if not (result := _native("Cursor_Evaluate", cindex.Cursor, ctypes.c_void_p)(node)):
        return None

    def ask(name: str, returns: Any) -> Any:
        return _native(f"EvalResult_{name}", ctypes.c_void_p, returns)(result)

    readers = {1: ("getAsLongLong", ctypes.c_int64), 2: ("getAsDouble", ctypes.c_double)}
    reader = readers.get(ask("getKind", ctypes.c_int))
    return ask(*reader) if reader else None


def is_reference(declared: Any) -> bool:
    """One to something constant is as good as a copy, unless that holds an array."""
    canonical = declared.get_canonical()
    if not kind(canonical).endswith("REFERENCE"):
        return False
    target = canonical.get_pointee()
    return not target.is_const_qualified() or kind(target) == "CONSTANTARRAY"


def type_of(declared: Any, depth: int = 0) -> Type:
    """A reference has the type of what it refers to."""
    canonical = declared.get_canonical()
    name, size = kind(canonical), canonical.get_size()
    if depth > 16:
        raise Unsupported("a struct that points to its own kind")
    if name in (*_SIGNED, *_UNSIGNED, "FLOAT", "DOUBLE"):
        family = "int" if name in _SIGNED else "uint" if name in _UNSIGNED else "float"
        return Scalar(f"{family}{8 * size}", size)
    match name:
        case "VOID" | "BOOL":
            return VOID if name == "VOID" else BOOL
        case "ENUM":
            return type_of(canonical.get_declaration().enum_type)
        case "LVALUEREFERENCE" | "RVALUEREFERENCE":
            return type_of(canonical.get_pointee(), depth)
        case "NULLPTR":
            return Pointer(VOID)
        case "POINTER":
            return Pointer(type_of(canonical.get_pointee(), depth + 1), canonical.spelling)
        case "CONSTANTARRAY" | "INCOMPLETEARRAY":
            length = canonical.get_array_size() if name == "CONSTANTARRAY" else 0
            return Array(type_of(canonical.get_array_element_type(), depth), length)
        case "RECORD" if size > 0 and _is_plain(canonical.get_declaration()):
            fields = (
                Field(each.spelling, type_of(each.type, depth), each.get_field_offsetof() // 8)
                for each in canonical.get_fields()
            )
            return Struct(tuple(fields), size, canonical.get_align())
    raise Unsupported(f"the type {canonical.spelling}")


def type_in(node: Node) -> Type:
    """The bindings give an array's type to the uses of a parameter such as `int cells[]`."""
    own = type_of(node.type)
    return Pointer(own.element) if isinstance(own, Array) and not _is_array(node) else own


def _is_array(node: Node) -> bool:
    if bare(node) is not node:
        return isinstance(type_in(operands(node)[0]), Array)
    if variable := variable_in(node):
        return kind(variable) == "VAR_DECL" or is_reference(variable.type)
    if kind(node) == "UNARY_OPERATOR":
        return operator(node) == "*"
    return not kind(node).endswith("OPERATOR")


def _is_plain(record: Node) -> bool:
    """No lambda, and nothing with a base class, a destructor, a bit field or an unnamed member."""
    members = children(record) or children(
        cindex.conf.lib.clang_getSpecializedCursorTemplate(record) or record
    )
    return (
        "(lambda" not in record.type.spelling
        and not any(
            kind(each) in ("CXX_BASE_SPECIFIER", "DESTRUCTOR")
            or (kind(each) == "FIELD_DECL" and each.is_bitfield())
            or (kind(each) == "CXX_METHOD" and each.is_virtual_method())
            for each in members
        )
        and all(each.spelling.isidentifier() for each in record.type.get_fields())
    )


def is_invalid(node: Node) -> bool:
    return bool(_native("isInvalidDeclaration", cindex.Cursor, ctypes.c_uint)(node))


def holds(node: Node, where: Any) -> bool:
    start, end = node.extent.start, node.extent.end
    is_in_file = where.file and start.file and where.file.name == start.file.name
    return bool(is_in_file and start.offset <= where.offset <= end.offset)


def variable_in(node: Node) -> Node | None:
    """The variable or parameter that it names, if it is just a name."""
    named = node.referenced if kind(node) == "DECL_REF_EXPR" else None
    return named if named is not None and kind(named) in ("VAR_DECL", "PARM_DECL") else None


def bare(node: Node) -> Node:
    """Without parentheses and implicit conversions."""
    while kind(node) in ("UNEXPOSED_EXPR", "PAREN_EXPR") and len(inner := operands(node)) == 1:
        node = inner[0]
    return node


def changes(node: Node) -> Iterator[Node]:
    """What is assigned to, or stepped, anywhere in it."""
    for each in node.walk_preorder():
        is_operator = kind(each) in ("BINARY_OPERATOR", "UNARY_OPERATOR")
        if kind(each) == "COMPOUND_ASSIGNMENT_OPERATOR" or (
            is_operator and operator(each) in ("=", *STEPS)
        ):
            yield operands(each)[0]
        elif kind(each) == "CALL_EXPR" and each.spelling == "operator=":
            yield next(each.get_arguments())


def constant_in(node: Node) -> float | None:
    """Its value, if Clang can work that out, and it has no effects."""
    if (number := _evaluated(node)) is None or any(True for _ in changes(node)):
        return None
    has_comma = any(
        kind(e) == "BINARY_OPERATOR" and operator(e) == "," for e in node.walk_preorder()
    )
    return None if has_comma else number


def parameter_type(declared: Any) -> Type:
    own = type_of(declared)
    if is_reference(declared):
        return Pointer(own)
    return Pointer(own.element, declared.spelling) if isinstance(own, Array) else own


def takes_this(function: Node) -> bool:
    is_method = kind(function) in ("CXX_METHOD", "CONVERSION_FUNCTION")
    return is_method and not function.is_static_method()


def this_is_copied(method: Node) -> bool:
    """One that cannot change its object needs no address, so that the object may hold pointers."""
    return bool(method.is_const_method()) and not has_array(type_of(method.semantic_parent.type))


def has_defaults(constructor: Node) -> bool:
    """Whether a constructor without arguments has values to give, as in `float sum = 0;`."""
    fields = constructor.semantic_parent.type.get_fields()
    return not list(constructor.get_arguments()) and any(map(initialiser, fields))


def initialiser(declaration: Node) -> Node | None:
    """An array's length, or a template's argument, is an expression too, but comes before any =."""
    inner = operands(declaration)
    if not inner or (kind(inner[-1]) == "CALL_EXPR" and _does_nothing(inner[-1])):
        return None
    is_array = "ARRAY" in kind(declaration.type.get_canonical())
    is_struct = kind(declaration.type.get_canonical()) == "RECORD"
    is_number = kind(inner[-1].type.get_canonical()) not in ("RECORD", "CONSTANTARRAY")
    return None if (is_array or is_struct) and is_number else inner[-1]


def _does_nothing(call: Node) -> bool:
    callee = call.referenced
    is_default = callee is not None and kind(callee) == "CONSTRUCTOR" and callee.is_default_method()
    return is_default and not children(call) and not has_defaults(callee)
