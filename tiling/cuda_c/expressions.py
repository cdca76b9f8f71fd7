"""C's expressions in Python. One with effects writes statements, and then gives its value."""

import ast
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from tiling.cuda_c import nodes
from tiling.cuda_c.c_types import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    VOID,
    Array,
    Pointer,
    Scalar,
    Struct,
    Type,
    Unsupported,
    converted,
    has_array,
    leaf_names,
    literal,
    parts,
    plus,
    times,
    unit,
)
from tiling.cuda_c.lvalues import (
    Lvalue,
    Memory,
    NeedsAddress,
    Value,
    Variables,
    Writer,
    filled,
    pointed_at,
)
from tiling.cuda_c.nodes import (
    STEPS,
    Node,
    bare,
    changes,
    children,
    constant_in,
    kind,
    operands,
    operator,
    parameter_type,
    type_in,
)

_CASTS = (
    *("CSTYLE_CAST_EXPR", "CXX_STATIC_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR"),
    *("CXX_CONST_CAST_EXPR", "CXX_FUNCTIONAL_CAST_EXPR"),
)
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
_FEATURES = {"LAMBDA_EXPR": "lambdas", "CXX_NEW_EXPR": "new", "CXX_DELETE_EXPR": "delete"}
_FORMAT = re.compile(r"%([-+ #0]*)(\d*)(\.\d+)?(hh|h|ll|l|z|j|t)?(.?)")


