"""From a source as the learner has it, to Clang's code for one of its kernels.

A whole program will do. A declaration is passed over only if it needs what the kit lacks: a header
that is not there, or a part of CUDA. Any other error, anywhere, is the learner's.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tiling.emulator.clang import compiler
from tiling.emulator.clang.compiler import Diagnostic
from tiling.emulator.clang.debug_info import DebugInfo
from tiling.emulator.clang.llvm_ir import Global, Module
from tiling.errors import CompileError, not_modelled
from tiling.io import c_text
from tiling.io.c_text import Declaration, Token, declarations_in, edited, spelt
from tiling.io.files import decode
from tiling.source import Place, keep_source

_ENTRY = "tiling_entry"  # a variable of ours, which names the kernel and so instantiates it
_MOST_ROUNDS, _MOST_HEADERS = 8, 500
# These add nothing to what every source has.
_IMPLIED = (
    *("cuda.h", "cuda_runtime_api.h", "device_launch_parameters.h", "device_functions.h"),
    *("vector_types.h", "vector_functions.h", "driver_types.h", "cooperative_groups/reduce.h"),
)
# Names that a GPU's compiler knows, and the kit's headers do not.
_CUDAS = re.compile(
    r"nvcuda|wmma|cub|thrust|cuda\w*|cu(rand|fft|blas)\w*|CU\w\w+|texture|(tex|surf)[123]D\w*"
    r"|coalesced_\w+|memcpy_async|cooperative_groups|cu\w*Complex|_*(nv_)?(half|bfloat16)\w+"
    r"|__(?!sync|shfl|threadfence|half\b|threadIdx|blockIdx|blockDim|gridDim)[a-z]\w+[^_]"
)
_LACKING_MATHS = re.compile(r"(remquo|nan|scalbln|[jy]n|rhypot|r?norm([34]d)?|cyl_bessel_i[01])f?")
_UNKNOWN_NAME = ("undeclared", "unknown type", "no member", "no template", "no type", "incomplete")
_WHOLE_NUMBERS = {"int", "uint", "unsigned", "long", "size_t", "bool", "auto"}


class Request(NamedTuple):
    file: str
    text: str
    name: str | None  # of the kernel, perhaps with a template's arguments
    defines: tuple[tuple[str, str], ...] = ()
    is_draft: bool = False  # a repair that is being tried, whose lines nobody should see


@dataclass(frozen=True)
class Compiled:
    module: Module
    debug: DebugInfo
    kernel: Global
    name: str  # in full, with a template's arguments
    written: dict[str, str]  # each file, as the learner has it
    texts: dict[str, str]  # as Clang read it
    macros: list[str]  # as NAME=VALUE
    passed_over: list[tuple[Declaration, Diagnostic]]


def compile_request(request: Request) -> Compiled:
    return _Compilation(request).compiled()


def compile_functions(file: str, text: str, name: str) -> Compiled:
    """For a device function that a Numba kernel calls."""
    return _Compilation(Request(file, text, name)).with_entry(name, {})


def error_for(diagnostic: Diagnostic, function: str, missing: Sequence[str] = ()) -> Exception:
    place, message = Place(diagnostic.file, diagnostic.line, function), diagnostic.message
    if lacking := re.search("the emulator does not model (.*)", message):
        return not_modelled(lacking[1], place)
    if message.startswith("reference to __global__ function"):
        return not_modelled("launches from a kernel", place)
    if (names := _quoted(diagnostic)) and _LACKING_MATHS.fullmatch(names[0]):
        return not_modelled(f"`{names[0]}`", place)
    if _is_about_a_name(diagnostic) and (name := _cudas_name(diagnostic)):
        return not_modelled(f"`{name}`", place)
    if missing and _is_about_a_name(diagnostic):
        message += f"\nThese headers were not found, and may declare it: {', '.join(missing)}."
    if hosts := next((each for each in diagnostic.notes if "__host__ function" in each), ""):
        message += f" ({hosts.partition(': ')[2] or hosts})"
    return CompileError(f"error: {message}", place)


def _quoted(diagnostic: Diagnostic) -> list[str]:
    return re.findall(r"\w+", " ".join(re.findall("'([^']*)'", diagnostic.message)))


def _cudas_name(diagnostic: Diagnostic) -> str:
    names = _quoted(diagnostic)
    return names[0] if any(map(_CUDAS.fullmatch, names)) else ""


def _is_about_a_name(diagnostic: Diagnostic) -> bool:
    return any(each in diagnostic.message for each in _UNKNOWN_NAME)


class _Compilation:
    def __init__(self, request: Request) -> None:
        self._request, self._missing = request, list[str]()
        self._written, self._texts = dict[str, str](), dict[str, str]()
        self._read(request.file, request.text)
        self._passed_over: list[tuple[str, Declaration, Diagnostic]] = []
        self._wanted = ""  # the kernel's own name
        for name, text in () if request.is_draft else self._written.items():
            keep_source(name, text)

    def _read(self, file: str, text: str) -> None:
        """With the learner's headers, and without the lines that include one that is not there."""
        self._written[file] = self._texts[file] = text
        edits = [*_respellings(c_text.tokens_of(text)), *_kernel_macros_expanded(text)]
        for token, words in c_text.directives(text, "include"):
            name = "".join(words).strip('"<>')
            folders = (Path(each).parent for each in (file, self._request.file))
            own = next((each / name for each in folders if (each / name).is_file()), None)
            if own and len(self._written) < _MOST_HEADERS:
                path = os.path.abspath(own)  # noqa: PTH100  which also takes out each ".."
                edits.append((token.start, token.end, f'#include "{path}"'))
                if path not in self._written:
                    self._read(path, c_text.with_unix_lines(decode(own.read_bytes())))
            elif not any((each / name).is_file() for each in compiler.system_folders()):
                edits.append((token.start, token.end, ""))
                if name not in _IMPLIED:
                    self._missing.append(name)
        self._texts[file] = edited(text, edits)

    def compiled(self) -> Compiled:
        wanted, bracket, given = (self._request.name or "").partition("<")
        defines, declaration = dict(self._request.defines), self._find(wanted.strip())
        if isinstance(declaration, str):
            return self.with_entry(declaration, defines)
        name, self._wanted = declaration.full_name, declaration.name
        if (parameters := declaration.template_parameters) is None:
            return self._plain_kernel(name, defines)
        own = {each: defines.pop(each) for each in map(_name_of, parameters) if each in defines}
        values = _arguments_in(f"<{given}") if bracket else []
        if not bracket and len(own) < len(parameters):
            values = self._launched_with(declaration, defines)
        for number, parameter in enumerate(parameters):
            values[number : number + 1] = _argument(parameter, own, values[number : number + 1])
            if len(values) <= number and "." not in (each.text for each in parameter):
                names = ", ".join(map(_name_of, parameters))
                raise ValueError(f"{name} is a template. Give its arguments: {name}<{names}>.")
        return self.with_entry(f"{name}<{', '.join(values)}>", defines)

    def _find(self, wanted: str) -> Declaration | str:
        """The kernel's declaration, or its name if a macro writes it."""
        file, every = self._request.file, [each for _, each in self._declarations()]
        kernels = {each.full_name: each for each in every[::-1] if each.is_kernel}
        found = [each for name, each in kernels.items() if wanted in ("", name, each.name)]
        if len(found) == 1:
            return found[0]
        module = self._module(dict(self._request.defines))[0]  # an #if may leave some out
        debug = DebugInfo(module)
        made = [debug.place(each.debug).function for each in module.kernels]
        made += [each.name for _, each, _ in self._passed_over if each.is_kernel]
        names = [n for n, e in kernels.items() if e.name in made or e.template_parameters][::-1]
        names += [each for each in made if all(each != k.name for k in kernels.values())]
        if len(chosen := [n for n in names if wanted in ("", n, n.rpartition("::")[2])]) == 1:
            return kernels.get(chosen[0], chosen[0])
        if names:
            raise ValueError(f"Name one of the kernels in {file}: {', '.join(names)}.")
        for each in (each for each in every if "__global__" in each.words):
            raise CompileError(f"error: {each.name} has no body", Place(file, each.lines[0], ""))
        raise ValueError(f"{file} has no __global__ function, so it has no kernel.")

    def _launched_with(self, kernel: Declaration, defines: dict[str, str]) -> list[str]:
        """The arguments of a template's first launch. Clang works out any constants in them."""
        module = self._module(defines)[0]
        debug = DebugInfo(module)
        for name in (debug.node(each.debug)["name"] for each in module.kernels):
            if name.partition("<")[0] == kernel.name:
                return _arguments_in(name.removeprefix(kernel.name))
        for tokens in map(c_text.tokens_of, self._written.values()):  # where that was passed over
            for at, (name, bracket) in enumerate(pairwise(tokens), 1):
                if (name.text, bracket.text) == (kernel.name, "<"):
                    return [_folded(each, tokens[:at]) for each in c_text.listed(tokens, at)]
        return []

    def _plain_kernel(self, name: str, defines: Mapping[str, str]) -> Compiled:
        """Clang compiles all that are no templates, so the kernels of a file share one run."""
        module, texts, macros = self._module(defines)
        debug = DebugInfo(module)
        found = [each for each in module.kernels if debug.qualified_name(each.debug) == name]
        if len(found) > 1:
            raise ValueError(f"{len(found)} kernels are called {name}. Give each its own name.")
        if not found:
            return self.with_entry(name, defines)  # for its error
        return Compiled(module, debug, found[0], name, self._written, texts, macros, self._omitted)

    def with_entry(self, name: str, defines: Mapping[str, str]) -> Compiled:
        module, texts, macros = self._module(defines, f"__device__ auto {_ENTRY} = &{name};")
        kernel, debug = module.symbol(_ENTRY).initial, DebugInfo(module)
        if module.function(kernel) is None:
            raise CompileError(f"error: {name} has no body", Place(self._request.file, 1, ""))
        return Compiled(module, debug, kernel, name, self._written, texts, macros, self._omitted)

    @property
    def _omitted(self) -> list[tuple[Declaration, Diagnostic]]:
        return [(each, error) for _, each, error in self._passed_over]

    def _module(
        self, defines: Mapping[str, str], ending: str = ""
    ) -> tuple[Module, dict[str, str], list[str]]:
        main, rounds = self._request.file, 0
        while True:
            texts, macros = self._defined(defines)
            found = compiler.compile_texts(texts | {main: f"{texts[main]}\n\n{ending}"}, macros)
            if isinstance(found, str):
                return Module(found), texts, macros
            self._pass_over(found, is_last=(rounds := rounds + 1) == _MOST_ROUNDS)

    def _defined(self, defines: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """The texts with these values in the place of their own, and the macros for the rest."""
        words = {each for text in self._written.values() for each in re.findall(r"\w+", text)}
        if unknown := [each for each in defines if each not in words]:
            file = self._request.file
            raise ValueError(f"{file} has no {unknown[0]} to set. Check its spelling.")
        texts, macros = {}, dict(defines)
        for file, text in self._texts.items():
            found = c_text.directives(text, "define")
            edits = [(token.start, token.end, "") for token, w in found if w and w[0] in defines]
            for name, start, end in _constants(c_text.tokens_of(text)):
                if name in defines:
                    edits.append((start, end, defines[name]))
                    macros.pop(name, None)
            texts[file] = edited(text, edits)
        return texts, [f"{name}={value}" for name, value in macros.items()]

    def _declarations(self) -> Iterator[tuple[str, Declaration]]:
        return ((f, each) for f, text in self._texts.items() for each in declarations_in(text))

    def _pass_over(self, errors: list[Diagnostic], is_last: bool) -> None:
        """Take out each declaration that fails for what the kit lacks, or else raise its error."""
        firsts: dict[int, tuple[str, Declaration, Diagnostic]] = {}
        for error in errors:
            text = self._texts[error.file]
            homes = [each for each in declarations_in(text) if error.line in each.lines]
            home = next((each for each in homes if each.name == self._wanted), None)
            if (home := home or next(iter(homes), None)) is None:
                if firsts:  # our own line fails too, once its kernel has
                    continue
                raise self._error(error, self._wanted)
            if id(home) not in firsts:
                gone = {each.name for _, each, _ in (*self._passed_over, *firsts.values())}
                is_ours = bool(_cudas_name(error))
                is_ours |= not gone.isdisjoint([*_quoted(error), *home.words])
                is_ours |= bool(self._missing) and _is_about_a_name(error)
                is_wanted = home.name == self._wanted and home.is_kernel
                if is_last or is_wanted or not is_ours or c_text.excess_of_braces(text):
                    self._passed_over += firsts.values()
                    raise self._error(error, home.name if home.is_function else "")
                firsts[id(home)] = error.file, home, error
        self._passed_over += firsts.values()
        for file, text in self._texts.items():
            gone_here = (each for where, each, _ in firsts.values() if where == file)
            self._texts[file] = c_text.without(text, gone_here)

    def _error(self, error: Diagnostic, function: str) -> Exception:
        """For a name that was passed over, the error that it was passed over for."""
        for _, each, cause in self._passed_over[::-1]:
            if each.name and each.name in _quoted(error):
                error, function = cause, each.name
        line = min(error.line, self._written[error.file].count("\n") + 1)
        if excess := c_text.excess_of_braces(self._written[error.file]):
            more, fewer = "{}" if excess > 0 else "}{"
            note = f"The file has more `{more}` than `{fewer}`, which may be the cause."
            error = error._replace(message=f"{error.message}\n{note}")
        return error_for(error._replace(line=line), function, self._missing)


def _respellings(tokens: Sequence[Token]) -> Iterator[tuple[int, int, str]]:
    """What nvcc takes and Clang does not: `k << <1, 2 >> > (x)`, and `extern "C"__global__`."""
    texts, is_in_launch = [each.text for each in tokens], False
    for at, token in enumerate(tokens[:-2]):
        if texts[at : at + 3] == ["<"] * 3 and texts[at - 1] != "operator":
            is_in_launch = True
            yield token.start, tokens[at + 2].end, "<<<"
        elif is_in_launch and texts[at : at + 4] == [">", ">", ">", "("]:
            is_in_launch = False
            yield token.start, tokens[at + 2].end, ">>>"
        elif token.text == '"C"' and tokens[at + 1].start == token.end:
            yield token.end, token.end, " "


def _kernel_macros_expanded(text: str) -> Iterator[tuple[int, int, str]]:
    """After `#define KERNEL template <class T> __global__ void`, a kernel looks like any other."""
    bodies = {}
    for token, words in c_text.directives(text, "define"):
        _, *rest = c_text.tokens_of(token.text.partition("#")[2])
        if "__global__" in words[1:] and words[1] != "(":
            bodies[words[0]] = " ".join(each.text for each in rest[1:] if each.text != "\\")
    uses = (each for each in c_text.tokens_of(text) if each.text in bodies)
    return ((each.start, each.end, bodies[each.text]) for each in uses)


def _name_of(parameter: Sequence[Token]) -> str:
    texts = [each.text for each in parameter]
    return texts[[*texts, "="].index("=") - 1]


def _arguments_in(text: str) -> list[str]:
    return list(map(spelt, c_text.listed(c_text.tokens_of(text), 0)))


def _argument(parameter: Sequence[Token], own: Mapping[str, str], given: list[str]) -> list[str]:
    """What a define says, or else what was given, or else the default. Nothing, if none does."""
    texts, name = [each.text for each in parameter], _name_of(parameter)
    if name in own:  # a number may stand for a value of an enum
        is_cast = own[name].isdigit() and _WHOLE_NUMBERS.isdisjoint(texts)
        cast = f"({spelt(parameter[: texts.index(name)])})" if is_cast else ""
        return [cast + own[name]]
    return given or ([spelt(parameter[texts.index("=") + 1 :])] if "=" in texts else [])


def _constants(tokens: Sequence[Token]) -> Iterator[tuple[str, int, int]]:
    """The name of each that is declared const, and where its value starts and ends."""
    is_constant = False
    for at, token in enumerate(tokens[:-1]):
        if token.text in ("const", "constexpr", ";", "{", "}", ")", "<"):
            is_constant = token.text.startswith("const") and tokens[at - 1].text not in "<,("
        elif is_constant and token.text == "=":
            end = at + 1
            while end < len(tokens) - 1 and tokens[end].text not in (",", ";"):
                end = c_text.closing(tokens, end) + 1 if tokens[end].text in "([{" else end + 1
            yield tokens[at - 1].text, tokens[at + 1].start, tokens[end - 1].end


def _folded(argument: Sequence[Token], before: Sequence[Token]) -> str:
    """With the value of the nearest constant above it, which may be a function's own."""
    spans = {name: (start, end) for name, start, end in _constants(before)}
    if len(argument) > 1 or argument[0].text not in spans:
        return spelt(argument)
    start, end = spans[argument[0].text]
    return f"({spelt([each for each in before if start <= each.start < end])})"
