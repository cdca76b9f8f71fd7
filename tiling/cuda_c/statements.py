"""C's functions, declarations and statements in Python, and the translator's `main`."""

import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeGuard

from tiling.cuda_c import nodes
from tiling.cuda_c.c_types import (
    VOID,
    Pointer,
    Scalar,
    Struct,
    Type,
    Unsupported,
    array_shape,
    has_array,
    leaf_names,
    parts,
    plus,
    unit,
)
from tiling.cuda_c.expressions import Expressions
from tiling.cuda_c.lvalues import (
    Lvalue,
    Memory,
    NeedsAddress,
    Value,
    Variables,
    c_name,
    declared,
    filled,
    pointed_at,
    python_name,
)
from tiling.cuda_c.nodes import (
    Node,
    bare,
    changes,
    children,
    constant_in,
    initialiser,
    kind,
    marked,
    operands,
    operator,
    parameter_type,
    type_of,
    variable_in,
)
from tiling.cuda_c.parsing import Source
from tiling.cuda_c.translation import Function, Request, Symbol, Translation
from tiling.errors import CompileError, TilingError, not_modelled
from tiling.source import Place

_REGISTERS = ("threadIdx", "blockIdx", "blockDim", "gridDim")
_FEATURES = {
    **{"ASM_STMT": "inline assembly", "GOTO_STMT": "goto", "CXX_TRY_STMT": "exceptions"},
    **{"CXX_FOR_RANGE_STMT": "a for loop over a range", "CASE_STMT": "a case inside a block"},
}
_MOST_BYTES = 2**31
_LABELS = ("CASE_STMT", "DEFAULT_STMT")


class Translator:
    """One kernel, with all that it uses."""

    def __init__(self, request: Request) -> None:
        self.source = source = Source(request)
        self.result = Translation(source.name, files=source.files)
        self.names: dict[int, str] = {}  # of functions and symbols, by their hashes
        self.function(source.kernel)
        bounds = nodes.annotation(source.kernel)
        for limit in operands(bounds)[:1] if bounds is not None else ():
            self.result.launch_bounds = int(constant_in(limit) or 0) or None
        self.result.device_code = {file: source.device_code(file) for file in source.files}
        self.result.includes, self.result.macros = source.includes(), source.macros

    def function(self, declaration: Node) -> str:
        definition = declaration.get_definition() or declaration
        if definition.hash not in self.names:
            self.names[definition.hash] = name = f"function{len(self.names)}"
            self.result.functions[name] = described = self._described(definition)
            if not definition.is_definition() and not definition.is_default_method():
                reason = f"error: {definition.spelling} is declared, but has no body in these files"
                raise CompileError(reason, described.place)
            self._write(described, definition, Body.define)
        return self.names[definition.hash]

    def shared(self, declaration: Node) -> str:
        """A function that gives a shared array which is declared outside all functions."""
        if declaration.hash not in self.names:
            self.names[declaration.hash] = name = f"function{len(self.names)}"
            self.result.functions[name] = described = self._described(declaration)
            self._write(described, declaration, Body.share)
        return self.names[declaration.hash]

    def symbol(self, declaration: Node) -> Memory:
        own = type_of(declaration.type)
        if declaration.hash not in self.names:
            name, start = python_name(declaration.spelling), self._described(declaration)
            self.names[declaration.hash] = name = f"{name}__again{len(self.names)}"
            self._write(
                start, declaration, lambda body, node: body.start(declared(own, name), node)
            )
            is_global = kind(declaration.semantic_parent) not in nodes.FUNCTIONS
            is_fixed = "const " in declaration.type.spelling  # which the compiler fills by itself
            is_constant = is_fixed or (is_global and not marked(declaration, "DEVICE"))
            is_constant |= marked(declaration, "CONSTANT")
            in_c = nodes.in_c(declaration) if is_global and not is_fixed else ""
            self.result.symbols[name] = Symbol(
                c_name(name), array_shape(own), unit(own).name, is_constant, start, in_c
            )
        return declared(own, self.names[declaration.hash])

    def _described(self, node: Node) -> Function:
        if not nodes.is_cudas(node):
            self.source.require_sound(node)
        name = node.spelling if node.spelling.isidentifier() else "operator"
        place = Place(node.location.file.name, node.extent.start.line, name)
        return Function(place, node.extent.end.line, nodes.is_cudas(node))

    def _write(self, function: Function, node: Node, write: Callable[["Body", Node], None]) -> None:
        in_memory: set[int] = set()
        while True:
            body = Body(self, function, in_memory)
            try:
                write(body, node)
            except (NeedsAddress, Unsupported) as obstacle:
                if isinstance(obstacle, NeedsAddress) and obstacle.owner not in {0, *in_memory}:
                    in_memory.add(obstacle.owner)
                    continue
                place = replace(function.place, line=body.line)
                raise not_modelled(str(obstacle), place) from None
            function.lines = body.opening + body.lines
            return