class Expressions(Writer):
    this: Lvalue

    def variable(self, declaration: Node) -> Lvalue:
        raise NotImplementedError

    def function(self, definition: Node) -> str:
        """Its name in Python."""
        raise NotImplementedError

    def value(self, node: Node, wanted: Type | None = None) -> Value:
        own = type_in(node)
        if wanted is not None and wanted != own:
            return self._convert(node, wanted)
        if isinstance(own, Scalar) and own != VOID and (number := constant_in(node)) is not None:
            return [literal(number % 256**own.size if own.is_unsigned else number, own)]
        inner = operands(node)
        match kind(node):
            case "UNEXPOSED_EXPR" | "PAREN_EXPR" if len(inner) == 1:
                return self._convert(inner[0], own)
            case name if name in _CASTS and inner and not self._reinterprets(node):
                return self._convert(inner[-1], own)
            case "UNEXPOSED_EXPR" | "CXX_NULL_PTR_LITERAL_EXPR" if (
                isinstance(own, Pointer) and not inner
            ):
                return filled(own)
            case "BINARY_OPERATOR" if operator(node) != "=":
                return self._binary(operator(node), inner[0], inner[1], own)
            case "UNARY_OPERATOR" if operator(node) not in ("*", "++", "--"):
                return self._unary(operator(node), inner[0], own)
            case "CONDITIONAL_OPERATOR":
                return self._choice(
                    self.test(inner[0]),
                    lambda: self.value(inner[1], own),
                    lambda: self.value(inner[2], own),
                    own,
                )
            case "CALL_EXPR" if not self._gives_place(node):
                return self._call(node, own)
        return self.load(self.place(node, is_read=True))

    def number(self, node: Node, wanted: Type | None = None) -> str:
        (text,) = self.value(node, wanted)
        return text

    def test(self, node: Node) -> str:
        return self.number(node, BOOL)

    def discard(self, node: Node) -> None:
        """Evaluate it for its effects."""
        inner = bare(node)
        if kind(inner) == "UNARY_OPERATOR" and operator(inner) in STEPS:
            self._update(operator(inner)[-1], operands(inner)[0], None)
        elif kind(inner) == "BINARY_OPERATOR" and operator(inner) == ",":
            for each in operands(inner):
                self.discard(each)
        elif any(
            each == operands(inner)[0] for each in list(changes(inner))[:1]
        ) or self._gives_place(inner):
            self.place(inner, is_used=False)
        else:
            for text in self.value(node):
                if not text.isidentifier():
                    self.emit(text)

    def place(self, node: Node, is_read: bool = False, is_used: bool = True) -> Lvalue:
        own, inner = type_in(node), operands(node)
        match kind(node):
            case "UNEXPOSED_EXPR" | "PAREN_EXPR" if len(inner) == 1 and type_in(inner[0]) == own:
                return self.place(inner[0])
            case name if name in _CASTS and inner and self._reinterprets(node):
                source = self.in_memory(self.place(inner[-1]))
                return pointed_at(
                    self.recast(self.address(source), unit(source.type), unit(own)), own
                )
            case name if name in _CASTS and inner and type_in(inner[-1]) == own:
                return self.place(inner[-1])
            case "DECL_REF_EXPR" if nodes.variable_in(node):
                return self.variable(node.referenced)
            case "ARRAY_SUBSCRIPT_EXPR":
                return self._subscript(*inner)
            case "MEMBER_REF_EXPR" if kind(node.referenced) == "FIELD_DECL":
                owner = self._owner(node)
                assert isinstance(owner.type, Struct)
                return self.part(
                    owner, next(f for f in owner.type.fields if f.name == node.spelling)
                )
            case "UNARY_OPERATOR" if operator(node) == "*":
                return self._target(inner[0])
            case "UNARY_OPERATOR" if operator(node) in ("++", "--"):
                return self._update(operator(node)[0], inner[0], None)
            case "BINARY_OPERATOR" if operator(node) == "=":
                return self._assignment(inner, is_used)
            case "COMPOUND_ASSIGNMENT_OPERATOR":
                return self._update(operator(node)[:-1], *inner)
            case "CALL_EXPR" if self._is_plain_assignment(node):
                return self._assignment(node.get_arguments(), is_used)
            case "CALL_EXPR" if self._gives_place(node):
                return pointed_at(self._call(node, Pointer(own)), own)
            case "INIT_LIST_EXPR" | "COMPOUND_LITERAL_EXPR":
                self.initialise(
                    made := self.temporary(own), node if "INIT" in kind(node) else inner[-1]
                )
                return made
        if is_read:
            words = kind(node).lower().replace("_", " ").removesuffix(" expr")
            raise Unsupported(
                _FEATURES.get(kind(node), f"this expression ({words or 'of a rare kind'})")
            )
        return Variables(own, [self.kept(text) for text in self.value(node)])

    def temporary(self, own: Type) -> Lvalue:
        name = self.fresh()
        return (
            self.allocate(own, name) if has_array(own) else Variables(own, leaf_names(own, name), 0)
        )

    def in_memory(self, place: Lvalue) -> Lvalue:
        """A mere value gets a copy that has an address."""
        if isinstance(place, Memory) or place.owner:
            return place
        self.store(copy := self.allocate(place.type, self.fresh()), place.leaves)
        return copy

    def initialise(self, place: Lvalue, node: Node) -> None:
        if kind(bare(node)) != "INIT_LIST_EXPR":
            self.store(place, self.value(node, place.type))
        elif isinstance(place.type, Array | Struct):
            self.clear(place)
            self._fill(place, deque(operands(bare(node))))
        elif inner := operands(bare(node)):
            self.initialise(place, inner[0])
        else:
            self.clear(place)

    def _fill(self, place: Lvalue, items: deque[Node]) -> None:
        """Inner braces may be left out."""
        assert isinstance(place.type, Array | Struct)
        for member in parts(place.type):
            if not items:
                return
            item, whole = items[0], place
            if named := [each.spelling for each in children(item) if kind(each) == "MEMBER_REF"]:
                if named[0] == member.name:  # as in {.x = 1}
                    self.initialise(self.part(whole, member), operands(items.popleft())[-1])
            elif (
                isinstance(member.type, Array | Struct)
                and kind(bare(item)) != "INIT_LIST_EXPR"
                and type_in(item) != member.type
            ):
                self._fill(self.part(whole, member), items)
            else:
                self.initialise(self.part(whole, member), items.popleft())

    # Conversions and pointers.

    def _reinterprets(self, cast: Node) -> bool:
        """As in (int &)x. Any other cast holds an implicit conversion, or deals in pointers."""
        sides = cast, operands(cast)[-1]
        own, source = map(type_in, sides)
        are_enums = (kind(each.type.get_canonical()) == "ENUM" for each in sides)
        is_plain = any(are_enums) or isinstance(own, Pointer) or isinstance(source, Pointer)
        return own not in (source, VOID) and not is_plain

    def _convert(self, node: Node, target: Type) -> Value:
        source = type_in(node)
        if target == VOID:
            self.discard(node)
            return []
        if source == target:
            return self.value(node)
        match source, target:
            case Scalar(), Scalar():
                return [converted(self.number(node), source, target)]
            case Array(), Pointer():
                return self.recast(
                    self.address(self.in_memory(self.place(node))),
                    unit(source),
                    unit(target.target),
                )
            case Pointer(), Pointer():
                return self.recast(self.value(node), unit(source.target), unit(target.target))
            case Pointer(), Scalar():
                return [converted(self._address_in(node), LONG, target)]
            case Scalar(), Pointer() if constant_in(node) == 0:
                return filled(target)
        raise Unsupported(f"this conversion from {node.type.spelling}")

    def _address_in(self, pointer: Node) -> str:
        return "address({}, {})".format(*self.value(pointer))

    def _target(self, pointer: Node) -> Lvalue:
        if kind(bare(pointer)) == "CXX_THIS_EXPR":
            return self.this
        own = type_in(pointer)
        assert isinstance(own, Pointer)
        return pointed_at(self.value(pointer), own.target)

    def _owner(self, member: Node) -> Lvalue:
        if not (inner := operands(member)):
            return self.this
        is_pointer = isinstance(type_in(inner[0]), Pointer)
        return self._target(inner[0]) if is_pointer else self.place(inner[0])

    def _subscript(self, base: Node, index: Node) -> Lvalue:
        if isinstance(type_in(index), Pointer):  # as in 2[a]
            base, index = index, base
        if isinstance(type_in(bare(base)), Array):
            array = self.in_memory(self.place(bare(base)))
            if isinstance(array, Variables):
                raise NeedsAddress(array.owner)
            return self.element(array, self._index(index))
        own = type_in(base)
        assert isinstance(own, Pointer)
        return pointed_at(self._moved(self.value(base), own, "+", self._index(index)), own.target)

    def _index(self, node: Node) -> str:
        """An overflow is undefined, so like a GPU's compiler we need not wrap."""
        return re.sub(r"^checked_int32\(", "unwrapped_int32(", self.number(node, LONG))

    def _moved(self, pointer: Value, own: Pointer, sign: str, steps: str) -> Value:
        return [
            pointer[0],
            plus(pointer[1], times(steps, own.target.size // unit(own.target).size), sign),
        ]

    # Operators.

    def _assignment(self, sides: Iterable[Node], is_used: bool) -> Lvalue:
        target, source = sides
        value = self.value(source, type_in(target))
        if is_used or list(changes(target)):
            value = [self.kept(text, always=True) for text in value]
        self.store(place := self.place(target), value)
        return Variables(place.type, value) if isinstance(place, Memory) else place

    def _update(self, sign: str, target: Node, amount: Node | None) -> Lvalue:
        """`x += amount`, or `++x` without one."""
        right, other = (self.number(amount), type_in(amount)) if amount else (None, INT)
        place = self.steady(self.place(target))
        self._change(place, self.load(place), sign, right, other)
        return place

    def _change(self, place: Lvalue, old: Value, sign: str, right: str | None, other: Type) -> None:
        if isinstance(own := place.type, Pointer):
            self.store(place, self._moved(old, own, sign, right or "1"))
            return
        assert isinstance(own, Scalar) and isinstance(other, Scalar)
        promoted = INT if own.size < 4 else own
        common = promoted if right is None or sign in ("<<", ">>") else other  # by Clang's doing
        left = old[0] if (own, common) == (FLOAT, DOUBLE) else converted(old[0], own, common)
        result = _arithmetic(sign, left, right or literal(1, common), common)
        self.store(place, [converted(result, common, own)])

    def _unary(self, sign: str, operand: Node, own: Type) -> Value:
        if sign == "&":
            return self.address(self.place(operand))
        if sign in STEPS:
            place = self.steady(self.place(operand))
            before = [self.kept(text, always=True) for text in self.load(place)]
            self._change(place, before, sign[-1], None, INT)
            return before
        if sign == "!":
            return [f"(not {self.test(operand)})"]
        if sign == "+":
            return self.value(operand, own)
        assert isinstance(own, Scalar)
        text = self.number(operand, own)
        if not own.is_integer:
            return [f"(-{text})"]
        return [_arithmetic("-", "0", text, own) if sign == "-" else f"as_{own.name}(~{text})"]

    def _binary(self, sign: str, left: Node, right: Node, own: Type) -> Value:
        if sign == ",":
            self.discard(left)
            return self.value(right)
        if sign in ("&&", "||"):
            first = self.test(left)
            (second,), has_effects = self._rehearsed(lambda: [self.test(right)])
            if not has_effects:
                return [f"({first} {'and' if sign == '&&' else 'or'} {second})"]
            goes_on = first if sign == "&&" else f"(not {first})"
            return self._choice(
                goes_on, lambda: [self.test(right)], lambda: [str(sign == "||")], own
            )
        match type_in(left), type_in(right):
            case Pointer() as pointer, Pointer():
                text = f"({self._address_in(left)} {sign} {self._address_in(right)})"
                return [text if sign in _COMPARISONS else f"({text} // {pointer.target.size})"]
            case Pointer() as pointer, _:
                return self._moved(self.value(left), pointer, sign, self._index(right))
            case _, Pointer():
                return self._binary(sign, right, left, own)
            case Scalar() as common, _:
                # Numba widens a float32 by itself, and the warning about float64 looks for that.
                is_widened = [
                    common == DOUBLE and type_in(bare(each)) == FLOAT for each in (left, right)
                ]
                one, other = (
                    self.number(bare(each) if wide and not all(is_widened) else each)
                    for each, wide in zip((left, right), is_widened, strict=True)
                )
                return [_arithmetic(sign, one, other, common)]
        raise Unsupported(f"the operator {sign} here")

    def _rehearsed(self, translate: Callable[[], Value]) -> tuple[Value, bool]:
        """What it gives, and whether it would write statements. It writes none."""
        length, unset, self.depth = len(self.lines), dict(self.unset), self.depth + 1
        value = translate()
        has_effects = len(self.lines) > length
        del self.lines[length:]
        self.unset, self.depth = unset, self.depth - 1
        return value, has_effects

    def _choice(
        self, test: str, yes: Callable[[], Value], no: Callable[[], Value], own: Type
    ) -> Value:
        if test in ("True", "False"):
            return yes() if test == "True" else no()
        if isinstance(own, Scalar) and own != VOID:
            (first, one_writes), (second, other_writes) = map(self._rehearsed, (yes, no))
            if not (one_writes or other_writes):
                return [f"({first[0]} if {test} else {second[0]})"]
        result = leaf_names(own, self.fresh())
        for header, way in ((f"if {test}", yes), ("else", no)):
            with self.under(header):
                self.assign(result, way())
        return result

    # Calls.

    def _is_plain_assignment(self, call: Node) -> bool:
        return call.spelling == "operator=" and call.referenced.is_default_method()

    def _gives_place(self, node: Node) -> bool:
        if kind(node) != "CALL_EXPR" or node.referenced is None:
            return False
        return self._is_plain_assignment(node) or nodes.is_reference(node.referenced.result_type)

    def _call(self, node: Node, own: Type) -> Value:
        callee, arguments = node.referenced, list(node.get_arguments())
        if callee is None and len(operands(node)) <= 1:  # a copy that is left out, or as in float()
            return self.value(operands(node)[0], own) if operands(node) else filled(own)
        if callee is None or "FUNCTION" not in kind(callee.type.get_canonical()):
            raise Unsupported("calling through a pointer")
        if nodes.marked(callee, "GLOBAL"):
            raise Unsupported("launching a kernel from a kernel")
        if (
            kind(callee) == "CONSTRUCTOR"
            and callee.is_default_method()
            and not nodes.has_defaults(callee)
        ):
            return self.value(arguments[0]) if arguments else filled(own)
        recipe = nodes.annotation(callee)
        if recipe is not None and recipe.spelling in ("printf", "evaluate"):
            return (
                self._printf(arguments)
                if recipe.spelling == "printf"
                else [f"evaluate({', '.join(self.number(each, LONG) for each in arguments)})"]
            )
        parameters, given = list(callee.get_arguments()), []
        if nodes.takes_this(callee):
            is_operator = len(arguments) > len(parameters)
            owner = (
                self.place(arguments.pop(0))
                if is_operator
                else self._owner(bare(operands(node)[0]))
            )
            given += (
                self.load(owner)
                if nodes.this_is_copied(callee)
                else self.address(self.in_memory(owner))
            )
        for parameter, argument in zip(
            parameters, arguments[len(arguments) - len(parameters) :], strict=True
        ):
            is_default = (
                kind(argument) == "UNEXPOSED_EXPR"
                and not operands(argument)
                and operands(parameter)
            )
            given += self.bound(
                parameter.type,
                operands(parameter)[-1]
                if is_default and constant_in(argument) is None
                else argument,
            )
        if recipe is None:
            text = f"{self.function(callee)}({', '.join(given)})"
        else:
            text = recipe.spelling.format(*given)
            text = f"as_{own.name}({text})" if isinstance(own, Scalar) and own.is_integer else text
        if isinstance(own, Scalar) and own != VOID:
            return [text]
        result = leaf_names(own, self.fresh())
        self.emit(f"{', '.join(result)} = {text}" if result else text)
        return result

    def bound(self, declared: Any, node: Node) -> Value:
        """What a parameter or a result of this type is given. A reference gets a pointer."""
        if nodes.is_reference(declared):
            return self.address(self.in_memory(self.place(node)))
        return self.value(node, parameter_type(declared))

    def _printf(self, arguments: list[Node]) -> Value:
        """The format becomes one for Python's `%`, and takes in any fixed strings."""
        texts = {
            n: ast.literal_eval("b" + bare(each).spelling).decode(errors="replace")
            for n, each in enumerate(arguments)
            if kind(bare(each)) == "STRING_LITERAL"
        }
        if 0 not in texts:
            raise Unsupported("a format for printf that is not written out in the call")
        waiting, numbers = deque(enumerate(arguments[1:], 1)), []

        def field(found: re.Match[str]) -> str:
            flags, width, precision, length, letter = found.groups("")
            if letter in ("%", "") or not waiting:
                return "%%" if letter == "%" else f"%{found[0]}"
            position, argument = waiting.popleft()
            if position in texts:
                return (f"%{flags}{width}{precision}s" % texts[position]).replace("%", "%%")
            if letter not in "diuxXocpfFeEgG" or (letter == "o" and "#" in flags):
                raise Unsupported(f"{found[0]} in printf")
            size = 8 if letter == "p" or length[:1] in tuple("lzjt") else 4
            wanted = (
                DOUBLE
                if letter in "fFeEgG"
                else Scalar(f"{'u' * (letter not in 'dic')}int{8 * size}", size)
            )
            numbers.append(f"{wanted.name}({self.number(argument, wanted)})")
            return f"%{flags}{width}{precision}{letter.replace('p', 'x')}"

        template = _FORMAT.sub(field, texts[0])
        self.emit(f"printf({', '.join([repr(template), *numbers])})")
        return [literal(len(arguments) - 1, INT)]  # as on a GPU


def _arithmetic(sign: str, left: str, right: str, own: Scalar) -> str:
    """Both sides have the type `own`, except the distance of a shift."""
    if not own.is_integer:
        return f"({left} {sign} {right})"
    if sign in ("/", "%"):
        return f"{'divide' if sign == '/' else 'remainder'}_{own.name}({left}, {right})"
    if own.size == 8 and (own.is_unsigned or sign in ("+", "-", "*")):  # Numba's may not wrap
        text = f"(uint64({left}) {sign} uint64({right}))"
        return text if sign in _COMPARISONS else f"as_int64{text}"
    if sign in ("+", "-", "*") and own == INT:
        sides = (re.sub(r"^checked_int32\(", "unwrapped_int32(", each) for each in (left, right))
        return "checked_int32({} {sign} {})".format(*sides, sign=sign)
    return (
        f"as_{own.name}({left} {sign} {right})"
        if sign in ("+", "-", "*", "<<")
        else f"({left} {sign} {right})"
    )
