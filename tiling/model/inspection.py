"""`tiling.inspect`: what NVIDIA's compiler makes of a kernel."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tiling.emulator.program import parameter_names, python_function
from tiling.geometry import Widths
from tiling.kernels import find_kernel
from tiling.kernels.description import read_dtype
from tiling.model import signatures
from tiling.model.gpus import GPU, find_gpu
from tiling.model.sass import main_loop, purpose
from tiling.model.toolchain import CompiledKernel, compile_kernel, find_disassembler


@dataclass(frozen=True, repr=False)
class Inspection(CompiledKernel):
    """A compiler's report. Print it, or its `ptx` or `sass`."""

    name: str
    gpu: GPU
    arguments: Mapping[str, str]  # the type of each parameter

    @cached_property
    def instruction_mix(self) -> dict[str, int]:
        """How often each opcode stands in the main loop, commonest first. Empty with no loop."""
        return dict(Counter(step.opcode for step in main_loop(self.sass)).most_common())

    @property
    def ffma_share(self) -> float:
        """The share of the main loop's instructions that are float32 multiply-adds."""
        return self.instruction_mix.get("FFMA", 0) / (sum(self.instruction_mix.values()) or 1)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {kind}" for name, kind in self.arguments.items())
        target = "sm_{}{}".format(*self.compute_capability)
        return "\n".join(
            [
                f"{self.name}({parameters})",
                f"Compiled for the {self.gpu.name} ({target}). Counted from the compiler's output; "
                "nothing was run.",
                "",
                f"Registers      {self.registers} per thread",
                f"Spills         {self.spill_store_bytes} bytes stored, "
                f"{self.spill_load_bytes} loaded",
                f"Local memory   {self.local_bytes} bytes per thread",
                f"Shared memory  {self.shared_bytes} bytes per block, static",
                *self._loop_lines(),
            ]
        )

    def _loop_lines(self) -> list[str]:
        if find_disassembler() is None:
            return ["Main loop      needs nvdisasm: run `pip install nvidia-cuda-nvdisasm`"]
        total = sum(self.instruction_mix.values())
        if not total:
            return ["Main loop      none: the kernel has no loop, or all were unrolled"]
        groups: dict[str, Counter[str]] = {}
        for opcode, count in self.instruction_mix.items():
            groups.setdefault(purpose(opcode), Counter())[opcode] = count
        lines = [f"Main loop      {total} instructions, {self.ffma_share:.0%} of them FFMA", ""]
        for name, counts in sorted(groups.items(), key=lambda group: -group[1].total()):
            opcodes = ", ".join(f"{opcode} {count}" for opcode, count in counts.items())
            lines.append(f"  {counts.total() / total:4.0%}  {name:<22}{opcodes}")
        return lines


def inspect(
    kernel: Any,
    *args: Any,
    gpu: str | GPU = "T4",
    dtype: DTypeLike = "float32",
    block: Widths | None = None,
    tile: Widths | None = None,
) -> Inspection:
    """Compile a kernel for a GPU, which need not be present. Needs the cu12 or cu13 extra.

    `kernel` is a name from KERNELS, with its `block` and `tile`, or any @cuda.jit kernel.
    For the latter, `args` are example arguments or their types, as in "float32[:, ::1], int64".
    Without them, a parameter that is indexed is an array of `dtype`, and the others are int64.
    """
    gpu, dtype = find_gpu(gpu), read_dtype(dtype)
    if isinstance(kernel, str):
        if args:
            raise ValueError(f"The {kernel!r} kernel makes its own arguments. Give only a dtype.")
        matrix = np.empty((2, 2), dtype)
        setup = find_kernel(kernel).configure(matrix.shape, dtype, block, tile)
        kernel, args = setup.kernel, setup.args(matrix, matrix, matrix)
    elif block is not None or tile is not None:
        raise ValueError(
            "block and tile build one of the kit's kernels. Yours compiles the same for every "
            "launch, so leave them out."
        )
    name = python_function(kernel).__name__
    kinds = signatures.argument_types(kernel, args, dtype)
    arguments = dict(zip(parameter_names(kernel, kinds), map(signatures.spell, kinds), strict=True))
    code = compile_kernel(kernel, kinds, gpu.compute_capability)
    return Inspection(**vars(code), name=name, gpu=gpu, arguments=arguments)
