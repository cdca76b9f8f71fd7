"""Running Clang, which the ziglang package brings, and keeping what it gives on disk."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from tiling.errors import BackendError, CompileError, NotModelledError
from tiling.io.files import replace_file
from tiling.source import Place

NO_CLANG = (
    'CUDA C needs Clang. Run pip install ".[c]" in your clone of the kit, or else '
    "pip install ziglang==0.15.2."
)
MOST_SECONDS = 30
INCLUDE = Path(__file__).with_name("include")
_MOST_CACHED = 500

# The host is Linux on every machine, so that a source means the same everywhere.
_FLAGS = (
    *("-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_75", "-target", "x86_64-linux-gnu"),
    *("-nocudainc", "-nocudalib", "-nostdinc", "--cuda-path=none", "-std=c++17", "-fsigned-char"),
    *("-Xclang", "-target-sdk-version=12.0", "-Xclang", "-fno-cuda-host-device-constexpr"),
    *("-O0", "-g", "-fstandalone-debug", "-fdebug-compilation-dir=.", "-fno-discard-value-names"),
    *("-ffp-contract=off", "-fno-strict-return", "-fno-threadsafe-statics", "-S", "-emit-llvm"),
    "-fno-strict-float-cast-overflow",  # a GPU gives the nearest int, also of a constant
    *("-w", "-Wno-c++11-narrowing", "-Wno-register", "-Wno-reserved-user-defined-literal"),
    *("-ferror-limit=0", "-fno-caret-diagnostics", "-fno-spell-checking"),
)
# What `zig c++` passes, for its libc++ and glibc.
_SYSTEM_FOLDERS = (
    *("libcxx/include", "libcxxabi/include", "include", "libc/include/x86-linux-gnu"),
    *(f"libc/include/{each}" for each in ("generic-glibc", "x86-linux-any", "any-linux-any")),
)
_LIBRARY_SETTINGS = (
    *("ABI_NAMESPACE=__1", "ABI_VERSION=1", "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE"),
    *("HAS_MUSL_LIBC=0", "HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0", "PSTL_BACKEND_SERIAL"),
    *("HAS_FILESYSTEM", "HAS_LOCALIZATION", "HAS_MONOTONIC_CLOCK", "HAS_RANDOM_DEVICE"),
    *("HAS_TERMINAL", "HAS_THREADS", "HAS_UNICODE", "HAS_WIDE_CHARACTERS"),
)
_DIAGNOSTIC = re.compile(r"(?m)^(.+?):(\d+):\d+: (?:fatal )?(error|note): (.*)$")


class Diagnostic(NamedTuple):
    """An error, at the first line of the learner's that it or its notes name."""

    file: str
    line: int
    message: str
    notes: tuple[str, ...] = ()


def zig_folder() -> Path:
    if not (spec := find_spec("ziglang")) or not spec.origin:
        raise BackendError(NO_CLANG)
    return Path(spec.origin).parent


def system_folders() -> list[Path]:
    return [INCLUDE, *(zig_folder() / "lib" / each for each in _SYSTEM_FOLDERS)]


def compile_texts(texts: Mapping[str, str], macros: Sequence[str]) -> str | list[Diagnostic]:
    """LLVM's code for the device, or the errors. The first of the files includes the others."""
    flags = [*_FLAGS, *(f"-D{each}" for each in macros)]
    facts = [*texts.items(), flags, _toolchain_digest()]
    name = hashlib.sha256(ascii(facts).encode()).hexdigest()
    stored = user_cache_path("tiling", appauthor=False) / "clang" / name
    try:
        succeeded, output = json.loads(stored.read_bytes())
    except (OSError, ValueError):
        succeeded, output = _run(texts, flags)
        with suppress(OSError):  # then it is compiled again next time
            _store(stored, json.dumps([succeeded, output]))
    return str(output) if succeeded else _diagnostics(output, texts)


@cache
def _toolchain_digest() -> str:
    headers = b"".join(path.read_bytes() for path in sorted(INCLUDE.rglob("*.h")))
    version = (zig_folder() / "lib/libcxx/include/__config").read_bytes()
    return hashlib.sha256(headers + version + Path(__file__).read_bytes()).hexdigest()


def _store(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, text.encode())
    if len(entries := list(path.parent.iterdir())) > _MOST_CACHED:
        for each in sorted(entries, key=os.path.getmtime)[: _MOST_CACHED // 2]:
            each.unlink()


def _run(texts: Mapping[str, str], flags: list[str]) -> tuple[bool, str]:
    """In a process of its own, since Clang could crash, or be kept busy for ever."""
    main, copies = next(iter(texts)), {name: f"tiling_{n}.cu" for n, name in enumerate(texts)}
    command = [str(zig_folder() / "zig"), "clang", *flags, "-D__GLIBC_MINOR__=31"]
    command += [f"-D_LIBCPP_{each}" for each in _LIBRARY_SETTINGS]
    command += [f"-isystem{each}" for each in system_folders()]
    command += [f"-idirafter{Path(main).parent}", f"-iquote{Path(main).parent}"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            Path(folder, copies[name]).write_bytes(_as_copy(name, text, copies))
        command += ["-include", "cuda_runtime.h", str(Path(folder, copies[main])), "-o", "-"]
        try:
            done = subprocess.run(command, capture_output=True, timeout=MOST_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            raise CompileError(
                f"Clang was still reading it after {MOST_SECONDS} s. Look for a macro or template "
                "that grows without end.",
                Place(main, 1, ""),
            ) from None
    said = done.stderr.decode(errors="replace")
    if done.returncode and not _DIAGNOSTIC.search(said):
        raise NotModelledError(f"Clang failed on {main}: {said.strip()[:300]}\nSimplify the code.")
    return (False, said) if done.returncode else (True, done.stdout.decode(errors="replace"))


def _as_copy(name: str, text: str, copies: Mapping[str, str]) -> bytes:
    """It includes the other copies, and its lines keep their file's name."""
    text = re.sub(r'#include "(.+)"', lambda m: f'#include "{copies.get(m[1], m[1])}"', text)
    return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}\n".encode(errors="replace")


def _diagnostics(said: str, texts: Mapping[str, str]) -> list[Diagnostic]:
    groups: list[list[re.Match[str]]] = []
    for found in _DIAGNOSTIC.finditer(said.replace("\r", "")):
        if found[3] == "error":
            groups.append([])
        if groups:
            groups[-1].append(found)
    errors = []
    for group in groups:
        own = ((each[1], int(each[2])) for each in group if each[1] in texts)
        file, line = next(own, (next(iter(texts)), 1))
        errors.append(Diagnostic(file, line, group[0][4], tuple(each[4] for each in group[1:])))
    return errors
