"""The C itself, for a GPU: NVRTC compiles it, and the driver launches it."""

import ctypes
import re
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numba.cuda
import numpy as np

from tiling.cuda_c.c_types import Pointer, Scalar, Type, parts
from tiling.cuda_c.translation import Translation
from tiling.device import launching
from tiling.device.emulated.execution import is_on_gpu
from tiling.device.launching import like_on_host
from tiling.errors import BackendError, CompileError
from tiling.launches import Launch, leaves
from tiling.nvidia.toolchain import CompiledKernel, ComputeCapability, assembled, require_toolchain
from tiling.regions import Region
from tiling.source import Place

_STANDARD = Path(__file__).with_name("standard.cuh")
# Of the headers that were not there for Clang, these are NVIDIA's own.
_NVIDIAS = ("cooperative_groups", "cuda_fp16", "cuda_bf16")


class OnGpu:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._translation: Translation = kernel.translation
        self._lowered: dict[str, bytes] = {}  # each name as the compiler has it
        self.compile = cache(self._compile)

    def _compile(self, compute_capability: ComputeCapability) -> CompiledKernel:
        require_toolchain()
        from cuda.bindings import nvrtc

        translation, file = self._translation, self._kernel.request.file
        code = {
            name: f'#line 1 "{Path(name).name}"\n{text}'
            for name, text in translation.device_code.items()
        }
        headers = {
            name.encode(): code.get(found, "").encode()
            for name, found in translation.includes.items()
            if found or not name.startswith(_NVIDIAS)
        }
        source = f"{_STANDARD.read_text()}\n{code[file]}".encode()
        program = _checked(
            nvrtc.nvrtcCreateProgram(
                source, b"kernel.cu", len(headers), [*headers.values()], [*headers]
            )
        )

        def read(what: str) -> bytes:
            buffer = b" " * _checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program))
            _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
            return buffer

        names = [
            translation.name,
            *(each.in_c for each in translation.symbols.values() if each.in_c),
        ]
        flags = ["-arch=sm_{}{}".format(*compute_capability), "-std=c++17", "-default-device", "-w"]
        flags += [
            "-Xptxas=-v",
            "-no-cache",
            *(f"-D{each}" for each in translation.macros),
            *_include_paths(),
        ]
        try:
            for name in names:
                _checked(nvrtc.nvrtcAddNameExpression(program, f"&{name}".encode()))
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [*map(str.encode, flags)])
            log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                line = re.search(rf"{re.escape(Path(file).name)}\((\d+)\): error", log)
                place = Place(file, int(line[1]) if line else 1, self._kernel.py_func.__name__)
                raise CompileError(f"NVRTC says: {log.strip()[:1000]}", place)
            for name in names:
                self._lowered[name] = _checked(
                    nvrtc.nvrtcGetLoweredName(program, f"&{name}".encode())
                )
            return assembled(compute_capability, log, read("PTX"), read("CUBIN"))
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    @cached_property
    def _function(self) -> Any:
        from cuda.bindings import driver

        cubin = self.compile(tuple(numba.cuda.current_context().device.compute_capability)).cubin
        module = _checked(driver.cuModuleLoadData(cubin))
        for name, cells in self._kernel.symbols.items():
            if in_c := self._translation.symbols[name].in_c:
                address = _checked(driver.cuModuleGetGlobal(module, self._lowered[in_c]))
                _checked(driver.cuMemcpyHtoD(address, cells.ctypes.data, cells.nbytes))
        return _checked(driver.cuModuleGetFunction(module, self._lowered[self._translation.name]))

    def launch(self, launch: Launch, stream: Any) -> None:
        """Its arrays are all on the GPU."""
        from cuda.bindings import driver

        self._kernel.argument_types(launch.with_args(like_on_host).args)
        if any(
            is_on_gpu(arg) and not _is_contiguous(Region.of(arg)) for arg in leaves(launch.args)
        ):
            raise TypeError(f"{launch.name} takes pointers, but is given an array with gaps.")
        function, shape = self._function, launch.shape
        packed = [
            ctypes.create_string_buffer(_bytes_of(own, arg))
            for own, arg in zip(self._translation.parameters.values(), launch.args, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(packed))(*map(ctypes.addressof, packed))
        handle = int(getattr(stream.handle, "value", stream.handle) or 0) if stream else 0
        widths = (*shape.grid, *shape.block, shape.shared_bytes)
        given = function, *widths, handle, ctypes.addressof(pointers)
        lines = (text for each in self._translation.functions.values() for text, _ in each.lines)
        start = partial(driver.cuLaunchKernel, *given, 0)
        if any("this_grid" in text for text in lines):
            start = partial(driver.cuLaunchCooperativeKernel, *given)
        launching.drive(launch, stream, lambda: _checked(start()))


def _is_contiguous(region: Region) -> bool:
    return (region.start, region.end - region.start) == (region.address, region.nbytes)


def _bytes_of(own: Type, arg: Any) -> bytes:
    if isinstance(own, Pointer):
        return np.uint64(Region.of(arg).address).tobytes()
    if isinstance(own, Scalar):
        return bytes(np.array(arg, own.name.rstrip("_")).tobytes())
    whole = bytearray(own.size)
    for member, item in zip(parts(own), arg, strict=True):
        whole[member.offset : member.offset + member.type.size] = _bytes_of(member.type, item)
    return bytes(whole)


def _include_paths() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    folders = (find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc"))
    return [f"-I{folder}" for folder in folders if folder]


def _checked(answer: tuple[Any, ...]) -> Any:
    """NVIDIA's bindings give a status, and then any results."""
    if answer[0]:
        raise BackendError(f"NVIDIA's libraries report {answer[0]!r}.")
    return answer[1] if len(answer) > 1 else None