class Body(Expressions):
    def __init__(self, translator: Translator, function: Function, in_memory: set[int]) -> None:
        super().__init__(function.place.line)
        self._translator, self._function, self._in_memory = translator, function, in_memory
        self._places: dict[int, Lvalue] = {}
        self._in_scope: list[str] = []
        self._continues: list[Callable[[], None]] = []  # how to do that, in each loop and switch
        self._node: Node = None
        # Apart from `lines`, whose end a rehearsal cuts off by position.
        self.opening: list[tuple[str, int]] = []

    def function(self, definition: Node) -> str:
        return self._translator.function(definition)

    def variable(self, declaration: Node) -> Lvalue:
        if declaration.hash in self._places:
            return self._places[declaration.hash]
        own, name = type_of(declaration.type), declaration.spelling
        if name in _REGISTERS and nodes.is_cudas(declaration):
            return Variables(own, [f"cuda.{name}.{axis}" for axis in "xyz"])
        if not marked(declaration, "SHARED"):
            return self._translator.symbol(declaration.get_definition() or declaration)
        fetch = f"{python_name(name)} = {self._translator.shared(declaration)}()"
        self.opening.append((fetch, self._function.place.line))
        return self._places.setdefault(declaration.hash, declared(own, python_name(name)))

    # Functions.

    def define(self, node: Node) -> None:
        self._node, self._function.parameters = node, []
        is_kernel = node == self._translator.source.kernel
        if nodes.takes_this(node):
            own = type_of(node.semantic_parent.type)
            leaves = leaf_names(own if nodes.this_is_copied(node) else Pointer(own), "c_this")
            self._function.parameters += leaves
            self.this = (
                Variables(own, leaves) if nodes.this_is_copied(node) else pointed_at(leaves, own)
            )
        for number, parameter in enumerate(node.get_arguments()):
            name, own = (
                self._name(parameter.spelling or f"unnamed{number}"),
                parameter_type(parameter.type),
            )
            if is_kernel:
                self._translator.result.parameters[c_name(name)] = own
            self._function.parameters += [name] if is_kernel else leaf_names(own, name)
            given = self._unpacked(name, own) if is_kernel else leaf_names(own, name)
            self._bind(parameter, name, own, given)
        if kind(node) == "CONSTRUCTOR":
            self._construct(node)
        for body in (each for each in children(node) if kind(each) == "COMPOUND_STMT"):
            self.statement(body)
        self.line = self._function.last_line
        if kind(node) == "CONSTRUCTOR":
            self._return(None)
        elif (result := parameter_type(node.result_type)) != VOID:  # the end of it is undefined
            self.emit(f"return {', '.join(filled(result, poisoned=True))}")
        else:
            self.emit("return")

    def _unpacked(self, name: str, own: Type) -> Value:
        """A kernel gets an array for a pointer, and a tuple for a struct."""
        if isinstance(own, Scalar):
            return [f"as_{own.name}({name})" if own.is_unsigned else name]
        if isinstance(own, Pointer):
            return [name, "0"]
        return [
            leaf
            for n, each in enumerate(parts(own))
            for leaf in self._unpacked(f"{name}[{n}]", each.type)
        ]

    def _bind(self, declaration: Node, name: str, own: Type, value: Value) -> None:
        """Make a variable with a value. For a reference, that is a pointer."""
        is_fixed = declaration.hash not in _roots(changes(self._node)) | self._in_memory
        if nodes.is_reference(declaration.type):
            self.assign(leaves := leaf_names(own, name), value)
            self._places[declaration.hash] = pointed_at(leaves, type_of(declaration.type))
        elif isinstance(own, Pointer) and value[1] == "0" and is_fixed:
            self.assign([name], value[:1])
            self._places[declaration.hash] = Variables(own, [name, "0"], declaration.hash)
        else:
            is_copied = has_array(own) or declaration.hash in self._in_memory
            value = [self.kept(text, always=True) for text in value] if is_copied else value
            self.store(self._declare(declaration, name, own), value)

    def _construct(self, node: Node) -> None:
        own = type_of(node.semantic_parent.type)
        assert isinstance(own, Struct)
        self.this = self._declare(node, "c_this", own)
        self.clear(self.this)
        inner = children(node)
        listed = {
            each.spelling: inner[n + 1]
            for n, each in enumerate(inner)
            if kind(each) == "MEMBER_REF"
        }
        for member, field in zip(own.fields, node.semantic_parent.type.get_fields(), strict=True):
            if (given := listed.get(member.name, initialiser(field))) is not None:
                self.initialise(self.part(self.this, member), given)

    def _return(self, value: Node | None) -> None:
        if kind(self._node) == "CONSTRUCTOR":
            leaves = self.load(self.this)
        elif value is None or parameter_type(self._node.result_type) == VOID:
            leaves = [] if value is None else self.value(value, VOID)
        else:
            leaves = self.bound(self._node.result_type, value)
        self.emit(f"return {', '.join(leaves)}")

    def share(self, declaration: Node) -> None:
        place = self.allocate(
            type_of(declaration.type), python_name(declaration.spelling), "shared"
        )
        self.emit(f"return {place.array}")

    def start(self, place: Memory, declaration: Node) -> None:
        self._function.parameters = [place.array]
        if (given := initialiser(declaration)) is not None:
            self.initialise(place, given)

    # Declarations.

    def _name(self, spelling: str) -> str:
        """One that hides no variable in scope. Numba shows only what comes before the mark."""
        name = python_name(spelling)
        leaves = (leaf for each in self._places.values() for leaf in getattr(each, "leaves", ()))
        is_part = any(name.startswith(f"{other}_") for other in self._in_scope) and name in leaves
        if is_part or any(f"{other}_".startswith(f"{name}_") for other in self._in_scope):
            name = f"{name}__again{self.fresh()}"
        self._in_scope.append(name)
        return name

    def _declare(self, declaration: Node, name: str, own: Type) -> Lvalue:
        if marked(declaration, "SHARED"):
            place: Lvalue = self.allocate(own, name, "shared")
        elif has_array(own) or declaration.hash in self._in_memory:
            place = self.allocate(own, name)
        else:
            place = Variables(own, leaf_names(own, name), declaration.hash)
            for leaf in place.leaves:
                self.unset.pop(leaf, None)
        return self._places.setdefault(declaration.hash, place)

    def _declaration(self, node: Node) -> None:
        is_static = node.storage_class.name in ("STATIC", "EXTERN") and not marked(node, "SHARED")
        own, given = type_of(node.type), initialiser(node)
        if is_static:
            return
        name = self._name(node.spelling)
        if given is None:
            if isinstance(place := self._declare(node, name, own), Variables):
                self.leave_unset(place)
        elif nodes.is_reference(node.type):
            self._bind(node, name, Pointer(own), self.bound(node.type, given))
        elif kind(bare(given)) == "INIT_LIST_EXPR" or has_array(own):
            self.initialise(self._declare(node, name, own), given)
        elif node.hash in _roots(given.walk_preorder()):  # as in int x = x + 1
            self.leave_unset(place := self._declare(node, name, own))  # type: ignore[arg-type]
            self.initialise(place, given)
        else:
            self._bind(node, name, own, self.value(given, own))

    # Statements.

    @contextmanager
    def _scope(self) -> Iterator[None]:
        length = len(self._in_scope)
        yield
        del self._in_scope[length:]

    def statement(self, node: Node) -> None:
        self.line = node.location.line if kind(node) == "VAR_DECL" else node.extent.start.line
        inner = children(node)
        match kind(node):
            case "COMPOUND_STMT" | "UNEXPOSED_STMT":
                with self._scope():
                    for each in inner:
                        self.statement(each)
            case "DECL_STMT":
                for each in (each for each in inner if kind(each) == "VAR_DECL"):
                    self.statement(each)
            case "VAR_DECL":
                self._declaration(node)
            case "IF_STMT":
                with self._scope():
                    self._if(inner)
            case "FOR_STMT":
                with self._scope():
                    self._for(node)
            case "WHILE_STMT" if len(inner) == 2:
                self._loop(inner[0], inner[1], lambda: None)
            case "DO_STMT":
                self._loop(None, inner[0], lambda: self._leave_unless(inner[1]))
            case "SWITCH_STMT" if len(inner) == 2:
                self._switch(*inner)
            case "BREAK_STMT":
                self.emit("break")
            case "CONTINUE_STMT":
                self._continues[-1]()
            case "RETURN_STMT":
                self._return(inner[0] if inner else None)
            case "NULL_STMT" | "STATIC_ASSERT":
                pass
            case "ASM_STMT" if re.match(
                r'\w+\(""[:)]', "".join(t.spelling for t in node.get_tokens())
            ):
                pass  # an empty one only holds back the compiler
            case "LABEL_STMT":
                self.statement(inner[0])
            case name if name and (node.kind.is_statement()):
                raise Unsupported(_FEATURES.get(name, "this kind of statement"))
            case name if not name or node.kind.is_expression():
                self.discard(node)

    def _if(self, inner: list[Node]) -> None:
        while kind(inner[0]) in ("VAR_DECL", "DECL_STMT"):
            self.statement(inner.pop(0))
        test, branches = self.test(inner[0]), inner[1:]
        if test in ("True", "False"):
            for branch in branches[:1] if test == "True" else branches[1:]:
                self.statement(branch)
            return
        for header, branch in zip((f"if {test}", "else"), branches, strict=False):
            with self.under(header):
                self.statement(branch)

    def _for(self, node: Node) -> None:
        *header, body = children(node)
        start, test, step = header if len(header) == 3 else _header_parts(node, header)
        line = self.line
        if len(header) == 3 and (counted := self._counted(start, test, step, body)):
            self._continues.append(lambda: self.emit("continue"))
            with self.under(counted):
                self.statement(body)
            self._continues.pop()
            return
        if start is not None:
            self.statement(start)

        def advance() -> None:
            self.line = line
            if step is not None:
                self.discard(step)

        self._loop(test, body, advance)

    def _counted(self, start: Node, test: Node, step: Node, body: Node) -> str | None:
        """A `for` over a range, if that means the same. The model can count its rounds."""
        (counter, *others), test, step = children(start) or [start], bare(test), bare(step)
        are_operators = kind(test) == "BINARY_OPERATOR" and kind(step).endswith("OPERATOR")
        if others or kind(counter) != "VAR_DECL" or not are_operators:
            return None
        own, first, (left, limit) = type_of(counter.type), initialiser(counter), operands(test)
        stepped, *amount = operands(step)
        stride = constant_in(amount[0]) if operator(step) == "+=" else int("++" in operator(step))
        are_its = all(
            _roots([each]) == {counter.hash} and variable_in(bare(each)) for each in (left, stepped)
        )
        goes_up = operator(test) in ("<", "<=") and isinstance(stride, int) and stride > 0
        common = type_of(limit.type)
        if not (are_its and goes_up and first is not None and _is_wide(own) and _is_wide(common)):
            return None
        begins_at = constant_in(first)
        if not common.holds(own) and (begins_at is None or begins_at < 0):
            return None
        changed = self._in_memory | _roots(changes(body))
        if counter.hash in changed or not self._is_invariant(limit, {counter.hash, *changed}):
            return None
        begin, end = self.number(first, own), self.number(limit)
        end = plus(end, "1") if operator(test) == "<=" else end
        if common.name == "uint64" and constant_in(limit) is None:  # it may be negative as an int64
            end = f"int64(min(uint64({end}), uint64({2**62})))"
        place = self._declare(counter, self._name(counter.spelling), own)
        assert isinstance(place, Variables)
        return f"for {place.leaves[0]} in range({begin}, {end}, {stride})"

    def _is_invariant(self, node: Node, changed: set[int]) -> bool:
        if constant_in(node) is not None:
            return True
        if variable := variable_in(node):
            place = self.variable(variable)
            is_value = isinstance(place, Variables) and not isinstance(place.type, Pointer)
            return is_value and variable.hash not in changed
        if kind(node) == "CALL_EXPR":
            is_pure = node.spelling in ("min", "max") and nodes.is_cudas(node.referenced)
            return is_pure and all(self._is_invariant(e, changed) for e in node.get_arguments())
        is_plain = not list(changes(node)) and kind(node) != "CXX_THIS_EXPR" and operands(node)
        return bool(is_plain) and all(self._is_invariant(e, changed) for e in operands(node))

    def _loop(self, test: Node | None, body: Node, advance: Callable[[], None]) -> None:
        def go_on() -> None:
            advance()
            self.emit("continue")

        (text,), has_effects = self._rehearsed(
            lambda: ["True" if test is None else self.test(test)]
        )
        self._continues.append(go_on)
        with self.under("while True" if has_effects else f"while {text}"):
            if has_effects:
                self._leave_unless(test)
            self.statement(body)
            advance()
        self._continues.pop()

    def _leave_unless(self, test: Node) -> None:
        self.line = test.extent.start.line
        if (text := self.test(test)) == "False":  # as in do { ... } while (0)
            self.emit("break")
        elif text != "True":
            with self.under(f"if not {text}"):
                self.emit("break")

    def _switch(self, subject: Node, body: Node) -> None:
        """A loop of one round, which `break` leaves. A case runs once any label has matched."""
        value = self.kept(self.number(subject), always=True)
        matched, continues = self.fresh(), self.fresh()
        cases: list[tuple[list[Node], list[Node]]] = [([], [])]
        for each in children(body) if kind(body) == "COMPOUND_STMT" else [body]:
            while kind(each) in _LABELS:
                if cases[-1][1]:
                    cases.append(([], []))
                cases[-1][0].append(each)
                each = children(each)[-1]
            cases[-1][1].append(each)

        def matches(label: Node) -> str:
            if kind(label) == "CASE_STMT":
                return f"{value} == {self.number(children(label)[0], type_of(subject.type))}"
            others = [matches(e) for labels, _ in cases for e in labels if kind(e) == "CASE_STMT"]
            return f"not ({' or '.join(others) or False})"

        def go_on() -> None:
            self.emit(f"{continues} = True")
            self.emit("break")

        self.emit(f"{matched} = {continues} = False")
        self._continues.append(go_on)
        with self.under(f"for {self.fresh()} in range(1)"), self._scope():
            for labels, statements in cases:
                with self.under(f"if {' or '.join([matched, *map(matches, labels)])}"):
                    self.emit(f"{matched} = True")
                    for each in statements:
                        self.statement(each)
        self._continues.pop()
        if any(kind(each) == "CONTINUE_STMT" for each in body.walk_preorder()) and self._continues:
            with self.under(f"if {continues}"):
                self._continues[-1]()


