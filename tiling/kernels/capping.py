"""Keeping a large block within a multiprocessor's registers.

The compiler does not know the block, so it may give a thread so many registers that a legal block
fails to launch, with "too many resources requested". A cap makes it spill instead.
"""

from functools import cache
from typing import Any

from numba import config, cuda

REGISTERS_PER_BLOCK = 65536
MAX_REGISTERS_PER_THREAD = 255


def fit_block(kernel: Any, n_threads: int, registers_needed: int) -> Any:
    """`kernel`, or a capped twin if `n_threads` threads cannot each have `registers_needed`."""
    # Registers are dealt out to four warps at a time, and to a thread in eights.
    threads_dealt = (n_threads + 127) // 128 * 128
    share = REGISTERS_PER_BLOCK // threads_dealt // 8 * 8
    if share >= registers_needed or config.ENABLE_CUDASIM:  # the simulator rejects a cap
        return kernel
    return _capped(kernel, share)


@cache
def _capped(kernel: Any, max_registers: int) -> Any:
    return cuda.jit(max_registers=max_registers)(kernel.py_func)
