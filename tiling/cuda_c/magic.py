"""`%%cuda`: a notebook's cell of CUDA C."""

from contextlib import suppress
from typing import Any


def register(shell: Any) -> None:
    def cuda(line: str, cell: str) -> None:
        """Define each __global__ function of this cell, under its own name."""
        from tiling.io.c_text import kernels_in

        if not (names := kernels_in(cell)):
            raise ValueError("The cell has no __global__ function. Host code is not run.")
        shell.user_ns.update({name: kernel_in(f"\n{cell}", name) for name in names})

    if not shell.find_cell_magic("cuda"):  # another package's is left alone
        shell.register_magic_function(cuda, "cell")


def kernel_in(text: str, name: str) -> Any:
    """A template may wait for `with_values` to give it its arguments."""
    from tiling.cuda_c.kernel import CKernel
    from tiling.emulator.clang.source import label_of

    kernel = CKernel(label_of(text), text, name, {}, {})
    with suppress(ValueError):
        kernel.source.unit  # noqa: B018  so that its errors come now
    return kernel