def _is_wide(own: Type) -> TypeGuard[Scalar]:
    return isinstance(own, Scalar) and own.is_integer and own.size >= 4


def _roots(expressions: Iterable[Node]) -> set[int]:
    """The variables that these are, or are parts of. Either side of a ?: may be meant."""
    roots = set()
    for node in map(bare, expressions):
        is_target = kind(node) == "UNARY_OPERATOR" and operator(node) == "*"
        if variable := variable_in(node):
            roots.add(variable.hash)
        elif not is_target and kind(node) != "ARRAY_SUBSCRIPT_EXPR":
            roots |= _roots(operands(node))
    return roots


def _header_parts(loop: Node, given: list[Node]) -> list[Node | None]:
    """Clang lists only the parts of a `for` that are there. The semicolons tell which they are."""
    marks = [token.extent.start.offset for token in loop.get_tokens() if token.spelling == ";"][:2]
    places = [sum(mark < each.extent.start.offset for mark in marks) for each in given]
    if (
        len(set(places)) < len(given)
        or next(loop.get_tokens()).extent.start.offset != loop.extent.start.offset
    ):
        raise Unsupported("a for loop in a macro, with a part of its header left out")
    return [given[places.index(n)] if n in places else None for n in range(3)]


def main() -> None:
    sys.setrecursionlimit(5000)
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # a grader has set a lower limit
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    try:
        answer: Translation | Exception = Translator(pickle.load(sys.stdin.buffer)).result
    except (TilingError, ValueError) as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
